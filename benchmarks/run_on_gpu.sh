#!/usr/bin/env bash
# Everything that needs a GPU, offline: build for the card, test, sanitize, benchmark.
# Usage: benchmarks/run_on_gpu.sh [FOLDER for logs and tables] [PART...]
# The parts are `checks`, `tables`, `detectors` and `sweep`; all by default. Each, with the build, is
# limited to under 8 minutes.
# Needs nvcc, compute-sanitizer, torch, torchvision, scikit-build-core, pybind11, pytest,
# pytest-xdist, hypothesis, matplotlib and timm. It installs into build/gpu, not into the environment.
set -uo pipefail
out=$(realpath -m "${1:-benchmark-results}")
parts=("${@:2}")
[ ${#parts[@]} -gt 0 ] || parts=(checks tables detectors sweep)
for part in "${parts[@]}"; do
  [[ $part =~ ^(checks|tables|detectors|sweep)$ ]] ||
    { echo "PART is '$part', expected checks, tables, detectors or sweep" >&2; exit 2; }
done
cd "$(dirname "$0")/.." || exit
mkdir -p "$out"
: >"$out/steps.txt"
export PYTHONPATH="$PWD/build/gpu/site" PYTHONUNBUFFERED=1

# A failed step does not stop the later ones: one run should show everything.
step() {
  local name=$1 limit=$2 start=$SECONDS
  shift 2
  timeout "$limit" "$@" >"$out/$name.log" 2>&1
  local status=$?
  echo "$name: exit $status after $((SECONDS - start)) s" | tee -a "$out/steps.txt"
  [ $status -eq 0 ] || tail -n 25 "$out/$name.log"
  return $status
}

# These run side by side; the benchmarks have the card to themselves.
checks() {
  local -x OMP_NUM_THREADS=1
  local small=(python3 -m pytest -q --backend cuda tests/ops -m "not large"
    -k "hand_computed or every_run or test_shapes or chain or ranked_stably or nms_paths")
  for tool in memcheck racecheck; do
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 step "$tool" 300 \
      compute-sanitizer --tool "$tool" --kernel-name kns=rcnn --error-exitcode 1 "${small[@]}" &
  done
  step streams-and-graphs 300 python3 -m pytest -q tests/test_on_a_gpu.py &
  step tests 300 python3 -m pytest -q -n 8 --backend cuda tests/ops tests/integration
  wait
}

tables() {
  step benchmark 310 python3 -m benchmarks --device cuda --out "$out"
  cat "$out/cuda.md"
}

detectors() {
  step detector 120 python3 -m benchmarks.detector --device cuda
  cat "$out/detector.log"
}

sweep() {
  step sweep 240 python3 -m benchmarks --device cuda --sweep --rounds 3 --out "$out"
  step launches 70 python3 -m benchmarks --device cuda --launches --out "$out"
}

# CUDA images lag behind our Python, and 3.12 will do here.
step build 160 python3 -m pip install --no-index --no-deps --no-build-isolation --upgrade \
  --ignore-requires-python \
  --target "$PYTHONPATH" -C build-dir=build/gpu/cmake . || exit
python3 -m rcnn_ops info | tee -a "$out/steps.txt"
grep -qF "cuda (loaded)" "$out/steps.txt" || exit
for part in "${parts[@]}"; do "$part"; done
! grep -q 'exit [1-9]' "$out/steps.txt"
