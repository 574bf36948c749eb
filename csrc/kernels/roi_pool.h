#pragma once

#include "kernels/roi.h"

namespace rcnn {

void roi_pool(const RoiParams& params, Device& device);
void roi_pool_backward(const RoiParams& params, Device& device);

}  // namespace rcnn
