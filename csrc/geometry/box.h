// Axis-aligned boxes in continuous coordinates: a box from 0 to 10 is 10 wide.
#pragma once

#include "geometry/scalar.h"

namespace rcnn {

// Aligned so that a GPU thread loads a box in one instruction.
template <class V>
struct alignas(sizeof(V) > 16 ? sizeof(V) : 16) Box {
  V x1, y1, x2, y2;

  RCNN_INLINE V width() const { return x2 - x1; }
  RCNN_INLINE V height() const { return y2 - y1; }
  RCNN_INLINE V area() const { return width() * height(); }
};

template <class V>
RCNN_INLINE Box<V> operator+(const Box<V>& a, const Box<V>& b) {
  return {a.x1 + b.x1, a.y1 + b.y1, a.x2 + b.x2, a.y2 + b.y2};
}

// Inverted where the boxes do not meet. A NaN may be lost here, but not in the box's area.
template <class V>
RCNN_INLINE Box<V> common_part(const Box<V>& a, const Box<V>& b) {
  return {quick_larger(a.x1, b.x1), quick_larger(a.y1, b.y1), quick_smaller(a.x2, b.x2),
          quick_smaller(a.y2, b.y2)};
}

template <class V>
RCNN_INLINE Box<V> enclosure(const Box<V>& a, const Box<V>& b) {
  return {smaller(a.x1, b.x1), smaller(a.y1, b.y1), larger(a.x2, b.x2), larger(a.y2, b.y2)};
}

template <class V>
RCNN_INLINE V intersection(const Box<V>& a, const Box<V>& b) {
  const Box<V> common = common_part(a, b);
  return quick_larger(common.width(), V{}) * quick_larger(common.height(), V{});
}

// A box with the area that every IoU of it needs.
template <class V>
struct SizedBox {
  Box<V> box;
  V area;
};

template <class V>
RCNN_INLINE SizedBox<V> sized(const Box<V>& box) {
  return {box, box.area()};
}

// 0 where the union is not positive, which covers NaN. Testing the intersection as well changes
// no value, but spares a GPU the division for most pairs.
template <class V>
RCNN_INLINE V iou_of_areas(V intersection, V union_area) {
  return smaller(intersection, union_area) > 0 ? intersection / union_area : V{};
}

template <class V>
RCNN_INLINE V iou(const SizedBox<V>& a, const SizedBox<V>& b) {
  const V common = intersection(a.box, b.box);
  return iou_of_areas(common, a.area + b.area - common);
}

// The IoU where it is at least `floor`; elsewhere it may be 0. That saves work on rotated boxes.
template <class V>
RCNN_INLINE V iou_from(V /* floor */, const SizedBox<V>& a, const SizedBox<V>& b) {
  return iou(a, b);
}

// A bound on an IoU rules a pair out only if it is under this share of the threshold.
template <class T>
constexpr T kRoundingMargin = T(0.999);

// Whether a sized box of either kind can overlap anything.
template <class Sized>
RCNN_INLINE auto is_proper(const Sized& one) {
  return (one.box.width() > 0) & (one.area > 0) & (one.area <= kLargest<Lane<decltype(one.area)>>);
}

// Whether some box within `bounds`, of an area in that range, may overlap `own` by more than
// `threshold`, which is not negative.
template <class Sized, class V>
RCNN_INLINE auto may_hold_rival(const Box<V>& bounds, V least_area, V most_area, const Sized& own,
                                Lane<V> threshold) {
  const V most_common = smaller(intersection(own.box, bounds), most_area);
  const V least_union = larger(own.area, least_area);
  return (most_common > 0) & (most_common >= least_union * (threshold * kRoundingMargin<Lane<V>>));
}

}  // namespace rcnn
