// The IoU and IoF of rotated boxes, with their gradients.
#pragma once

#include "geometry/overlap.h"
#include "geometry/rotated_box.h"

namespace rcnn {

// The part of an edge that lies inside another box, measured from the edge's middle.
template <class V>
struct EdgePart {
  V from, to;
  V share;  // 1, or 1/2 along one of that box's edges, or 0 if it runs past

  // Cuts it to where `|position + t / inverse_step| <= limit`. An inverse of 0 stands for no step.
  RCNN_INLINE void cut(V position, V inverse_step, V limit) {
    const auto parallel = inverse_step == 0;
    const V one_end = (limit - position) * inverse_step;
    const V other_end = (-limit - position) * inverse_step;
    from = parallel ? from : quick_larger(from, quick_smaller(one_end, other_end));
    to = parallel ? to : quick_smaller(to, quick_larger(one_end, other_end));
    const V outside = parallel ? without_sign(position) - limit : splat<V>(-1);
    share = outside < 0 ? share : outside == 0 ? share / 2 : V{};
  }

  RCNN_INLINE V length() const { return share * quick_larger(to - from, V{}); }
  RCNN_INLINE V moment() const { return length() * (from + to) / 2; }
};

// The derivative of the intersection by `own`. Each edge adds its length inside `other` times its
// outward speed at the middle of that length.
template <class V>
RCNN_INLINE RotatedBox<V> intersection_gradient(const SizedRotatedBox<V>& own,
                                                const SizedRotatedBox<V>& other) {
  const FramedBox<V> box = in_frame_of(other, own, turn_between(other, own));
  const V by_sine = box.sine != 0 ? 1 / box.sine : V{};
  const V by_cosine = box.cosine != 0 ? 1 / box.cosine : V{};
  const auto edge = [&](V x, V y, V half_length, V inverse_step_x, V inverse_step_y) {
    EdgePart<V> part = {-half_length, half_length, splat<V>(1)};
    part.cut(box.x + x, inverse_step_x, box.frame_x);
    part.cut(box.y + y, inverse_step_y, box.frame_y);
    return part;
  };
  const Offset<V> across = box.to_right_edge(), along = box.to_bottom_edge();
  const EdgePart<V> top = edge(-along.x, -along.y, box.half_width, by_cosine, -by_sine);
  const EdgePart<V> bottom = edge(along.x, along.y, box.half_width, by_cosine, -by_sine);
  const EdgePart<V> left = edge(-across.x, -across.y, box.half_height, by_sine, by_cosine);
  const EdgePart<V> right = edge(across.x, across.y, box.half_height, by_sine, by_cosine);

  const V along_width = right.length() - left.length();
  const V along_height = bottom.length() - top.length();
  const V by_radian = (right.moment() - left.moment()) - (bottom.moment() - top.moment());
  return {along_width * own.cosine + along_height * own.sine,
          along_height * own.cosine - along_width * own.sine, (left.length() + right.length()) / 2,
          (top.length() + bottom.length()) / 2, by_radian * kRadiansPerDegree<Lane<V>>};
}

// Has the members of Overlap that the kernels use.
class RotatedOverlap {
 public:
  template <class V>
  using Stored = RotatedBox<V>;
  static constexpr bool kShapeIsCheap = false;

  explicit RotatedOverlap(const OverlapOptions& options)
      : is_iof_(options.kind == IouKind::kForeground), swapped_(options.swapped) {}

  template <class V>
  static RCNN_INLINE SizedRotatedBox<V> shape(const RotatedBox<V>& box) {
    return sized(box);
  }

  template <class V>
  RCNN_INLINE V value(const SizedRotatedBox<V>& a, const SizedRotatedBox<V>& b) const {
    const V common = intersection(a, b);
    return any_lane(common > 0) ? iou_of_areas(common, divisor(a, b, common)) : V{};
  }

  // `upstream` times the derivative by `a`.
  template <class V>
  RCNN_INLINE RotatedBox<V> gradient(const SizedRotatedBox<V>& a, const SizedRotatedBox<V>& b,
                                     V upstream) const {
    const V common = intersection(a, b);
    const auto meet = common > 0;
    if (!any_lane(meet)) return RotatedBox<V>{};
    const V inverse = 1 / divisor(a, b, common), scaled = upstream * inverse;
    const V by_divisor = -scaled * (common * inverse);
    const V by_common = is_iof_ ? scaled : scaled - by_divisor;
    const V by_area = is_iof_ && swapped_ ? V{} : by_divisor;
    const RotatedBox<V> inner = intersection_gradient(a, b);
    return {meet ? by_common * inner.x : V{}, meet ? by_common * inner.y : V{},
            meet ? by_common * inner.width + by_area * (2 * a.half_height) : V{},
            meet ? by_common * inner.height + by_area * (2 * a.half_width) : V{},
            meet ? by_common * inner.degrees : V{}};
  }

 private:
  template <class V>
  RCNN_INLINE V divisor(const SizedRotatedBox<V>& a, const SizedRotatedBox<V>& b, V common) const {
    return !is_iof_ ? a.area + b.area - common : swapped_ ? b.area : a.area;
  }

  bool is_iof_, swapped_;
};

// A box as a measure reads it, and with what the measure works out once for each box.
template <class Measure, class V>
using StoredBox = typename Measure::template Stored<V>;
template <class Measure, class V>
using ShapeOf = decltype(Measure::shape(StoredBox<Measure, V>{}));

// Calls `body` with the measure that `options` selects.
template <class T, class Body>
void with_any_overlap(const OverlapOptions& options, Body body) {
  options.rotated ? body(RotatedOverlap(options)) : with_overlap<T>(options, body);
}

}  // namespace rcnn
