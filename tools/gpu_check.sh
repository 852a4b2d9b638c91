#!/usr/bin/env bash
# Every check and benchmark that needs a GPU, in one go. Appends to history.tsv.
#
#     tools/gpu_check.sh TRAIN HELD_OUT [PART...]
#
# TRAIN and HELD_OUT are the books of docs/performance.md, which the quality limits are for. The parts are tests,
# sanitize, oracle, quality, bench, sweep and large; all by default. The last two need 80 GB, and the oracle a Python
# with torch and safetensors.
# RONDO_BIN names a folder of programs that are already built, and RONDO_HISTORY another history file.
set -euo pipefail
if (($# < 2)); then
  echo "usage: tools/gpu_check.sh TRAIN HELD_OUT [tests|sanitize|oracle|quality|bench|sweep|large ...]" >&2
  exit 2
fi
root=$(cd "$(dirname "$0")/.." && pwd)
train=$1 held_out=$2
shift 2
[[ -v RONDO_BIN ]] || "$root/tools/setup.sh"
bin=${RONDO_BIN:-$root/build/bin}
history=${RONDO_HISTORY:-$root/history.tsv}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Runs rondo_tests in as many processes as its first argument says. The rest is the command.
sharded() {
  local count=$1 failed=0 pids=() shard
  shift
  for ((shard = 0; shard < count; shard++)); do
    GTEST_TOTAL_SHARDS=$count GTEST_SHARD_INDEX=$shard OMP_NUM_THREADS=1 "$@" --gtest_brief=1 >"$scratch/shard$shard" 2>&1 &
    pids+=($!)
  done
  for shard in "${!pids[@]}"; do
    wait "${pids[shard]}" || failed=1
    cat "$scratch/shard$shard"
  done
  return $failed
}

tests() { sharded 8 "$bin/rondo_tests"; }

sanitize() {
  local large='*x1000x*:*_2600x*:*_3300x*:*_4100x*:*_500x*:*50257*:*_320_*:*_2300x*:*_4400x*:*_5000x*:*_20001_*'
  sharded 8 compute-sanitizer --error-exitcode 1 --tool memcheck "$bin/rondo_tests" \
    --gtest_filter="Ops.*Gpu*:Model.ARateOfZero*gpu*:Model.Scoring*gpu*-$large"
  # Every kernel of ours: only attention, SwiGLU and the experts have other ones on the portable path.
  sharded 12 compute-sanitizer --tool racecheck --print-limit 0 "$bin/rondo_tests" \
    --gtest_filter="Ops.Gpu*:Ops.Portable*/attention_2x65*:Ops.Portable*/swiglu_plain_1x*:Ops.Portable*/experts_9x*-$large:*of75x*:*of130x*:*experts_700x*:*steps12:*x203x*:*_decay*" |
    tee "$scratch/races"
  # It also reports hazards inside some of cuBLASLt's kernels, which are not ours to judge.
  if grep 'access at' "$scratch/races" | grep -v nvjet; then return 1; fi
}

oracle() { "${PYTHON:-python3}" "$root/benches/twin/oracle.py" --rondo "$bin/rondo" --device cuda --data "$train"; }

quality() {
  local limit arguments
  while read -r limit arguments; do
    # shellcheck disable=SC2086
    time "$bin/rondo" train $arguments --device cuda --data "$train" --eval "$held_out" --out "$scratch/run" \
      --history "$history" --note "quality: $arguments" --log-every 0 --eval-every 0 2>&1 | tee "$scratch/scores"
    rm -r "$scratch/run"
    awk -v limit="$limit" '/^step.*bits per byte/ && $NF ~ /^[0-9.]+$/ { met = $NF <= limit } END { exit !met }' "$scratch/scores" ||
      { echo "$arguments does not reach $limit bits per byte" >&2; return 1; }
  done <<'END'
1.66 --preset small --rand-depth --steps 2000
1.61 --preset small --steps 2000
2.52 --preset nano --rand-depth --steps 300
1.746 --preset moe-base --steps 600
1.723 --preset moe-loop --steps 600
1.729 --preset latent-loop --steps 600
END
}

timed() { "$bin/rondo" bench --device cuda --data "$train" --history "$history" "$@"; }

bench() {
  for preset in nano small base; do
    local steps=200
    [[ $preset != base ]] || steps=100
    timed --preset $preset --steps $steps
    timed --preset $preset --steps $steps --launch stream
    timed --preset $preset --steps $steps --set kernels=portable --depths 1,4 --note "portable kernels"
  done
  for preset in moe-base moe-loop latent-loop; do
    timed --preset $preset --steps 100
    timed --preset $preset --steps 30 --set kernels=portable --note "portable kernels"
  done
  for preset in small moe-base; do "$bin/rondo" profile --preset $preset --device cuda --serial --kernels; done
  "$bin/rondo_benches" --benchmark_min_time=0.03
}

sweep() { "$bin/rondo_sweep" --benchmark_filter=cuda/ "$train" "$scratch/sweep" "$history"; }

large() {
  timed --preset moe-base-1.3b --steps 2
  for arch in moe-loop latent-loop; do
    "$bin/rondo" match --preset moe-base-1.3b --arch $arch --out "$scratch/$arch.toml"
    timed --config "$scratch/$arch.toml" --steps 2 --note "$arch, matched"
  done
  timed --preset base --batch 64 --depths 4 --steps 6 --set recompute=true --note recompute
}

(($#)) || set -- tests sanitize oracle quality bench sweep large
"$bin/rondo" selftest --device cuda  # fails without a GPU, where the tests would only skip
for part in "$@"; do
  case $part in
    tests | sanitize | oracle | quality | bench | sweep | large)
      echo "== $part"
      $part
      ;;
    *) echo "there is no part called $part" >&2 && exit 2 ;;
  esac
done
echo "passed: $*"
