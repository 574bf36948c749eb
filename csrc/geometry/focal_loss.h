// The focal loss (Lin et al. 2017, eq. 5) of a logit, against a target from 0 to 1.
#pragma once

#include "geometry/functions.h"

namespace rcnn {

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
