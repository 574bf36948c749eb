#pragma once

#include <cstdint>

namespace rcnn {

constexpr int kMaxLevels = 8;

// An [image, channel, row, column] tensor with any strides, counted in elements.
struct FeatureMap {
  void* data;
  int height, width;
  int64_t image_stride, channel_stride, row_stride, column_stride;
};

}  // namespace rcnn
