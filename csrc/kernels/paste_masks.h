#pragma once

#include "geometry/box.h"
#include "geometry/mask_pasting.h"
#include "kernels/device.h"
#include "kernels/dtype.h"

namespace rcnn {

// Every size is positive.
struct PasteParams {
  DType dtype;
  int64_t count;
  int mask_height, mask_width, height, width;
  const void* masks;  // [count, mask_height, mask_width]
  const void* boxes;  // [count, 4], of the computing type
  bool aligned, has_threshold;
  Real threshold;
  void* images;  // [count, height, width]: bool with a threshold, else of `dtype`

  template <class T>
  RCNN_INLINE PasteAxis<T> rows(int64_t mask) const {
    const Box<T> box = static_cast<const Box<T>*>(boxes)[mask];
    return {box.y1, box.y2, mask_height, height, aligned};
  }

  template <class T>
  RCNN_INLINE PasteAxis<T> columns(int64_t mask) const {
    const Box<T> box = static_cast<const Box<T>*>(boxes)[mask];
    return {box.x1, box.x2, mask_width, width, aligned};
  }

  // A mask's value between two cells of a row.
  template <class S, class T>
  RCNN_INLINE T along_row(int64_t mask, int row, MaskSample<T> at) const {
    if (row < 0 || row >= mask_height) return 0;
    const S* cells = static_cast<const S*>(masks) + (mask * mask_height + row) * mask_width;
    const auto cell = [&](int i) { return i >= 0 && i < mask_width ? convert<T>(cells[i]) : T(0); };
    return blend(cell(at.low), cell(at.low + 1), at.fraction);
  }

  // Each convention has its own rule for a tie.
  template <class T>
  RCNN_INLINE bool passes(T value) const {
    return (value > T(threshold)) | (aligned & (value == T(threshold)));
  }
};

void paste_masks(const PasteParams& params, Device& device);

}  // namespace rcnn
