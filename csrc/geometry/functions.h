// Exponentials, logarithms and the arctangent, for scalars and vectors alike.
#pragma once

#include "geometry/scalar.h"

namespace rcnn {

template <class T>
constexpr int kBias = sizeof(T) == 8 ? 1023 : 127;
template <class T>
constexpr int kMantissaBits = sizeof(T) == 8 ? 52 : 23;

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
  return bit_cast<V>(bit_cast<LaneBits<V>>(power + (kRounder<T> + kBias<T>)) << kMantissaBits<T>);
}

// A number as `twos * log(2) + rest`, with a whole `twos` and the smallest `rest`.
template <class V>
struct InLn2 {
  V twos, rest;
};

template <class V>
RCNN_INLINE InLn2<V> split_by_ln2(V value) {
  using T = Lane<V>;
  // The high part has few bits, so that its products are exact.
  constexpr T kLn2High = T(sizeof(T) == 8 ? 0x1.62e42feep-1 : 0x1.62e4p-1);
  constexpr T kLn2Low = T(sizeof(T) == 8 ? 0x1.a39ef35793c76p-33 : 0x1.7f7d1cp-20);
  const V twos = nearest_integer(value * T(1.44269504088896340736));
  return {twos, (value - twos * kLn2High) - twos * kLn2Low};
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
  const V x = smaller(splat<V>(kLimit), larger(splat<V>(-kLimit), value));
  const auto [twos, rest] = split_by_ln2(x);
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

// These three may round differently on a GPU, which then needs far fewer instructions.
template <class V>
RCNN_INLINE V quick_exponential(V value) {
#ifdef __CUDA_ARCH__
  return exp(value);
#else
  return exponential(value);
#endif
}
template <class V>
RCNN_INLINE V quick_inverse(V value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(V) == 4) value = __fdividef(1, value);
  if constexpr (sizeof(V) == 8) value = 1 / value;
  return value;
#else
  return 1 / value;
#endif
}
template <class V>
RCNN_INLINE V quick_multiply_add(V a, V b, V c) {
#ifdef __CUDA_ARCH__
  return fma(a, b, c);
#else
  return a * b + c;
#endif
}

// exp(value) for a value of at most 0, which needs two thirds of the work.
template <class V>
RCNN_INLINE V quick_decay(V value) {
#ifdef __CUDA_ARCH__
  return exp(value);
#else
  using T = Lane<V>;
  if constexpr (sizeof(T) == 8) return exponential(value);
  constexpr T kLeast = -110;  // below it, the result is 0
  const V x = value < kLeast ? splat<V>(kLeast) : value;
  const auto [twos, rest] = split_by_ln2(x);
  const V square = rest * rest;
  // Taylor's series, in pairs of terms that do not wait for each other.
  const V second = T(1. / 2) + rest * T(1. / 6), fourth = T(1. / 24) + rest * T(1. / 120);
  const V sixth = T(1. / 720) + rest * T(1. / 5040);
  const V series = (1 + rest) + square * (second + square * (fourth + square * sixth));
  return series * (two_to_the(twos + 64) * T(0x1p-64));  // 2^twos itself may not be normal
#endif
}

template <class V>
RCNN_INLINE V log_coefficient(int term) {
  return splat<V>(Lane<V>(2) / Lane<V>(2 * term + 1));
}

// log((1 + s) / (1 - s)) for s from 0 to 1/3, by its Taylor series.
template <class V>
RCNN_INLINE V log_of_ratio(V s) {
  constexpr int kLastTerm = sizeof(Lane<V>) == 8 ? 16 : 6;  // even
  // Even and odd terms are added apart, so that neither waits for the other.
  const V square = s * s, fourth_power = square * square;
  V even = log_coefficient<V>(kLastTerm), odd = log_coefficient<V>(kLastTerm - 1);
  for (int term = kLastTerm - 2; term >= 0; term -= 2) {
    even = quick_multiply_add(even, fourth_power, log_coefficient<V>(term));
    if (term > 0) odd = quick_multiply_add(odd, fourth_power, log_coefficient<V>(term - 1));
  }
  return s * quick_multiply_add(odd, square, even);
}

// log |value|. Zero and subnormal numbers count as about the least normal one.
template <class V>
RCNN_INLINE V log_of_magnitude(V value) {
  using T = Lane<V>;
  using Integer = Lane<LaneBits<V>>;
  const LaneBits<V> bits = bit_cast<LaneBits<V>>(value);
  const LaneBits<V> exponent = bits >> kMantissaBits<T> & (2 * kBias<T> + 1);
  const LaneBits<V> fraction = bits & ((Integer{1} << kMantissaBits<T>)-1);
  const V twos = bit_cast<V>(exponent + bit_cast<Integer>(kRounder<T>)) - (kRounder<T> + kBias<T>);
  const V mantissa = bit_cast<V>(fraction | bit_cast<Integer>(T(1)));
  return twos * T(0.69314718055994530942) +
         log_of_ratio((mantissa - 1) * quick_inverse(mantissa + 1));
}

}  // namespace rcnn
