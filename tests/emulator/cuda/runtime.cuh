// Stands in for csrc/cuda/runtime.cuh, so that a C++ compiler builds the kernels unchanged.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/device.h"
#include "scheduler.h"

#define __device__
#define __host__
#define __forceinline__ inline
#define __grid_constant__
#define RCNN_KERNEL(...) [[gnu::abi_tag("kernel")]] void  // so that `nm` can list them
#define RCNN_SHARED(name, ...)                                \
  static const char name##_site = 0;                          \
  auto& name = *static_cast<std::add_pointer_t<__VA_ARGS__>>( \
      emulator::shared_memory(&name##_site, sizeof(__VA_ARGS__), alignof(__VA_ARGS__)))
#define RCNN_DEVICE_ASSERT(condition, message) \
  if (!(condition)) emulator::fault("device-side assert: " message)
#define RCNN_COUNT_BOX_TEST() ++emulator::box_tests

using emulator::blockDim, emulator::blockIdx, emulator::dim3, emulator::gridDim,
    emulator::threadIdx;

// `line` tells one barrier from another.
inline int __syncthreads_count(int predicate, int line = __builtin_LINE()) {
  return emulator::block_barrier(predicate, line);
}
inline int __syncthreads_or(int predicate, int line = __builtin_LINE()) {
  return emulator::block_barrier(predicate, line) > 0;
}
inline void __syncwarp(int line = __builtin_LINE()) { emulator::warp_exchange(~0u, 0, line); }
inline void __syncthreads(int line = __builtin_LINE()) { emulator::block_barrier(false, line); }

inline unsigned __ballot_sync(unsigned mask, bool predicate, int line = __builtin_LINE()) {
  const uint64_t* all = emulator::warp_exchange(mask, predicate, line);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(all[lane]) << lane;
  return bits;
}

inline unsigned __match_any_sync(unsigned mask, unsigned value, int line = __builtin_LINE()) {
  const uint64_t* all = emulator::warp_exchange(mask, value, line);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(all[lane] == value) << lane;
  return bits;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int line = __builtin_LINE()) {
  static_assert(sizeof(T) <= 8);
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  memcpy(&value, emulator::warp_exchange(mask, bits, line) + lane % 32, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
  return __shfl_sync(mask, value, (threadIdx.x % 32) ^ distance, line);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, int line = __builtin_LINE()) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane, line);
}

inline int __any_sync(unsigned mask, bool predicate, int line = __builtin_LINE()) {
  return __ballot_sync(mask, predicate, line) != 0;
}

// Threads switch at barriers alone, so plain updates are atomic here.
template <class T>
T atomicMax(T* address, T value) {
  const T old = *address;
  *address = old > value ? old : value;
  return old;
}

template <class T>
T atomicMin(T* address, T value) {
  const T old = *address;
  *address = old < value ? old : value;
  return old;
}

// Not for floats, whose sum would depend on the order of the threads.
template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
T atomicAdd(T* address, T value) {
  const T old = *address;
  *address = old + value;
  return old;
}

template <class T>
T atomicOr(T* address, T value) {
  const T old = *address;
  *address = old | value;
  return old;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }

namespace rcnn {

// CUDA overloads this for float; the C library's would compute in double.
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }

template <class... Parameters, class... Arguments>
void launch(Device&, void (*kernel)(Parameters...), dim3 grid, int threads,
            const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "CUDA's limit on a kernel's parameters");
  emulator::log_launch(reinterpret_cast<const void*>(kernel));
  emulator::run_grid(grid, threads, [&] { kernel(arguments...); });
}

}  // namespace rcnn
