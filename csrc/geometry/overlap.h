// IoU and its generalized (Rezatofighi et al. 2019), distance and complete (Zheng et al. 2020)
// forms, and the intersection over the first box, IoF, with their gradients.
#pragma once

#include "geometry/box.h"
#include "geometry/functions.h"

namespace rcnn {

enum class IouKind { kPlain, kForeground, kGeneralized, kDistance, kComplete };

struct OverlapOptions {
  IouKind kind;
  double eps;
  bool as_loss;  // 1 - overlap, with the guards that torchvision's losses use
  bool rotated;
  bool swapped;  // the boxes come in the other order, for the second one's gradient
};

template <class V>
struct Shape {
  SizedBox<V> sized;
  V angle;  // atan(width / height); the complete form alone reads it
};

template <IouKind Kind, class T>
class Overlap {
 public:
  template <class V>
  using Stored = Box<V>;
  static constexpr bool kShapeIsCheap = Kind != IouKind::kComplete;

  explicit Overlap(const OverlapOptions& options)
      // torchvision's complete loss gives the caller's eps to the aspect term alone.
      : diagonal_eps_(T(options.as_loss && Kind == IouKind::kComplete ? 1e-7 : options.eps)),
        area_eps_(options.as_loss ? diagonal_eps_ : 0),
        aspect_eps_(T(options.eps)),
        least_extent_(options.as_loss ? -kLargest<T> : 0),
        as_loss_(options.as_loss),
        swapped_(options.swapped) {}

  template <class V>
  static RCNN_INLINE Shape<V> shape(const Box<V>& box) {
    if constexpr (Kind == IouKind::kComplete) {
      return {sized(box), box.width() == 0 ? V{} : arctangent(box.width() / box.height())};
    } else {
      return {sized(box), V{}};
    }
  }

  template <class V>
  RCNN_INLINE V value(const Shape<V>& a, const Shape<V>& b) const {
    const Terms<V> t = terms(a, b);
    V overlap = t.iou;
    if constexpr (kHasPenalty) overlap -= t.penalty;
    if constexpr (Kind == IouKind::kComplete) overlap -= t.alpha * t.aspect;
    return as_loss_ ? 1 - overlap : overlap;
  }

  // `upstream` times the derivative by `a`. Swap the boxes for `b`'s.
  template <class V>
  RCNN_INLINE Box<V> gradient(const Shape<V>& a, const Shape<V>& b, V upstream) const {
    const Terms<V> t = terms(a, b);
    const Box<V>&own = a.sized.box, &other = b.sized.box;
    const V g = as_loss_ ? -upstream : upstream, width = own.width(), height = own.height();
    const V divisor = t.union_area + area_eps_;
    const V by_intersection = divisor > 0 ? g / divisor : V{};
    V by_union = -by_intersection * t.iou;
    V by_width{}, by_height{}, by_outer_width{}, by_outer_height{}, by_x{}, by_y{};

    if constexpr (Kind == IouKind::kGeneralized) {
      const V scaled = ratio(g, t.penalty_divisor), by_outer = scaled * (t.penalty - 1);
      by_union += scaled;
      by_outer_width = by_outer * t.outer_height;
      by_outer_height = by_outer * t.outer_width;
    } else if constexpr (kHasPenalty) {
      const V scaled = ratio(g, t.penalty_divisor), by_diagonal = scaled * t.penalty;
      by_outer_width = 2 * by_diagonal * t.outer_width;
      by_outer_height = 2 * by_diagonal * t.outer_height;
      by_x = -scaled * t.offset_x;
      by_y = -scaled * t.offset_y;
    }
    if constexpr (Kind == IouKind::kComplete) {  // alpha is a constant, as in the paper
      const V by_angle = -g * t.alpha * (2 * kAspectScale) * (a.angle - b.angle);
      const V scaled = ratio(by_angle, width * width + height * height);
      by_width = scaled * height;
      by_height = -scaled * width;
    }
    if (Kind != IouKind::kForeground || !swapped_) {
      by_width += by_union * height;
      by_height += by_union * width;
    }

    const Box<V> inner = common_part(own, other), outer = enclosure(own, other);
    const V by_inner = Kind == IouKind::kForeground ? by_intersection : by_intersection - by_union;
    const V by_inner_width = inner.width() > 0 ? by_inner * larger(inner.height(), V{}) : V{};
    const V by_inner_height = inner.height() > 0 ? by_inner * larger(inner.width(), V{}) : V{};
    by_outer_width = outer.width() > least_extent_ ? by_outer_width : V{};
    by_outer_height = outer.height() > least_extent_ ? by_outer_height : V{};
    Box<V> result = {
        by_x - by_width - by_edge(other.x1, own.x1, by_inner_width, by_outer_width),
        by_y - by_height - by_edge(other.y1, own.y1, by_inner_height, by_outer_height),
        by_x + by_width + by_edge(own.x2, other.x2, by_inner_width, by_outer_width),
        by_y + by_height + by_edge(own.y2, other.y2, by_inner_height, by_outer_height)};

    if constexpr (!kHasPenalty) {  // a non-finite box has the constant IoU 0
      const auto finite = magnitude(divisor) <= kLargest<T>;
      result = {finite ? result.x1 : V{}, finite ? result.y1 : V{}, finite ? result.x2 : V{},
                finite ? result.y2 : V{}};
    }
    return result;
  }

 private:
  static constexpr T kAspectScale = T(0.40528473456935108578);  // 4 / pi^2
  static constexpr bool kHasPenalty = Kind != IouKind::kPlain && Kind != IouKind::kForeground;

  template <class V>
  struct Terms {
    V union_area;  // for IoF, the first box's area
    V iou, outer_width, outer_height, offset_x, offset_y;
    V penalty, penalty_divisor, aspect, alpha;
  };

  template <class V>
  RCNN_INLINE Terms<V> terms(const Shape<V>& a, const Shape<V>& b) const {
    const Box<V>&first = a.sized.box, &second = b.sized.box;
    const Box<V> outer = enclosure(first, second);
    const V common = intersection(first, second);
    Terms<V> t{};
    if constexpr (Kind == IouKind::kForeground) {  // the product is NaN if a box is not finite
      t.union_area = (swapped_ ? b.sized.area : a.sized.area) + 0 * (a.sized.area + b.sized.area);
    } else {
      t.union_area = a.sized.area + b.sized.area - common;
    }
    t.iou = iou_of_areas(common, t.union_area + area_eps_);
    t.outer_width = larger(splat<V>(least_extent_), outer.width());
    t.outer_height = larger(splat<V>(least_extent_), outer.height());
    if constexpr (Kind == IouKind::kGeneralized) {
      const V outer_area = t.outer_width * t.outer_height;
      t.penalty_divisor = outer_area + area_eps_;
      t.penalty = ratio(outer_area - t.union_area, t.penalty_divisor);
    } else if constexpr (kHasPenalty) {
      t.offset_x = (first.x1 + first.x2) / 2 - (second.x1 + second.x2) / 2;
      t.offset_y = (first.y1 + first.y2) / 2 - (second.y1 + second.y2) / 2;
      t.penalty_divisor =
          t.outer_width * t.outer_width + t.outer_height * t.outer_height + diagonal_eps_;
      t.penalty = ratio(t.offset_x * t.offset_x + t.offset_y * t.offset_y, t.penalty_divisor);
    }
    if constexpr (Kind == IouKind::kComplete) {
      t.aspect = kAspectScale * ((a.angle - b.angle) * (a.angle - b.angle));
      t.alpha = ratio(t.aspect, 1 - t.iou + t.aspect + aspect_eps_);
    }
    return t;
  }

  // An edge bounds the common part if `p < q`, else the enclosure. A tie is shared, as in torch.
  template <class V>
  static RCNN_INLINE V by_edge(V p, V q, V by_inner, V by_outer) {
    return p < q ? by_inner : p > q ? by_outer : (by_inner + by_outer) / 2;
  }

  T diagonal_eps_, area_eps_, aspect_eps_, least_extent_;
  bool as_loss_, swapped_;
};

// Calls `body` with the Overlap that `options` selects.
template <class T, class Body>
void with_overlap(const OverlapOptions& options, Body body) {
  switch (options.kind) {
    case IouKind::kPlain:
      return body(Overlap<IouKind::kPlain, T>(options));
    case IouKind::kForeground:
      return body(Overlap<IouKind::kForeground, T>(options));
    case IouKind::kGeneralized:
      return body(Overlap<IouKind::kGeneralized, T>(options));
    case IouKind::kDistance:
      return body(Overlap<IouKind::kDistance, T>(options));
    case IouKind::kComplete:
      return body(Overlap<IouKind::kComplete, T>(options));
  }
}

}  // namespace rcnn
