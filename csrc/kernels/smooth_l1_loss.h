#pragma once

#include "geometry/smooth_l1.h"
#include "kernels/device.h"
#include "kernels/dtype.h"

namespace rcnn {

// All arrays are dense and of `dtype`.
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
  const void* upstream;  // shaped as the loss; backward only
  void* result;          // the loss, or the gradient of `input`
};

void smooth_l1_loss(const SmoothL1Params& params, Device& device);
void smooth_l1_loss_backward(const SmoothL1Params& params, Device& device);

}  // namespace rcnn
