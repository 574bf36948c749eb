#!/usr/bin/env bash
# Builds a manylinux_2_28 wheel for x86-64 and this Python, with CUDA 12 kernels from sm_70 on.
# Usage: packaging/build_wheel.sh [FOLDER for the wheel] [OPTION of `pip wheel`...]
# Needs micromamba, and auditwheel from pip. It fetches its compilers from conda-forge.
set -euo pipefail
out=$(realpath -m "${1:-dist}")
cd "$(dirname "$0")/.."
tools=$PWD/build/wheel/tools
[ -d "$tools" ] || micromamba create -q -y -p "$tools" -c conda-forge \
  gxx_linux-64=13 sysroot_linux-64=2.28 cuda-nvcc=12.9 cuda-cuobjdump patchelf

export PATH="$PATH:$tools/bin" CXX="$tools/bin/x86_64-conda-linux-gnu-g++"
export CUDACXX="$tools/bin/nvcc" CUDAHOSTCXX="$CXX" TORCH_CUDA_ARCH_LIST=all
# gcc 13's libstdc++ is newer than manylinux allows. libgcc stays shared: with an unwinder of our
# own, the first error that reaches torch would abort the process.
export LDFLAGS=-static-libstdc++
rm -f build/wheel/*.whl
python3 -m pip wheel --no-deps --wheel-dir build/wheel -C build-dir=build/wheel/cmake "${@:2}" .
packaging/repair_wheel.sh build/wheel/*.whl "$out"
