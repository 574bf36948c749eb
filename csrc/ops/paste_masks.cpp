#include "kernels/paste_masks.h"

#include "ops/masks.h"
#include "ops/registry.h"

namespace rcnn::ops {
namespace {

Tensor paste_masks(Tensor masks, Tensor boxes, int64_t height, int64_t width,
                   std::optional<double> threshold, bool aligned) {
  const Arguments arguments("masks", masks);
  arguments.check("masks", masks, Numbers::kFloating, {kAny, kAny, kAny});
  const int64_t count = masks.size(0), mask_height = masks.size(1), mask_width = masks.size(2);
  arguments.check("boxes", boxes, Numbers::kReal, {count, 4});
  RCNN_CHECK(mask_height > 0 && mask_width > 0 && is_mask_size(mask_height, mask_width),
             "masks has shape ", masks.sizes(), ", expected at least one pixel, ", kMaskLimits);
  RCNN_CHECK_OPTION(height >= 0 && width >= 0 && is_mask_size(height, width), "image_size is (",
                    height, ", ", width, "), expected no negative side, ", kMaskLimits);
  if (threshold) check_not_nan("threshold", *threshold);

  const ScalarType type = masks.scalar_type();
  Workspace workspace(masks);
  const Tensor images =
      workspace.empty({count, height, width}, threshold ? ScalarType::Bool : type);
  if (images.numel() == 0) return images;
  masks = workspace.dense(masks, type);
  boxes = workspace.dense(boxes, computing_type(type));
  rcnn::paste_masks({kernel_dtype(type), count, int(mask_height), int(mask_width), int(height),
                     int(width), input_data(masks), input_data(boxes), aligned,
                     threshold.has_value(), threshold.value_or(0), output_data(images)},
                    workspace);
  return images;
}

RCNN_REGISTER(paste_masks);

}  // namespace
}  // namespace rcnn::ops
