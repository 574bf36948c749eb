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

// How many of `bits` belong to the lanes before this one.
__device__ __forceinline__ int bits_before(unsigned bits) {
  return __popc(bits & ((1u << own_lane()) - 1));
}

// Every lane gets the result, combined in a fixed order. `combine` is commutative.
template <class T, class Combine>
__device__ __forceinline__ T reduce_warp(T value, Combine combine) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Since sm_80, one instruction reduces 32-bit integers.
#if __CUDA_ARCH__ >= 800
#define RCNN_IF_ONE_INSTRUCTION(T, reduction)              \
  if constexpr (std::is_integral_v<T> && sizeof(T) == 4) { \
    return reduction;                                      \
  } else
#else
#define RCNN_IF_ONE_INSTRUCTION(T, reduction)
#endif

template <class T>
__device__ __forceinline__ T sum_warp(T value) {
  RCNN_IF_ONE_INSTRUCTION(T, __reduce_add_sync(kAllLanes, value))
  return reduce_warp(value, [](T a, T b) { return a + b; });
}

// In both, no value is NaN.
template <class T>
__device__ __forceinline__ T least_of_warp(T value) {
  RCNN_IF_ONE_INSTRUCTION(T, __reduce_min_sync(kAllLanes, value))
  return reduce_warp(value, [](T a, T b) { return quick_smaller(a, b); });
}
template <class T>
__device__ __forceinline__ T most_of_warp(T value) {
  RCNN_IF_ONE_INSTRUCTION(T, __reduce_max_sync(kAllLanes, value))
  return reduce_warp(value, [](T a, T b) { return quick_larger(a, b); });
}

template <class T>
__device__ __forceinline__ T of_lane(T value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}

// The sum of the values of this lane and of those before it.
template <class T>
__device__ __forceinline__ T running_sum_warp(T value) {
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (own_lane() >= distance) value += earlier;
  }
  return value;
}

template <class T>
struct PrefixSum {
  T before, total;
};

// The sums of the values of the threads before this one, and of all.
template <class T>
__device__ __forceinline__ PrefixSum<T> prefix_sum_block(T value) {
  RCNN_SHARED(per_warp, T[kWarp]);
  const unsigned lane = own_lane(), warp = threadIdx.x / kWarp;
  const T in_warp = running_sum_warp(value);
  __syncthreads();  // an earlier call may still be reading
  if (lane == kWarp - 1) per_warp[warp] = in_warp;
  __syncthreads();
  const T of_warps = running_sum_warp(lane < blockDim.x / kWarp ? per_warp[lane] : T(0));
  return {__shfl_sync(kAllLanes, of_warps, warp) - per_warp[warp] + in_warp - value,
          __shfl_sync(kAllLanes, of_warps, kWarp - 1)};
}

template <class T, class Combine>
__device__ __forceinline__ T reduce_block(T value, T identity, Combine combine) {
  RCNN_SHARED(per_warp, T[kWarp]);
  const unsigned lane = own_lane();
  value = reduce_warp(value, combine);
  __syncthreads();  // an earlier call may still be reading
  if (lane == 0) per_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return reduce_warp(lane < blockDim.x / kWarp ? per_warp[lane] : identity, combine);
}

}  // namespace rcnn
