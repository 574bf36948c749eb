// The ops on binary masks. No launcher here is given an empty array.
#pragma once

#include "geometry/box.h"
#include "kernels/device.h"
#include "kernels/dtype.h"

namespace rcnn {

// A byte for each pixel, which is set if it is not 0. A mask's pixels are indexed in 31 bits.
struct Masks {
  const uint8_t* pixels;  // [count, height, width], aligned to 16 bytes
  int64_t count;
  int height, width;
  bool transposed;  // the rows here are the image's columns

  RCNN_INLINE int64_t size() const { return int64_t{height} * width; }
  bool is_same_as(const Masks& other) const {
    return pixels == other.pixels && count == other.count;
  }
};

// The box of a mask's set pixels, which have these bounds; its far corner is the last of them.
RCNN_INLINE Box<float> box_of_pixels(Box<int> bounds, bool transposed) {
  if (bounds.x2 == 0) return {};
  if (transposed) bounds = {bounds.y1, bounds.x1, bounds.y2, bounds.x2};
  return {float(bounds.x1), float(bounds.y1), float(bounds.x2 - 1), float(bounds.y2 - 1)};
}

RCNN_INLINE float iou_of_pixels(uint32_t common, uint32_t area, uint32_t other_area) {
  return iou_of_areas(float(common), float(area + other_area - common));
}

void masks_to_boxes(const Masks& masks, Box<float>* boxes, Device& device);

// Both are transposed, or neither. `ious` is [first.count, second.count].
void mask_iou(const Masks& first, const Masks& second, float* ious, Device& device);

struct MaskNmsParams {
  Masks masks;
  DType score_dtype;  // float32 or float64
  const void* scores;
  const int64_t* groups;  // may be null
  float iou_threshold;
  int64_t* kept;        // room for every mask; best first
  int64_t* kept_count;  // written once, and not read
};

void mask_nms(const MaskNmsParams& params, Device& device);

// Read down each column in turn, a mask changes value at its edges; before its start it is 0.
struct MaskEdges {
  const uint32_t* positions;  // mask by mask, ascending
  int64_t total;
};

// Also writes where each mask's edges end. Waits for the device. The result is in its scratch.
MaskEdges find_edges(const Masks& masks, int64_t* ends, Device& device);

}  // namespace rcnn
