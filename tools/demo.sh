#!/usr/bin/env bash
# Sets up, trains on FILE or on rondo's own sources for three epochs at most, and prints the held-out depth curve
# and a sample.
#
#     tools/demo.sh [FILE]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
if (($# > 1)) || { (($# == 1)) && [[ ! -f $1 ]]; }; then
  echo "usage: tools/demo.sh [FILE]; \"$*\" is not a file" >&2
  exit 2
fi
"$root/tools/setup.sh" rondo >&2
rondo=$root/build/bin/rondo
mkdir -p "$root/runs"
folder=$(mktemp -d "$root/runs/demo-XXXX")

text=$(realpath -- "${1:-$folder/sources.txt}")
if (($# == 0)); then
  (cd "$root" && find kernels graphs profiling runtime tools tests benches docs -type f -not -name '*.pyc' -print0 |
    sort -z | xargs -0 cat) >"$text"
fi
for format in gz:gzip xz:xz zst:zstd; do  # its size and its start are needed below
  [[ $text == *.${format%:*} ]] || continue
  "${format#*:}" -dc -- "$text" >"$folder/unpacked"
  text=$folder/unpacked
done
bytes=$(stat -c %s -- "$text")
data=(--data "$text")
if ((bytes > 0 && bytes < 81920)); then  # too little for rondo to hold blocks out by itself
  head -c $((bytes - bytes / 10)) -- "$text" >"$folder/first-part"
  tail -c $((bytes / 10)) -- "$text" >"$folder/last-tenth"
  data=(--data "$folder/first-part" --eval "$folder/last-tenth")
fi

preset=nano batch=8 seq_len=256 most_steps=300
if "$rondo" bench --device cuda --preset nano --depths 1 --steps 1 --history "$folder/probe.tsv" &>/dev/null; then
  most_steps=2000
  ((bytes < 3000000)) || preset=small batch=10 seq_len=512
fi
rm -f "$folder/probe.tsv"
((bytes > 20000)) || batch=1 seq_len=64
steps=$((3 * (bytes - bytes / 10) / (batch * seq_len)))
steps=$((steps < 1 ? 1 : steps > most_steps ? most_steps : steps))

"$rondo" train --preset $preset --batch $batch --seq-len $seq_len --rand-depth --steps $steps "${data[@]}" --out "$folder/run"
prompt=$(head -c 40 -- "$text" | tr -d '\0')
"$rondo" generate "$folder/run" --prompt="${prompt:=the}" --length 200 --temperature 0.8 >"$folder/sample"
printf '\na sample, after the start of the text:\n%s' "$prompt"
cat "$folder/sample"
echo
