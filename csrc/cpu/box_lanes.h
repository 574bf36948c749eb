// Upright boxes, one in each lane of a vector.
#pragma once

#include "cpu/quads.h"

namespace rcnn {

// One box per lane, from up to `count` consecutive boxes. Other lanes hold empty boxes.
template <class T>
RCNN_INLINE Box<Vec<T>> load_boxes(const Box<T>* boxes, int64_t count) {
  using V = Vec<T>;
  constexpr int L = kLanes<V>;
  const T* values = reinterpret_cast<const T*>(boxes);
  const auto part = [&](int i) {
    return 4 * count > i * L ? load_first<V>(values + i * L, 4 * count - i * L) : V{};
  };
  const auto mixed = count >= L ? load_quads<Box<V>>(boxes) : split_quads<Box<V>>(part);
  const auto in_order = [](V lanes) { return shuffle<RecordOrder<L>>(lanes, lanes); };
  return {in_order(mixed.x1), in_order(mixed.y1), in_order(mixed.x2), in_order(mixed.y2)};
}

template <class V>
RCNN_INLINE Box<Lane<V>> box_in_lane(const Box<V>& boxes, int lane) {
  return {boxes.x1[lane], boxes.y1[lane], boxes.x2[lane], boxes.y2[lane]};
}

template <class V>
RCNN_INLINE void set_lane(Box<V>& boxes, int lane, const Box<Lane<V>>& box) {
  boxes.x1[lane] = box.x1;
  boxes.y1[lane] = box.y1;
  boxes.x2[lane] = box.x2;
  boxes.y2[lane] = box.y2;
}

template <class V>
RCNN_INLINE SizedBox<Lane<V>> box_in_lane(const SizedBox<V>& boxes, int lane) {
  return {box_in_lane(boxes.box, lane), boxes.area[lane]};
}

template <template <class> class Stored, class V>
RCNN_INLINE void store_boxes(Stored<Lane<V>>* to, const Stored<V>& boxes, int64_t count) {
  if constexpr (std::is_same_v<Stored<V>, Box<V>>) {
    const auto mixed = [](V lanes) { return shuffle<QuadOrder<kLanes<V>>>(lanes, lanes); };
    if (count >= kLanes<V>) {
      return store_quads(to, {mixed(boxes.x1), mixed(boxes.y1), mixed(boxes.x2), mixed(boxes.y2)});
    }
  }
  for (int lane = 0; lane < smaller<int64_t>(count, kLanes<V>); ++lane) {
    to[lane] = box_in_lane(boxes, lane);
  }
}

// The same box in every lane.
template <class T>
RCNN_INLINE SizedBox<Vec<T>> broadcast(const SizedBox<T>& one) {
  using V = Vec<T>;
  return {{splat<V>(one.box.x1), splat<V>(one.box.y1), splat<V>(one.box.x2), splat<V>(one.box.y2)},
          splat<V>(one.area)};
}

}  // namespace rcnn
