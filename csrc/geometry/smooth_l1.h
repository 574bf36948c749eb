// The smooth-L1 loss (Girshick 2015, eq. 3), with the change of slope at `beta`.
#pragma once

#include "geometry/scalar.h"

namespace rcnn {

template <class V>
RCNN_INLINE V smooth_l1(V difference, Lane<V> beta) {
  using T = Lane<V>;
  const V distance = magnitude(difference);
  return distance < beta ? T(0.5) * distance * distance / beta : distance - T(0.5) * beta;
}

template <class V>
RCNN_INLINE V smooth_l1_slope(V difference, Lane<V> beta) {
  const V one = splat<V>(1);
  const V sign = difference > 0 ? one : difference < 0 ? -one : difference;
  return magnitude(difference) < beta ? difference / beta : sign;
}

// A zero weight switches an entry off, even one that is NaN.
template <class V>
RCNN_INLINE V weighted(V value, V weight) {
  return weight != 0 ? value * weight : V{};
}

}  // namespace rcnn
