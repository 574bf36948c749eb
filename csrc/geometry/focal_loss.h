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

// log((1 + s) / (1 - s)) for s from 0 to 1/3, by its Taylor series.
template <class V>
RCNN_INLINE V log_of_ratio(V s) {
  using T = Lane<V>;
  constexpr int kLastTerm = sizeof(T) == 8 ? 15 : 6;
  V series = splat<V>(T(2) / T(2 * kLastTerm + 1));
  for (int term = kLastTerm - 1; term >= 0; --term) {
    series = quick_multiply_add(series, s * s, splat<V>(T(2) / T(2 * term + 1)));
  }
  return s * series;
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

// A logit, and the odds of the side that it is not on: at most 1, so nothing overflows.
template <class V>
struct Logit {
  V value, odds;
};

template <class V>
RCNN_INLINE Logit<V> with_odds(V logit) {
  return {logit, quick_exponential(-magnitude(logit))};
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
    const V distance = magnitude(logit.value), odds = logit.odds;
    // One division serves the sigmoid and the logarithm.
    const V inverse = quick_inverse((1 + odds) * (2 + odds));
    const V likely = inverse * (2 + odds), unlikely = likely * odds;
    const V log_one_plus_odds = log_of_ratio(inverse * (1 + odds) * odds);
    const V other_side = logit.value > 0 ? 1 - target : target;
    Terms<V> at;
    at.yes = logit.value > 0 ? likely : unlikely;
    at.no = logit.value > 0 ? unlikely : likely;
    at.miss = at.yes * (1 - target) + at.no * target;
    at.focus = Usual ? at.miss * at.miss : to_the_gamma(at.miss);
    at.weight = T(options_.positive_weight) * target + T(options_.negative_weight) * (1 - target);
    // An infinite logit on the right side costs nothing.
    at.cross_entropy = (other_side != 0 ? distance * other_side : V{}) + log_one_plus_odds;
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
