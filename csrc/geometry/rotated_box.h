// Rotated boxes and their IoU. The angle is in degrees, counter-clockwise on a screen, where y
// points down: the width runs along (cos, -sin) and the height along (sin, cos).
//
// `sized`, `iou` and `iou_from` overload those of box.h, and both kinds of sized box have an
// upright `box` and an `area`. So code that sorts, bounds or skips boxes by those two serves both
// kinds.
#pragma once

#include "geometry/box.h"
#include "geometry/functions.h"
#include "geometry/rotation.h"

namespace rcnn {

template <class V>
struct RotatedBox {
  V x, y, width, height, degrees;  // (x, y) is the centre

  RCNN_INLINE V area() const { return width * height; }
};

template <class V>
RCNN_INLINE RotatedBox<V> operator+(const RotatedBox<V>& a, const RotatedBox<V>& b) {
  return {a.x + b.x, a.y + b.y, a.width + b.width, a.height + b.height, a.degrees + b.degrees};
}

// A box that is empty, negative or not finite has an empty `box` and no area.
template <class V>
struct SizedRotatedBox {
  Box<V> box;  // encloses it
  V area;
  V x, y, half_width, half_height, sine, cosine;
};

template <class V>
struct Offset {
  V x, y;
};

// Half the sides of the upright box around a turned one.
template <class V>
RCNN_INLINE Offset<V> upright_reach(V half_width, V half_height, const Rotation<V>& turn) {
  const V sine = without_sign(turn.sine), cosine = without_sign(turn.cosine);
  return {cosine * half_width + sine * half_height, sine * half_width + cosine * half_height};
}

template <class V>
RCNN_INLINE SizedRotatedBox<V> sized(const RotatedBox<V>& box) {
  using T = Lane<V>;
  constexpr bool kDouble = sizeof(T) == 8;
  constexpr T kLeastArea = T(kDouble ? DBL_MIN : FLT_MIN);
  constexpr T kRounding = T(4 * (kDouble ? DBL_EPSILON : FLT_EPSILON));
  const Rotation<V> turn = rotation_by(box.degrees);
  const V half_width = box.width / 2, half_height = box.height / 2, area = box.area();
  auto [reach_x, reach_y] = upright_reach(half_width, half_height, turn);
  reach_x += kRounding * (without_sign(box.x) + reach_x);
  reach_y += kRounding * (without_sign(box.y) + reach_y);
  const auto valid =
      (box.width > 0) & (area >= kLeastArea) & (area + reach_x + reach_y <= kLargest<T>);
  const Box<V> around = {valid ? box.x - reach_x : V{}, valid ? box.y - reach_y : V{},
                         valid ? box.x + reach_x : V{}, valid ? box.y + reach_y : V{}};
  return {around,     valid ? area : V{}, box.x,     box.y,
          half_width, half_height,        turn.sine, turn.cosine};
}

// A box in the frame of another, which is `|x| <= frame_x, |y| <= frame_y` there.
template <class V>
struct FramedBox {
  V frame_x, frame_y;
  V x, y, half_width, half_height, sine, cosine;

  // From the centre to the middle of an edge.
  RCNN_INLINE Offset<V> to_right_edge() const { return {half_width * cosine, -half_width * sine}; }
  RCNN_INLINE Offset<V> to_bottom_edge() const {
    return {half_height * sine, half_height * cosine};
  }
};

// The angle from `frame` to `box`. Where their edges are parallel its sine and cosine are made
// exact, so that equal boxes have an IoU of exactly 1 and no slope overflows.
template <class V>
RCNN_INLINE Rotation<V> turn_between(const SizedRotatedBox<V>& frame,
                                     const SizedRotatedBox<V>& box) {
  constexpr Lane<V> kNegligible = Lane<V>(sizeof(Lane<V>) == 8 ? 0x1p-100 : 0x1p-40);
  const V sine = box.sine * frame.cosine - box.cosine * frame.sine;
  const V cosine = box.cosine * frame.cosine + box.sine * frame.sine;
  const auto parallel = without_sign(sine * cosine) < kNegligible;
  return {parallel ? nearest_integer(sine) : sine, parallel ? nearest_integer(cosine) : cosine};
}

template <class V>
RCNN_INLINE FramedBox<V> in_frame_of(const SizedRotatedBox<V>& frame, const SizedRotatedBox<V>& box,
                                     const Rotation<V>& turn) {
  const V right = box.x - frame.x, down = box.y - frame.y;
  const V x = right * frame.cosine - down * frame.sine,
          y = right * frame.sine + down * frame.cosine;
  return {frame.half_width, frame.half_height, x,         y,
          box.half_width,   box.half_height,   turn.sine, turn.cosine};
}

// The area that the frame shares with the upright box around the other: no less than the
// intersection, and 0 if one of the frame's edges separates the two.
template <class V>
RCNN_INLINE V intersection_at_most(const FramedBox<V>& box) {
  const auto shared = [](V frame, V reach, V centre) {
    const V nested = quick_smaller(frame, reach);
    return quick_larger(quick_smaller(nested + nested, frame + reach - without_sign(centre)), V{});
  };
  const Offset<V> reach = upright_reach(box.half_width, box.half_height, {box.sine, box.cosine});
  return shared(box.frame_x, reach.x, box.x) * shared(box.frame_y, reach.y, box.y);
}

template <class V>
RCNN_INLINE V clamp_magnitude(V value, V limit) {
  return quick_smaller(quick_larger(value, -limit), limit);
}

// Clamping the box's outline into the frame leaves a closed curve around the intersection, whose
// area is the integral of clamp(x) d clamp(y). That takes no sorting, tolerance or branch.
template <class V>
RCNN_INLINE V clamped_area(const FramedBox<V>& box) {
  const V product = box.sine * box.cosine, inverse = product != 0 ? 1 / product : V{};
  const V tangent = box.sine * box.sine * inverse, cotangent = box.cosine * box.cosine * inverse;
  // Twice the integral along the edge from (x, y) to a height of `end_y`. `run` is its dx / dy and
  // `rise` its dy / dx; both are 0 for an edge along an axis.
  const auto edge = [&](V x, V y, V end_y, V run, V rise) {
    const V top = clamp_magnitude(y, box.frame_y), down = clamp_magnitude(end_y, box.frame_y) - top;
    const V first = x + (top - y) * run, last = first + down * run;
    const V first_inside = clamp_magnitude(first, box.frame_x);
    const V last_inside = clamp_magnitude(last, box.frame_x);
    const V inside = first_inside + last_inside;
    // A trapezium, and a triangle for each end that was clamped.
    return down * inside + (last_inside - first_inside) * rise * (first + last - inside);
  };
  const Offset<V> across = box.to_right_edge(), along = box.to_bottom_edge();
  // From the centre to the bottom right and the top right corners.
  const V x1 = across.x + along.x, y1 = across.y + along.y;
  const V x2 = across.x - along.x, y2 = across.y - along.y;
  const V top = edge(box.x - x1, box.y - y1, box.y + y2, -cotangent, -tangent);
  const V right = edge(box.x + x2, box.y + y2, box.y + y1, tangent, cotangent);
  const V bottom = edge(box.x + x1, box.y + y1, box.y - y2, -cotangent, -tangent);
  const V left = edge(box.x - x2, box.y - y2, box.y - y1, tangent, cotangent);
  return ((top + bottom) + (right + left)) / 2;
}

// By area, with ties broken so that the order of the arguments never matters to an IoU.
template <class V>
RCNN_INLINE auto is_lesser(const SizedRotatedBox<V>& a, const SizedRotatedBox<V>& b) {
  V difference = a.area - b.area;
  if (any_lane(difference == 0)) {
    const V others[] = {a.x - b.x,       a.y - b.y,           a.half_width - b.half_width,
                        a.sine - b.sine, a.cosine - b.cosine, a.half_height - b.half_height};
    for (const V other : others) difference = difference == 0 ? other : difference;
  }
  return difference < 0;
}

template <class Mask, class V>
RCNN_INLINE FramedBox<V> choose(Mask first, const FramedBox<V>& a, const FramedBox<V>& b) {
  return {first ? a.frame_x : b.frame_x,
          first ? a.frame_y : b.frame_y,
          first ? a.x : b.x,
          first ? a.y : b.y,
          first ? a.half_width : b.half_width,
          first ? a.half_height : b.half_height,
          first ? a.sine : b.sine,
          first ? a.cosine : b.cosine};
}

// From the enclosures and areas alone.
template <class V>
RCNN_INLINE V rough_intersection(const SizedRotatedBox<V>& a, const SizedRotatedBox<V>& b) {
  return quick_smaller(intersection(a.box, b.box), quick_smaller(a.area, b.area));
}

// Never above `rough_intersection`, even by rounding: whatever that rules out is ruled out here
// too. It may be 0 where it would not exceed `wanted`.
template <class V>
RCNN_INLINE V intersection(const SizedRotatedBox<V>& a, const SizedRotatedBox<V>& b,
                           V wanted = V{}) {
  V most = rough_intersection(a, b);
  if (!any_lane(most > wanted)) return V{};
  const Rotation<V> turn = turn_between(a, b), back = {-turn.sine, turn.cosine};
  const FramedBox<V> in_a = in_frame_of(a, b, turn), in_b = in_frame_of(b, a, back);
  most = quick_smaller(quick_smaller(intersection_at_most(in_a), intersection_at_most(in_b)), most);
  if (!any_lane(most > wanted)) return V{};
  // Rounding errors scale with the frame, so the smaller box is the better one.
  const V area = clamped_area(choose(is_lesser(a, b), in_a, in_b));
  return larger(smaller(area, most), V{});
}

template <class V>
RCNN_INLINE V iou(const SizedRotatedBox<V>& a, const SizedRotatedBox<V>& b) {
  const V common = intersection(a, b);
  return iou_of_areas(common, a.area + b.area - common);
}

template <class V>
RCNN_INLINE V iou_from(V floor, const SizedRotatedBox<V>& a, const SizedRotatedBox<V>& b) {
  const V both = a.area + b.area, least = larger(floor, V{});
  const V common = intersection(a, b, least / (1 + least) * kRoundingMargin<Lane<V>> * both);
  return iou_of_areas(common, both - common);
}

}  // namespace rcnn
