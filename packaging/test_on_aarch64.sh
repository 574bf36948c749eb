#!/usr/bin/env bash
# Cross-compiles the CPU ops for ARM on x86-64 Debian 12, and runs their tests under qemu-user.
# Usage: packaging/test_on_aarch64.sh [OPTION of pytest...]
# Needs g++-aarch64-linux-gnu and qemu-user from apt, and cmake, ninja, pybind11 and uv from pip.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build/aarch64 root=$PWD/build/aarch64/root site=$PWD/build/aarch64/site

if [ ! -d "$root" ]; then # Debian's Python, unpacked and not installed
  mkdir -p "$work"/apt/{lists,archives}/partial
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64
    -o Dir::State::Lists="$work/apt/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$work/apt")
  "${apt[@]}" update
  "${apt[@]}" install -y --download-only --no-install-recommends python3.11 libpython3.11-dev libstdc++6
  for package in "$work"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
fi
[ -d "$site" ] || uv pip install -q --target "$site" --only-binary :all: --python-version 3.11 \
  --python-platform aarch64-manylinux_2_28 \
  torch==2.10.0 torchvision==0.25.0 hypothesis pycocotools pytest

# It names itself as the interpreter, so that a test's subprocesses are emulated too.
cat >"$work/python" <<END
#!/bin/sh
export PYTHONHOME="$root/usr" PYTHONPATH="$site"
exec qemu-aarch64 -L "$root" -0 "$work/python" "$root/usr/bin/python3.11" "\$@"
END
chmod +x "$work/python"

cmake -S . -B "$work/cmake" -G Ninja -DCMAKE_BUILD_TYPE=Release -DRCNN_OPS_CUDA=OFF \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include" -DPython_EXECUTABLE="$work/python" \
  -DPython_INCLUDE_DIR="$root/usr/include/python3.11" -Dpybind11_DIR="$(python3 -m pybind11 --cmakedir)"
cmake --build "$work/cmake"
rm -rf "$site/rcnn_ops"
cp -R python/rcnn_ops "$site"
rm -f "$site"/rcnn_ops/*.so
cmake --install "$work/cmake" --prefix "$site"
"$work/python" -m pytest tests/ops --backend baseline -m "not large" "$@"
