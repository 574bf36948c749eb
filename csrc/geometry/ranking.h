// The one order in which scores are ranked.
#pragma once

#include "geometry/scalar.h"

namespace rcnn {

// Ascending keys are descending scores, with NaN last and -0 equal to 0. No key is all ones.
template <class T>
RCNN_INLINE Bits<T> rank_key(T score) {
  constexpr Bits<T> kOnes = ~Bits<T>{0};
  const Bits<T> bits = bit_cast<Bits<T>>(score + T(0));
  const Bits<T> positive = (bits >> (8 * sizeof(T) - 1)) - 1;
  return score == score ? bits ^ (positive >> 1) : kOnes - 1;
}

}  // namespace rcnn
