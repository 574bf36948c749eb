// Small pieces for threads that work together. Every thread of the warp or block must call them.
#pragma once

#include <stdexcept>

#include "cuda/runtime.cuh"
#include "geometry/scalar.h"

namespace rcnn {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

// A grid's first dimension. The others end at 65,535, so they hold nothing that users choose.
inline unsigned grid_size(int64_t blocks) {
  if (blocks > INT32_MAX) throw std::runtime_error("rcnn_ops: the input is too large for a GPU");
  return unsigned(blocks);
}

__device__ __forceinline__ int64_t global_thread() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ int own_lane() { return threadIdx.x % kWarp; }

// Every lane gets the result, combined in a fixed order. `combine` is commutative.
template <class T, class Combine>
__device__ __forceinline__ T reduce_warp(T value, Combine combine) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

template <class T, class Combine>
__device__ __forceinline__ T reduce_block(T value, T identity, Combine combine) {
  RCNN_SHARED(per_warp, T[kWarp]);
  const unsigned lane = threadIdx.x % kWarp;
  value = reduce_warp(value, combine);
  __syncthreads();  // an earlier call may still be reading
  if (lane == 0) per_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return reduce_warp(lane < blockDim.x / kWarp ? per_warp[lane] : identity, combine);
}

}  // namespace rcnn
