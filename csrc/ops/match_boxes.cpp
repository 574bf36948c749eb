#include "kernels/match_boxes.h"

#include "ops/box_type.h"
#include "ops/checks.h"
#include "ops/registry.h"

namespace rcnn::ops {
namespace {

template <bool Rotated>
Tensor match(Tensor gt_boxes, Tensor boxes, double high_threshold, double low_threshold,
             bool allow_low_quality_matches) {
  const Arguments arguments("boxes", boxes);
  arguments.check("boxes", boxes, Numbers::kReal, {kAny, numbers_in_a_box(Rotated)});
  arguments.check("gt_boxes", gt_boxes, Numbers::kReal, {kAny, numbers_in_a_box(Rotated)});
  RCNN_CHECK(gt_boxes.size(0) <= INT32_MAX, "gt_boxes has shape ", gt_boxes.sizes(),
             ", expected under 2^31 boxes");
  RCNN_CHECK_OPTION(low_threshold <= high_threshold, "low_threshold is ", low_threshold,
                    ", expected at most high_threshold, ", high_threshold);
  Workspace workspace(boxes);
  const Tensor matches = workspace.empty({boxes.size(0)}, ScalarType::Long);
  if (gt_boxes.numel() == 0 || boxes.numel() == 0)
    return torch::stable::fill_(matches, kBackground);
  const ScalarType type = geometry_type(gt_boxes.scalar_type(), boxes.scalar_type());
  gt_boxes = workspace.dense(gt_boxes, type);
  boxes = workspace.dense(boxes, type);
  rcnn::match_boxes({kernel_dtype(type), gt_boxes.size(0), boxes.size(0), input_data(gt_boxes),
                     input_data(boxes), high_threshold, low_threshold, allow_low_quality_matches,
                     output_data<int64_t>(matches), Rotated},
                    workspace);
  return matches;
}

constexpr auto& match_boxes = match<false>;
constexpr auto& match_boxes_rotated = match<true>;

RCNN_REGISTER(match_boxes);
RCNN_REGISTER(match_boxes_rotated);

}  // namespace
}  // namespace rcnn::ops
