// The smooth-L1 loss (Girshick 2015, eq. 3), with the change of slope at `beta`.
#pragma once

#include "geometry/scalar.h"

namespace rcnn {

template <class T>
class SmoothL1 {
 public:
  // Division would bound the speed. A beta too small to invert is taken as 0.
  RCNN_INLINE explicit SmoothL1(T beta)
      : beta_(is_finite(1 / beta) ? beta : 0), inverse_(1 / beta) {}

  template <class V>
  RCNN_INLINE V loss(V difference) const {
    const V distance = magnitude(difference);
    return distance < beta_ ? distance * inverse_ * (T(0.5) * distance) : distance - T(0.5) * beta_;
  }

  template <class V>
  RCNN_INLINE V slope(V difference) const {
    const V one = splat<V>(1);
    const V sign = difference > 0 ? one : difference < 0 ? -one : difference;
    return magnitude(difference) < beta_ ? difference * inverse_ : sign;
  }

 private:
  T beta_, inverse_;
};

// A zero weight switches an entry off, even one that is NaN.
template <class V>
RCNN_INLINE V weighted(V value, V weight) {
  return weight != 0 ? value * weight : V{};
}

}  // namespace rcnn
