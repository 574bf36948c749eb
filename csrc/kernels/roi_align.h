#pragma once

#include "kernels/roi.h"

namespace rcnn {

void roi_align(const RoiParams& params, Device& device);
void roi_align_backward(const RoiParams& params, Device& device);

}  // namespace rcnn
