// Arithmetic that reads the same for a scalar, on host or device, and for a SIMD vector.
// Throughout geometry/, T is float or double and V is either of them or a vector of them.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#ifdef __CUDACC__
#define RCNN_INLINE __host__ __device__ __forceinline__
#else
#define RCNN_INLINE inline __attribute__((always_inline))
#endif

namespace rcnn {

template <class V, class = void>
struct LaneOf {
  using type = V;
};
template <class V>
struct LaneOf<V, std::void_t<decltype(std::declval<V>()[0])>> {
  using type = std::decay_t<decltype(std::declval<V>()[0])>;
};
template <class V>
using Lane = typename LaneOf<V>::type;

// The unsigned integer as wide as T.
template <class T>
using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

// Integers as wide as V's lanes, one for each.
template <class V>
using LaneBits = std::conditional_t<std::is_floating_point_v<V>, Bits<V>, decltype(V{} > V{})>;

// An option, rounded on the host to both computing types. Most GPUs run double precision at 1/32
// speed or less, so a float32 kernel does not even convert from it.
class Real {
 public:
  Real() = default;
  Real(double value) : wide_(value), narrow_(float(value)) {}

  RCNN_INLINE explicit operator float() const { return narrow_; }
  RCNN_INLINE explicit operator double() const { return wide_; }

 private:
  double wide_;
  float narrow_;
};

template <class T>
constexpr T kLargest = T(sizeof(T) == 8 ? DBL_MAX : FLT_MAX);

template <class To, class From>
RCNN_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Lane by lane, as a cast does.
template <class To, class From>
RCNN_INLINE To cast_lanes(From from) {
#ifndef __CUDACC__
  if constexpr (!std::is_arithmetic_v<From>) {
    return __builtin_convertvector(from, To);
  } else
#endif
    return To(from);
}

template <class V>
RCNN_INLINE V splat(Lane<V> value) {
  return value - V{};
}

// Both give `b` when either is NaN, as the x86 instructions do.
template <class V>
RCNN_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}
template <class V>
RCNN_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

// For where it does not matter which operand a NaN gives. A GPU then needs half the instructions.
template <class V>
RCNN_INLINE V quick_smaller(V a, V b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_floating_point_v<V>) return fmin(a, b);
#endif
  return smaller(a, b);
}
template <class V>
RCNN_INLINE V quick_larger(V a, V b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_floating_point_v<V>) return fmax(a, b);
#endif
  return larger(a, b);
}

// NaN becomes `low`, so the result is safe to convert to an index.
template <class T>
RCNN_INLINE T clamp_index(T value, T low, T high) {
  return smaller(larger(value, low), high);
}

template <class V>
RCNN_INLINE V magnitude(V value) {
  return larger(-value, value);
}

template <class T>
RCNN_INLINE bool is_finite(T value) {
  return magnitude(value) <= kLargest<T>;
}

// 0 where the denominator is 0. A NaN numerator stays NaN.
template <class V>
RCNN_INLINE V ratio(V numerator, V denominator) {
  return denominator != 0 ? numerator / denominator : numerator * 0;
}

RCNN_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// How many of `count` items pass a test that, along them, holds and then fails.
template <class Test>
RCNN_INLINE uint32_t count_while(uint32_t count, Test holds) {
  uint32_t passed = 0;
  while (passed < count) {
    const uint32_t middle = (passed + count) / 2;
    if (holds(middle)) {
      passed = middle + 1;
    } else {
      count = middle;
    }
  }
  return passed;
}

// Calls `visit` with the place of each set bit, lowest first.
template <class Visit>
RCNN_INLINE void for_each_bit(uint32_t bits, Visit visit) {
#ifdef __CUDA_ARCH__
  for (; bits; bits &= bits - 1) visit(__ffs(bits) - 1);
#else
  for (; bits; bits &= bits - 1) visit(__builtin_ctz(bits));
#endif
}

}  // namespace rcnn
