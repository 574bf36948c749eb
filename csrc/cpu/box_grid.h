// A hashed grid of upright boxes. It is much quicker to build than a BoxTree and as a rule to
// search, but some layouts crowd its cells, so it keeps count of its work.
//
// An IoU above t needs the same of the boxes' spans along each axis. Spans of lengths a and b then
// have b / a between t and 1 / t, and centres within (a + b) (1 - t) / (2 (1 + t)) of each other.
// So each class of heights has rows of its own, and a box is filed once, by its centre.
#pragma once

#include <bit>
#include <limits>
#include <numeric>
#include <vector>

#include "cpu/box_lanes.h"
#include "cpu/memory.h"
#include "geometry/lanes.h"

namespace rcnn {

template <class T>
class BoxGrid {
 public:
  // Below this threshold, a box's rivals lie in too many cells.
  static constexpr T kLeastThreshold = T(0.2);

  // `count` is at least 2.
  BoxGrid(const Box<T>* boxes, int64_t count, T threshold)
      : threshold_(threshold),
        least_ratio_(smaller(threshold, T(1)) * kRoundingMargin<T>),
        spread_((1 - least_ratio_) / (1 + least_ratio_)),
        cell_count_(std::bit_ceil(uint32_t(count))),
        slots_(count + L),
        starts_(cell_count_ + 2),
        leaves_(ceil_div(count, L)),
        hits_(ceil_div(count, L)),
        budget_(kVisitsForEachBox * count) {
    uint32_t* cells = slots_.data();  // each is then replaced by its box's slot
    for (int64_t i = 0; i < count; i += L) {
      store(cells + i, cells_of(sized(load_boxes(boxes + i, count - i))));
    }
    for (int64_t i = 0; i < count; ++i) ++starts_[cells[i]];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    Buffer<Box<T>> filed(count);
    for (int64_t i = 0; i < count; ++i) filed[slots_[i] = --starts_[cells[i]]] = boxes[i];
    for (int64_t i = 0; i < count; i += L) leaves_[i / L] = sized(load_boxes(&filed[i], count - i));
  }

  // False once searches have cost more than a tree would, and for boxes that it cannot file.
  bool is_fit() const { return budget_ > 0; }

  void suppress_with(const SizedBox<T>& own) {
    if (!is_proper(own)) return;
    const SizedBox<V> box = broadcast(own);
    const T height = own.box.height(), tallest = height / least_ratio_;
    const Span across(own.box.x1, own.box.x2, own.box.width() / least_ratio_, spread_);
    const int32_t last_kind = class_of(tallest);
    for (int32_t kind = class_of(height * least_ratio_); kind <= last_kind; ++kind) {
      const T limit = height_limit<T>(kind), scale = inverse_limit<T>(kind);
      const Span down(own.box.y1, own.box.y2, smaller(tallest, limit), spread_);
      const int32_t column = column_at(across.low, scale), last_row = row_at(down.high, scale);
      const uint32_t columns = column_at(across.high, scale) - column + 1;
      for (int32_t row = row_at(down.low, scale); row <= last_row; ++row) {
        const uint32_t begin = cell_at<uint32_t>(kind, row, column);
        const uint32_t end = begin + smaller(columns, cell_count_);
        suppress_in_cells(box, begin, smaller(end, cell_count_));
        if (end > cell_count_) suppress_in_cells(box, 0, end - cell_count_);
      }
    }
  }

  bool is_suppressed(int64_t index) const {
    return hits_[slots_[index] / L] >> slots_[index] % L & 1;
  }

 private:
  using V = Vec<T>;
  static constexpr int L = kLanes<V>, kVisitsForEachBox = 48;
  static constexpr T kRows = 1, kColumns = 6;  // in the length of a class's height limit

  // Holds the doubled centre of any rival along one axis.
  struct Span {
    T low, high;

    Span(T start, T end, T longest_rival, T spread) {
      const T centre = start + end;
      const T rounding = 2 * std::numeric_limits<T>::epsilon() * magnitude(centre);
      const T reach = (end - start + longest_rival) * spread + rounding;
      low = centre - reach;
      high = centre + reach;
    }
  };

  // A class holds the heights from one power of four to the next, read from a float's exponent.
  template <class U>
  static RCNN_INLINE Like<int32_t, U> class_of(U height) {
    return bit_cast<Like<int32_t, U>>(cast_lanes<Like<float, U>>(height)) >> 24;
  }
  template <class U>
  static RCNN_INLINE U height_limit(Like<int32_t, U> kind) {
    return cast_lanes<U>(bit_cast<Like<float, U>>((kind + 1) << 24));
  }
  template <class U>
  static RCNN_INLINE U inverse_limit(Like<int32_t, U> kind) {
    return cast_lanes<U>(bit_cast<Like<float, U>>((126 - kind) << 24));  // exponents add up to 254
  }

  template <class U>
  static RCNN_INLINE Like<int32_t, U> whole(U place) {
    return cast_lanes<Like<int32_t, U>>(clamp_index(place, splat<U>(-1e9), splat<U>(1e9)));
  }
  template <class U>
  static RCNN_INLINE auto row_at(U doubled_centre, U scale) {
    return whole(doubled_centre * scale * (kRows / 2));
  }
  template <class U>
  static RCNN_INLINE auto column_at(U doubled_centre, U scale) {
    return whole(doubled_centre * scale * (kColumns / 2));
  }

  // A row's cells are consecutive. Rows that share cells only cost some needless tests.
  template <class Unsigned, class Signed>
  RCNN_INLINE Unsigned cell_at(Signed kind, Signed row, Signed column) const {
    const Unsigned mixed = (Unsigned(row) + (Unsigned(kind) << 20)) * 0x9e3779b9u;
    return ((mixed >> __builtin_clz(cell_count_ - 1)) + Unsigned(column)) & (cell_count_ - 1);
  }

  // Boxes that can overlap nothing go to a cell past the last.
  RCNN_INLINE Like<uint32_t, V> cells_of(const SizedBox<V>& boxes) {
    using Cells = Like<uint32_t, V>;
    const Box<V>& box = boxes.box;
    const auto proper = is_proper(boxes);
    // Beyond these sides, areas may underflow or scales overflow, and a rival could be missed.
    const auto is_usual = [](V side) { return (side > T(1e-12)) & (side < T(1e12)); };
    if (any_lane(proper & ~(is_usual(box.width()) & is_usual(box.height())))) budget_ = 0;
    const auto kind = class_of(proper ? box.height() : splat<V>(1));
    const V scale = inverse_limit<V>(kind);
    const Cells cells =
        cell_at<Cells>(kind, row_at(box.y1 + box.y2, scale), column_at(box.x1 + box.x2, scale));
    return cast_lanes<Like<int32_t, V>>(proper) ? cells : splat<Cells>(cell_count_);
  }

  RCNN_INLINE void suppress_in_cells(const SizedBox<V>& box, uint32_t begin, uint32_t end) {
    const V threshold = splat<V>(threshold_);
    const uint32_t first = starts_[begin] / L, last = (starts_[end] + L - 1) / L;
    budget_ -= last - first + 1;
    for (uint32_t leaf = first; leaf < last; ++leaf) {
      hits_[leaf] |= lanes_greater(iou(box, leaves_[leaf]), threshold);
    }
  }

  const T threshold_, least_ratio_, spread_;
  const uint32_t cell_count_;
  Buffer<uint32_t> slots_;        // where each box is among the leaves' lanes
  std::vector<uint32_t> starts_;  // each cell's first slot
  Buffer<SizedBox<V>> leaves_;
  std::vector<uint16_t> hits_;  // per leaf, a bit for each lane
  int64_t budget_;
};

}  // namespace rcnn
