// The focal loss (Lin et al. 2017, eq. 5) of a logit, against a target from 0 to 1.
#pragma once

#include "geometry/scalar.h"

namespace rcnn {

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
  constexpr T kLn2High = 0x1.62e4p-1, kLn2Low = 0x1.7f7d1cp-20;
  const V x = value < kLeast ? splat<V>(kLeast) : value;
  const V twos = nearest_integer(x * T(1.44269504088896340736));
  const V rest = (x - twos * kLn2High) - twos * kLn2Low, square = rest * rest;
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
  constexpr int kBias = sizeof(T) == 8 ? 1023 : 127, kMantissaBits = sizeof(T) == 8 ? 52 : 23;
  const LaneBits<V> bits = bit_cast<LaneBits<V>>(value);
  const LaneBits<V> exponent = bits >> kMantissaBits & (2 * kBias + 1);
  const LaneBits<V> fraction = bits & ((Integer{1} << kMantissaBits) - 1);
  const V twos = bit_cast<V>(exponent + bit_cast<Integer>(kRounder<T>)) - (kRounder<T> + kBias);
  const V mantissa = bit_cast<V>(fraction | bit_cast<Integer>(T(1)));
  return twos * T(0.69314718055994530942) +
         log_of_ratio((mantissa - 1) * quick_inverse(mantissa + 1));
}

// The odds of the side that a logit is not on: at most 1, so nothing overflows.
template <class V>
RCNN_INLINE V odds_against(V logit) {
  return quick_decay(-magnitude(logit));
}

// A logit, and all that takes long to compute from it.
template <class V>
struct Logit {
  V value, odds;
  V likely;  // the sigmoid of its magnitude
  V log_one_plus_odds;
};

template <class V>
RCNN_INLINE Logit<V> with_odds(V logit, V odds) {
  // One division serves the sigmoid and the logarithm.
  const V inverse = quick_inverse((1 + odds) * (2 + odds));
  return {logit, odds, inverse * (2 + odds), log_of_ratio(inverse * (1 + odds) * odds)};
}

template <class V>
RCNN_INLINE Logit<V> with_odds(V logit) {
  return with_odds(logit, odds_against(logit));
}

struct FocalOptions {
  Real positive_weight, negative_weight;  // alpha and 1 - alpha
  Real gamma;
  Real minus_one_to_the_gamma;  // for targets outside 0 to 1; NaN unless gamma is whole
  Real ignored_below;           // a lower target gives no loss and no gradient
  bool slope_by_target;         // rather than by the logit
};

// `Usual` is a gamma of 2 and slopes by the logit, which take half the work.
template <class T, bool Usual>
class FocalLoss {
 public:
  RCNN_INLINE explicit FocalLoss(const FocalOptions& options) : options_(options) {}

  template <class V>
  RCNN_INLINE V loss(Logit<V> logit, V target) const {
    const Terms<V> at = terms(logit, target);
    return unless_ignored(at.weight * at.focus * at.cross_entropy, target);
  }

  template <class V>
  RCNN_INLINE V gradient(Logit<V> logit, V target, V upstream) const {
    const Terms<V> at = terms(logit, target);
    if (!Usual && options_.slope_by_target) {
      const V of_weight = (T(options_.positive_weight) - T(options_.negative_weight)) * at.focus;
      const V of_focus = at.weight * focus_change(at, at.no - at.yes);
      return ((of_weight + of_focus) * at.cross_entropy - at.weight * at.focus * logit.value) *
             upstream;
    }
    const V of_focus = focus_change(at, (1 - 2 * target) * at.yes * at.no);
    const V of_entropy = at.yes * (1 - target) - at.no * target;
    const V slope = at.weight * (at.focus * of_entropy + of_focus * at.cross_entropy);
    return unless_ignored(slope * upstream, target);
  }

  // As above, to the bit, for targets that are all 0. Most of a detector's are.
  template <class V>
  RCNN_INLINE V loss_of_negatives(Logit<V> logit) const {
    const Terms<V> at = terms_of_negatives(logit);
    return at.weight * at.focus * at.cross_entropy;
  }

  template <class V>
  RCNN_INLINE V gradient_of_negatives(Logit<V> logit, V upstream) const {
    const Terms<V> at = terms_of_negatives(logit);
    const V of_focus = focus_change(at, at.yes * at.no);
    return at.weight * (at.focus * at.yes + of_focus * at.cross_entropy) * upstream;
  }

 private:
  template <class V>
  struct Terms {
    V yes, no;  // the sigmoid of the logit, and of its negative
    V miss;     // the probability of the wrong answer
    V focus;    // miss to the power gamma
    V weight, cross_entropy;
  };

  // Nothing here takes the difference of two numbers near 1.
  template <class V>
  RCNN_INLINE Terms<V> terms(Logit<V> logit, V target) const {
    const V distance = magnitude(logit.value);
    const V likely = logit.likely, unlikely = likely * logit.odds;
    const V other_side = logit.value > 0 ? 1 - target : target;
    Terms<V> at;
    at.yes = logit.value > 0 ? likely : unlikely;
    at.no = logit.value > 0 ? unlikely : likely;
    at.miss = at.yes * (1 - target) + at.no * target;
    at.focus = Usual ? at.miss * at.miss : to_the_gamma(at.miss);
    at.weight = T(options_.positive_weight) * target + T(options_.negative_weight) * (1 - target);
    // An infinite logit on the right side costs nothing.
    at.cross_entropy = (other_side != 0 ? distance * other_side : V{}) + logit.log_one_plus_odds;
    return at;
  }

  template <class V>
  RCNN_INLINE Terms<V> terms_of_negatives(Logit<V> logit) const {
    Terms<V> at = terms(logit, V{});  // the compiler drops what is replaced here
    at.miss = at.yes;
    at.focus = Usual ? at.miss * at.miss : to_the_gamma(at.miss);
    at.weight = splat<V>(T(options_.negative_weight));
    at.cross_entropy = (logit.value > 0 ? logit.value : V{}) + logit.log_one_plus_odds;
    return at;
  }

  template <class V>
  RCNN_INLINE V to_the_gamma(V base) const {
    const V power = quick_exponential(T(options_.gamma) * log_of_magnitude(base));
    return base < 0 ? power * T(options_.minus_one_to_the_gamma) : power;
  }

  template <class V>
  RCNN_INLINE V focus_change(const Terms<V>& at, V miss_change) const {
    if (Usual) return 2 * at.miss * miss_change;
    return T(options_.gamma) * ratio(at.focus * miss_change, at.miss);
  }

  template <class V>
  RCNN_INLINE V unless_ignored(V value, V target) const {
    return target < T(options_.ignored_below) ? V{} : value;
  }

  FocalOptions options_;
};

}  // namespace rcnn
