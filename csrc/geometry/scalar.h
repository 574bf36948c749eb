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

// Adding this to a number of modest size rounds it to an integer, which the low bits then hold.
template <class T>
constexpr T kRounder = T(sizeof(T) == 8 ? 0x1.8p52 : 0x1.8p23);

template <class V>
RCNN_INLINE V nearest_integer(V value) {
  return (value + kRounder<Lane<V>>)-kRounder<Lane<V>>;
}

// For a whole `power` whose result is a normal number.
template <class V>
RCNN_INLINE V two_to_the(V power) {
  using T = Lane<V>;
  constexpr int kBias = sizeof(T) == 8 ? 1023 : 127, kMantissaBits = sizeof(T) == 8 ? 52 : 23;
  return bit_cast<V>(bit_cast<LaneBits<V>>(power + (kRounder<T> + kBias)) << kMantissaBits);
}

// The tail of the exponential's Taylor series from the `Power`th term on, over x^Power.
template <int Power, int LastPower, class V>
RCNN_INLINE V exponential_tail(V x) {
  constexpr Lane<V> kCoefficient = [] {
    double factorial = 1;
    for (int i = 2; i <= Power; ++i) factorial *= i;
    return Lane<V>(1 / factorial);
  }();
  if constexpr (Power == LastPower) {
    return splat<V>(kCoefficient);
  } else {
    return kCoefficient + x * exponential_tail<Power + 1, LastPower>(x);
  }
}

// Within about one unit in the last place. libm's and CUDA's exponentials differ from each other in
// that place, and take no vectors.
template <class V>
RCNN_INLINE V exponential(V value) {
  using T = Lane<V>;
  constexpr bool kWide = sizeof(T) == 8;
  constexpr T kLimit = kWide ? 750 : 110;  // beyond it, the result is 0 or infinite
  // The high part has few bits, so that its products are exact.
  constexpr T kLn2High = T(kWide ? 0x1.62e42feep-1 : 0x1.62e4p-1);
  constexpr T kLn2Low = T(kWide ? 0x1.a39ef35793c76p-33 : 0x1.7f7d1cp-20);
  const V x = smaller(splat<V>(kLimit), larger(splat<V>(-kLimit), value));
  const V twos = nearest_integer(x * T(1.44269504088896340736));
  const V rest = (x - twos * kLn2High) - twos * kLn2Low;
  const V series = 1 + (rest + rest * rest * exponential_tail<2, kWide ? 13 : 7>(rest));
  // In two steps, since 2^twos itself may not be a normal number.
  const V half = nearest_integer(twos * T(0.5));
  return series * two_to_the(half) * two_to_the(twos - half);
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
