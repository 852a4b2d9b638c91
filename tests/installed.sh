#!/usr/bin/env bash
# Trains, outside the checkout, with an installed rondo, with one from the package, and through the installed C++ API.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
cd "$(mktemp -d)"
trap 'rm -rf "$PWD"' EXIT

cmake --install "$root/build" --prefix installed >/dev/null
cpack --config "$root/build/CPackConfig.cmake" -B package >/dev/null
mkdir unpacked
tar -xf package/rondo-*.tar.gz -C unpacked --strip-components 1
for prefix in installed unpacked; do
  $prefix/bin/rondo train --preset nano --steps 2 --data $prefix/share/doc/rondo/README.md --out $prefix/run
done
cmp installed/run/metrics.jsonl unpacked/run/metrics.jsonl

cmake -S "$root/docs/example" -B example -DCMAKE_PREFIX_PATH="$PWD/installed" >/dev/null
cmake --build example >/dev/null
example/train installed/share/doc/rondo/README.md from-example | grep '^5: '
