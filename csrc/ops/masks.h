// The checks and conversions that the ops on masks share.
#pragma once

#include "kernels/masks.h"
#include "ops/checks.h"

namespace rcnn::ops {

// Coordinates are exact in float32, and pixels are indexed in 31 bits.
inline bool is_mask_size(int64_t height, int64_t width) {
  return height <= 1 << 24 && width <= 1 << 24 && height * width <= INT32_MAX;
}
constexpr char kMaskLimits[] = "sides of at most 2^24 and fewer than 2^31 pixels";

inline void check_masks(const Arguments& arguments, const char* name, const Tensor& masks,
                        int64_t height = kAny, int64_t width = kAny) {
  arguments.check(name, masks, Numbers::kRealOrBool, {kAny, height, width});
  RCNN_CHECK(is_mask_size(masks.size(1), masks.size(2)), name, " has shape ", masks.sizes(),
             ", expected ", kMaskLimits, " in a mask");
}

// As pycocotools decodes them. Transposing bytes takes far longer than any op here.
inline bool is_column_major(const Tensor& masks) {
  return masks.stride(1) == 1 && masks.size(1) > 1 && masks.size(2) > 1;
}

// Replaces `masks` with a tensor of dense bytes, a copy only if need be, and describes that.
inline Masks as_bytes(Workspace& workspace, Tensor& masks, bool transposed) {
  if (transposed) masks = torch::stable::transpose(masks, 1, 2);
  masks =
      workspace.dense(masks, masks.element_size() == 1 ? masks.scalar_type() : ScalarType::Bool);
  return {input_data<uint8_t>(masks), masks.size(0), int(masks.size(1)), int(masks.size(2)),
          transposed};
}

inline Masks as_bytes(Workspace& workspace, Tensor& masks) {
  return as_bytes(workspace, masks, is_column_major(masks));
}

}  // namespace rcnn::ops
