// An order of boxes in which neighbours are alike in size and close together.
#pragma once

#include "cpu/sort.h"
#include "geometry/lanes.h"
#include "geometry/ranking.h"

namespace rcnn {

// By class of size and shape, then along a Z curve through each class. Distances are counted in
// boxes, so that the curve's cells have the shape of the boxes: lines of text are ordered by y
// alone. No gap counts for more than one box, so that a stray far-off box cannot squeeze the others
// into one cell.
template <class T>
class SpatialOrder {
 public:
  SpatialOrder(const Box<T>* boxes, int64_t count) : count_(count), places_(count) {
    for (int64_t i = 0; i < count; ++i) places_[i].kind = class_of(boxes[i]);
    measure_axis(boxes, 0);
    measure_axis(boxes, 1);
  }

  Sorter<uint32_t> sorted() const {
    // More bits tell more boxes apart, but take another pass of the sort.
    const int curve_bits = count_ > kMany ? 24 : count_ > 2048 ? 16 : 12;
    Curve curves[kClasses];
    for (int kind = 0; kind < kClasses; ++kind) {
      if (lengths_[0][kind] + lengths_[1][kind] == 0) continue;
      curves[kind] = Curve(float(lengths_[0][kind]), float(lengths_[1][kind]), curve_bits);
    }
    Sorter<uint32_t> order(count_);
    for (int64_t i = 0; i < count_; ++i) {
      const Place& place = places_[i];
      order.add(place.kind << curve_bits | curves[place.kind].key(place.along), i);
    }
    order.sort();
    return order;
  }

 private:
  static constexpr int kClasses = 256, kMany = 1 << 16;

  struct Place {
    uint32_t kind;
    float along[2];
  };

  // Square cells over a rectangle: the longer axis has the bits that the other does not need.
  class Curve {
   public:
    Curve() = default;
    Curve(float length_x, float length_y, int bits) {
      const float lengths[2] = {larger(length_x, 1.0f), larger(length_y, 1.0f)};
      long_axis_ = lengths[1] > lengths[0];
      const int surplus = std::ilogb(lengths[long_axis_]) - std::ilogb(lengths[!long_axis_]);
      shared_bits_ = larger(0, (bits - surplus + 1) / 2);
      for (int axis = 0; axis < 2; ++axis) {
        last_cell_[axis] =
            float((1 << (axis == long_axis_ ? bits - shared_bits_ : shared_bits_)) - 1);
        scale_[axis] = (last_cell_[axis] + 1) / lengths[axis];
      }
    }

    uint32_t key(const float (&along)[2]) const {
      const auto cell = [&](int axis) {
        return uint32_t(smaller(along[axis] * scale_[axis], last_cell_[axis]));
      };
      const uint32_t major = cell(long_axis_), low = major & ((1u << shared_bits_) - 1);
      return (major - low) << shared_bits_ | interleave(low, cell(!long_axis_));
    }

   private:
    // The bits of two 16-bit numbers in turn.
    static uint32_t interleave(uint32_t first, uint32_t second) {
      uint64_t bits = uint64_t(first) << 32 | second;
      bits = (bits | bits << 8) & 0x00ff00ff00ff00ffu;
      bits = (bits | bits << 4) & 0x0f0f0f0f0f0f0f0fu;
      bits = (bits | bits << 2) & 0x3333333333333333u;
      bits = (bits | bits << 1) & 0x5555555555555555u;
      return uint32_t(bits >> 31 | bits);
    }

    int long_axis_ = 0, shared_bits_ = 0;
    float scale_[2] = {}, last_cell_[2] = {};
  };

  // Areas within 16x of each other; very flat and very tall boxes apart from the rest.
  static uint32_t class_of(const Box<T>& box) {
    const uint32_t size = bit_cast<uint32_t>(float(box.area())) >> 25 & 63;
    return size << 2 | (box.width() > 8 * box.height()) << 1 | (box.height() > 8 * box.width());
  }

  void measure_axis(const Box<T>* boxes, int axis) {
    const auto low = axis ? &Box<T>::y1 : &Box<T>::x1, high = axis ? &Box<T>::y2 : &Box<T>::x2;
    Sorter<Bits<T>> centres(count_);
    for (int64_t i = 0; i < count_; ++i)
      centres.add(rank_key(-(boxes[i].*low + boxes[i].*high)), i);
    if (count_ > kMany) {
      centres.sort();
    } else {
      centres.sort_roughly();
    }
    T reached[kClasses];  // twice the furthest centre so far
    std::fill_n(reached, kClasses, -kLargest<T>);
    for (int64_t rank = 0; rank < count_; ++rank) {
      const Box<T>& box = boxes[centres[rank].index];
      Place& place = places_[centres[rank].index];
      const T before = reached[place.kind], after = larger(box.*low + box.*high, before);
      const T step = (after - before) / (2 * without_sign(box.*high - box.*low));
      place.along[axis] = float(lengths_[axis][place.kind] += smaller(step, T(1)));
      reached[place.kind] = after;
    }
  }

  const int64_t count_;
  Buffer<Place> places_;
  double lengths_[2][kClasses] = {};
};

}  // namespace rcnn
