// Kernels that are wrong on purpose, to show that the emulator notices.
// Usage: planted_bugs NAME. The exit status is 0 only if nothing was noticed.
#include <cstdio>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "cuda/runtime.cuh"

namespace {

constexpr int kThreads = 128;

// Each kernel should reverse the array.
RCNN_KERNEL(kThreads) correct(float* data) {
  RCNN_SHARED(copy, float[kThreads]);
  copy[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = copy[kThreads - 1 - threadIdx.x];
}

RCNN_KERNEL(kThreads) missing_barrier(float* data) {
  const float opposite = data[kThreads - 1 - threadIdx.x];
  data[threadIdx.x] = opposite;
}

// Right if the lanes of a warp ran in step, which CUDA does not promise.
RCNN_KERNEL(kThreads) assumes_lockstep(float* data) {
  RCNN_SHARED(copy, float[kThreads]);
  correct(data);
  copy[threadIdx.x ^ 1] = data[threadIdx.x ^ 1];
  data[threadIdx.x] = copy[threadIdx.x];
}

RCNN_KERNEL(kThreads) uninitialised_shared(float* data) {
  RCNN_SHARED(assumed_zero, float[kThreads]);
  correct(data);
  data[threadIdx.x] += assumed_zero[threadIdx.x];
}

RCNN_KERNEL(kThreads) divergent_barrier(float* data) {
  correct(data);
  if (threadIdx.x < 64) __syncthreads();
}

RCNN_KERNEL(kThreads) divergent_ballot(float* data) {
  correct(data);
  if (threadIdx.x % 2) __ballot_sync(0xffffffffu, true);
}

RCNN_KERNEL(kThreads) too_much_shared(float* data) {
  RCNN_SHARED(large, float[13 << 10]);
  large[threadIdx.x] = 0;
  correct(data);
}

RCNN_KERNEL(kThreads) global_overrun(float* data) {
  correct(data);
  if (threadIdx.x == 0) data[blockDim.x] = 0;
}

RCNN_KERNEL(kThreads) shared_overrun(float* data) {
  RCNN_SHARED(scratch, float[kThreads]);
  float* second = scratch + 1;
  second[threadIdx.x] = 0;
  correct(data);
}

RCNN_KERNEL(kThreads) misaligned_vector(float* data) {
  struct alignas(16) Four {
    float values[4];
  };
  correct(data);
  if (threadIdx.x == 1) data[1] = reinterpret_cast<Four*>(data + threadIdx.x)->values[0];
}

}  // namespace

int main(int, char** arguments) try {
  const std::map<std::string, void (*)(float*)> kernels = {
      {"correct", correct},
      {"empty_grid", correct},
      {"missing_barrier", missing_barrier},
      {"assumes_lockstep", assumes_lockstep},
      {"uninitialised_shared", uninitialised_shared},
      {"divergent_barrier", divergent_barrier},
      {"divergent_ballot", divergent_ballot},
      {"too_much_shared", too_much_shared},
      {"global_overrun", global_overrun},
      {"shared_overrun", shared_overrun},
      {"misaligned_vector", misaligned_vector}};
  const std::string name = arguments[1];
  std::vector<float> data(kThreads);
  for (int i = 0; i < kThreads; ++i) data[i] = i;
  rcnn::Device device(0);
  rcnn::launch(device, kernels.at(name), name == "empty_grid" ? 0 : 1, kThreads, data.data());
  for (int i = 0; i < kThreads; ++i) {
    if (data[i] != kThreads - 1 - i) return std::fputs("wrong output\n", stderr), 1;
  }
  return 0;
} catch (const std::runtime_error& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
