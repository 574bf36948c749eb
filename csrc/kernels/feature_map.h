#pragma once

#include "geometry/scalar.h"

namespace rcnn {

constexpr int kMaxLevels = 8;

// An [image, channel, row, column] tensor with any strides, counted in elements.
struct FeatureMap {
  void* data;
  int height, width;
  int64_t image_stride, channel_stride, row_stride, column_stride;

  RCNN_INLINE int64_t offset(int64_t image, int64_t channel, int64_t row, int64_t column) const {
    return image * image_stride + channel * channel_stride + row * row_stride +
           column * column_stride;
  }
};

}  // namespace rcnn
