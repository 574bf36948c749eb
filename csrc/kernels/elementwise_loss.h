// What the losses of one entry at a time have in common.
#pragma once

#include "kernels/device.h"
#include "kernels/dtype.h"
#include "kernels/reduction.h"

namespace rcnn {

// One pass gives the loss, its gradient, or both. Arrays are dense and of `dtype`.
struct ElementwiseLossParams {
  DType dtype;
  int64_t count;
  const void* input;
  const void* target;
  Reduction reduction;
  const void* upstream;  // shaped as the loss; null stands for ones
  void* loss;            // may be null
  void* gradient;        // may be null
};

}  // namespace rcnn
