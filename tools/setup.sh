#!/usr/bin/env bash
# Installs the libraries that are missing (Debian 12 or Ubuntu 24.04, or later) and builds rondo into build/.
# The CUDA backend is built if there is a toolkit.
#
#     tools/setup.sh [TARGET...]
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(g++ cmake ninja-build pkg-config git libopenblas-openmp-dev libcli11-dev libfmt-dev nlohmann-json3-dev
          libtomlplusplus-dev libxxhash-dev zlib1g-dev liblzma-dev libzstd-dev xz-utils zstd procps
          libgtest-dev libgmock-dev libbenchmark-dev)
if command -v dpkg-query >/dev/null; then
  missing=()
  for package in "${packages[@]}"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  if ((${#missing[@]})); then
    echo "installing ${missing[*]}"
    as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
  fi
else
  echo "this is not Debian or Ubuntu, so the equivalents of these must be installed already: ${packages[*]}"
fi

[[ -f build/CMakeCache.txt ]] || export CMAKE_GENERATOR=Ninja
cmake -S . -B build
cmake --build build --parallel "$(nproc)" --target "${@:-all}"
