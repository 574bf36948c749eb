// Moves records of four numbers, such as boxes, to and from four vectors with a record in each
// lane. Shuffles stay within four lanes, which is quick, so the lanes are not in the records'
// order, which does no harm to work that treats each lane alone and stores what it loaded.
#pragma once

#include "cpu/simd.h"
#include "geometry/box.h"

namespace rcnn {

// In each stretch of four lanes: the even or odd ones of the first vector, then of the second.
template <int Lanes, int Odd>
struct Unzip {
  static constexpr int kStretch = Lanes < 4 ? Lanes : 4;
  static constexpr int source(int lane) {
    const int picked = 2 * (lane % kStretch) + Odd;
    return picked / kStretch * Lanes + (lane - lane % kStretch) + picked % kStretch;
  }
};

// The inverse: from the even and the odd ones, the first vector or the second.
template <int Lanes, int Second>
struct Zip {
  static constexpr int kStretch = Unzip<Lanes, 0>::kStretch;
  static constexpr int source(int lane) {
    const int place = Second * kStretch + lane % kStretch;
    return place % 2 * Lanes + (lane - lane % kStretch) + place / 2;
  }
};

// Puts the lanes of a loaded vector in the records' order.
template <int Lanes>
struct RecordOrder {
  static constexpr int kStretch = Unzip<Lanes, 0>::kStretch, kStretches = Lanes / kStretch;
  static constexpr int source(int record) {
    return record % kStretches * kStretch + record / kStretches;
  }
};

// The inverse, for a vector that is to be stored.
template <int Lanes>
struct QuadOrder {
  using Inverse = RecordOrder<Lanes>;
  static constexpr int source(int lane) {
    return lane % Inverse::kStretch * Inverse::kStretches + lane / Inverse::kStretch;
  }
};

template <template <int, int> class Pattern, class V>
RCNN_INLINE std::pair<V, V> shuffle_both(V a, V b) {
  return {shuffle<Pattern<kLanes<V>, 0>>(a, b), shuffle<Pattern<kLanes<V>, 1>>(a, b)};
}

// `part(i)` is the i-th of the four vectors that the records fill.
template <class Vectors, class Part>
RCNN_INLINE Vectors split_quads(Part part) {
  const auto [early_evens, early_odds] = shuffle_both<Unzip>(part(0), part(1));
  const auto [late_evens, late_odds] = shuffle_both<Unzip>(part(2), part(3));
  const auto [first, third] = shuffle_both<Unzip>(early_evens, late_evens);
  const auto [second, fourth] = shuffle_both<Unzip>(early_odds, late_odds);
  return {first, second, third, fourth};
}

template <class Vectors, template <class> class Record, class T>
RCNN_INLINE Vectors load_quads(const Record<T>* records) {
  using V = Vec<T>;
  return split_quads<Vectors>(
      [&](int i) { return load<V>(reinterpret_cast<const T*>(records) + i * kLanes<V>); });
}

template <class T>
RCNN_INLINE void store_quads(Box<T>* records, const Box<Vec<T>>& boxes) {
  const auto [early_evens, late_evens] = shuffle_both<Zip>(boxes.x1, boxes.x2);
  const auto [early_odds, late_odds] = shuffle_both<Zip>(boxes.y1, boxes.y2);
  const auto [first, second] = shuffle_both<Zip>(early_evens, early_odds);
  const auto [third, fourth] = shuffle_both<Zip>(late_evens, late_odds);
  T* to = reinterpret_cast<T*>(records);
  constexpr int L = kLanes<Vec<T>>;
  store(to, first);
  store(to + L, second);
  store(to + 2 * L, third);
  store(to + 3 * L, fourth);
}

}  // namespace rcnn
