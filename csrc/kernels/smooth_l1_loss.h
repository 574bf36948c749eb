#pragma once

#include "geometry/smooth_l1.h"
#include "kernels/device.h"
#include "kernels/dtype.h"

namespace rcnn {

// One pass gives the loss, the gradient of `input`, or both. Arrays are dense and of `dtype`.
struct SmoothL1Params {
  DType dtype;
  int64_t count;
  const void* input;
  const void* target;
  const void* weight;  // entry i has weight[i / weight_run % weight_count]; may be null
  int64_t weight_run, weight_count;
  double beta;
  bool reduce;  // the loss is one number: the sum divided by `divisor`
  double divisor;
  const void* upstream;  // shaped as the loss; null stands for ones
  void* loss;            // may be null
  void* gradient;        // may be null

  // The factor on every entry's slope, unless each has an upstream value of its own.
  template <class S, class T = Compute<S>>
  RCNN_INLINE T shared_upstream() const {
    return (upstream && reduce ? convert<T>(*static_cast<const S*>(upstream)) : T(1)) / T(divisor);
  }
};

void smooth_l1_loss(const SmoothL1Params& params, Device& device);

}  // namespace rcnn
