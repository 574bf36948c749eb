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

template <class T>
constexpr T kLargest = T(sizeof(T) == 8 ? DBL_MAX : FLT_MAX);

template <class To, class From>
RCNN_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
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
  return fmin(a, b);
#else
  return smaller(a, b);
#endif
}
template <class V>
RCNN_INLINE V quick_larger(V a, V b) {
#ifdef __CUDA_ARCH__
  return fmax(a, b);
#else
  return larger(a, b);
#endif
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

// Calls `visit` with the place of each set bit, lowest first.
template <class Visit>
RCNN_INLINE void for_each_bit(uint32_t bits, Visit visit) {
#ifdef __CUDA_ARCH__
  for (; bits; bits &= bits - 1) visit(__ffs(bits) - 1);
#else
  for (; bits; bits &= bits - 1) visit(__builtin_ctz(bits));
#endif
}

// libm's and CUDA's exponentials differ in the last bit, and do not vectorise. This one works in
// double, so that a float result is correctly rounded in all but about one case in 10^7.
template <class T>
RCNN_INLINE T exponential(T value) {
  constexpr double kLimit = 708,
                   kRounder = 0x1.8p52;  // adding it leaves an integer in the low bits
  constexpr double kLn2High = 0x1.62e42feep-1, kLn2Low = 0x1.a39ef35793c76p-33;
  const double x = smaller(kLimit, larger(-kLimit, double(value)));
  const double shifted = x * 1.44269504088896340736 + kRounder, twos = shifted - kRounder;
  const double rest = (x - twos * kLn2High) - twos * kLn2Low;
  // Taylor's series to the 13th power, as two chains that the processor runs side by side.
  double even = 1 / 479001600.0, odd = 1 / 6227020800.0, factorial = 479001600;
  for (int power = 12; power > 0; power -= 2) {
    odd = odd * (rest * rest) + 1 / (factorial /= power);
    even = even * (rest * rest) + 1 / (factorial /= power - 1);
  }
  const double series = even + odd * rest;
  const double result = series * bit_cast<double>((bit_cast<uint64_t>(shifted) + 1023) << 52);
  return T(result * (value > T(kLimit) ? HUGE_VAL : value < -T(kLimit) ? 0.0 : 1.0));
}

// atan, to the precision of V's lanes. libm's takes no vectors.
template <class V>
RCNN_INLINE V arctangent(V value) {
  using T = Lane<V>;
  constexpr T kQuarterPi = T(0.78539816339744830962), kRootTwo = T(1.41421356237309504880);
  // Rotating by 0, 45 or 90 degrees leaves at most 22.5, where the Taylor series is quick.
  const V x = magnitude(value), one = splat<V>(1);
  const auto steep = x > kRootTwo + 1, middling = x > kRootTwo - 1;
  const V rest = (steep ? -one : middling ? x - 1 : x) / (steep ? x : middling ? x + 1 : one);
  V series{};
  for (int term = sizeof(T) == 8 ? 20 : 8; term >= 0; --term) {
    series = T(1) / T(2 * term + 1) - rest * rest * series;
  }
  const V angle = (steep ? one + one : middling ? one : V{}) * kQuarterPi + rest * series;
  return value < 0 ? -angle : angle;
}

}  // namespace rcnn
