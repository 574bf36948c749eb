#!/usr/bin/env bash
# Checks a wheel's CUDA kernels, and tags it as manylinux_2_28 if auditwheel accepts it.
# Usage: packaging/repair_wheel.sh WHEEL FOLDER
set -euo pipefail
unpacked=$(mktemp -d)
trap 'rm -rf "$unpacked"' EXIT
python3 -m zipfile --extract "$1" "$unpacked"

# A build never fails over the GPU, so it may have left kernels out.
library=$unpacked/rcnn_ops/librcnn_cuda.so
built=$(cuobjdump --list-elf "$library" && cuobjdump --list-ptx "$library")
for code in sm_70.cubin sm_80.cubin sm_90.cubin sm_100.cubin sm_120.cubin sm_120.ptx; do
  grep -qF "$code" <<<"$built" || { echo "$1 has no $code" >&2; exit 1; }
done

# torch's libraries are those of the torch that the program has imported.
auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --exclude 'libtorch_*.so' --wheel-dir "$2" "$1"
