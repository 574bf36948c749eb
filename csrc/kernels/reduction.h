#pragma once

#include "geometry/half.h"

namespace rcnn {

// What becomes of a loss's entries.
struct Reduction {
  bool sums;  // the loss is one number: their sum divided by `divisor`
  Real divisor;

  // The factor on every entry's gradient, unless each has an upstream value of its own.
  template <class S, class T = Compute<S>>
  RCNN_INLINE T shared_upstream(const S* upstream) const {
    return (upstream && sums ? convert<T>(*upstream) : T(1)) / T(divisor);
  }
};

}  // namespace rcnn
