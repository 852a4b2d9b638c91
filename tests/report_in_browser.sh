#!/usr/bin/env bash
# Opens a report of every kind of source in Chromium, and checks the page that the browser built from it.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
rondo=$root/build/bin/rondo
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT

cat "$root"/kernels/*/*.cpp "$root"/runtime/*.cpp >text
tiny=(--preset nano --set d_model=32 --set d_ffn=32 --set head_dim=32 --batch 2 --seq-len 16 --steps 20 --eval-bytes 400
      --log-every 5 --data text)
name='<img src=x>&amp;'
"$rondo" train "${tiny[@]}" --rand-depth --eval-every 10 --out "$name" --note '</td><script>document.title = 1</script>' &>log
"$rondo" eval "$name" --exit margin &>log
"$rondo" ab "${tiny[@]}" --seeds 2 --out arms &>log
"$rondo" report "$name" arms --history "$name/history.tsv" --out page.html &>log

chromium --headless --no-sandbox --disable-gpu --disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND' \
  --user-data-dir="$PWD/profile" --dump-dom "file://$PWD/page.html" >dom 2>log
expect() {
  local found
  found=$(grep -oF -- "$2" dom | wc -l || true)
  ((found == $1)) || { echo "the page has $found of $2, not $1" >&2; exit 1; }
}
expect 7 '<svg '
expect 5 '<table>'
expect 1 '<h2>&lt;img src=x&gt;&amp;amp;</h2>'
expect 8 '&lt;/td&gt;&lt;script&gt;'
for absent in '<script' '<img' 'href=' 'nan<' 'nan"' 'nan,'; do expect 0 "$absent"; done
echo "the report holds up in Chromium"
