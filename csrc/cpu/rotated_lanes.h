// The functions of box_lanes.h, for rotated boxes.
#pragma once

#include "cpu/box_lanes.h"
#include "kernels/box_type.h"

namespace rcnn {

template <class V>
RCNN_INLINE RotatedBox<Lane<V>> box_in_lane(const RotatedBox<V>& boxes, int lane) {
  return {boxes.x[lane], boxes.y[lane], boxes.width[lane], boxes.height[lane], boxes.degrees[lane]};
}

template <class V>
RCNN_INLINE SizedRotatedBox<Lane<V>> box_in_lane(const SizedRotatedBox<V>& boxes, int lane) {
  return {
      box_in_lane(boxes.box, lane), boxes.area[lane],        boxes.x[lane],    boxes.y[lane],
      boxes.half_width[lane],       boxes.half_height[lane], boxes.sine[lane], boxes.cosine[lane]};
}

template <class V>
RCNN_INLINE void set_lane(RotatedBox<V>& boxes, int lane, const RotatedBox<Lane<V>>& box) {
  boxes.x[lane] = box.x;
  boxes.y[lane] = box.y;
  boxes.width[lane] = box.width;
  boxes.height[lane] = box.height;
  boxes.degrees[lane] = box.degrees;
}

// Every fifth of the values, which the compiler keeps in registers.
template <class T, int... I>
RCNN_INLINE Vec<T> every_fifth(const T* values, std::integer_sequence<int, I...>) {
  return Vec<T>{values[5 * I]...};
}

template <class T>
RCNN_INLINE RotatedBox<Vec<T>> load_boxes(const RotatedBox<T>* boxes, int64_t count) {
  constexpr int L = kLanes<Vec<T>>;
  if (count < L) {
    RotatedBox<Vec<T>> some{};
    for (int lane = 0; lane < count; ++lane) set_lane(some, lane, boxes[lane]);
    return some;
  }
  const auto field = [values = reinterpret_cast<const T*>(boxes)](int first) {
    return every_fifth(values + first, std::make_integer_sequence<int, L>{});
  };
  return {field(0), field(1), field(2), field(3), field(4)};
}

template <class T>
RCNN_INLINE SizedRotatedBox<Vec<T>> broadcast(const SizedRotatedBox<T>& one) {
  using V = Vec<T>;
  const SizedBox<V> upright = broadcast(SizedBox<T>{one.box, one.area});
  return {upright.box,
          upright.area,
          splat<V>(one.x),
          splat<V>(one.y),
          splat<V>(one.half_width),
          splat<V>(one.half_height),
          splat<V>(one.sine),
          splat<V>(one.cosine)};
}

// A vector of sized boxes of either kind.
template <class Stored>
using SizedLanes = decltype(broadcast(SizedOf<Stored>{}));

}  // namespace rcnn
