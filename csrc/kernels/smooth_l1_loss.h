#pragma once

#include "geometry/smooth_l1.h"
#include "kernels/device.h"
#include "kernels/dtype.h"
#include "kernels/reduction.h"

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
  Reduction reduction;
  const void* upstream;  // shaped as the loss; null stands for ones
  void* loss;            // may be null
  void* gradient;        // may be null
};

void smooth_l1_loss(const SmoothL1Params& params, Device& device);

}  // namespace rcnn
