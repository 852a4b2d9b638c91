#!/usr/bin/env bash
# Sets up, builds and runs the tests. Those that need a GPU report themselves skipped where there is none.
# Arguments go to ctest.
set -euo pipefail
cd "$(dirname "$0")/.."
tools/setup.sh
# The tests are small, so several at once beat one with many threads. More than 8 could fill a small GPU.
jobs=$(nproc)
OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive ctest --test-dir build --output-on-failure --no-tests=error \
  --parallel $((jobs < 8 ? jobs : 8)) "$@"
