#include "ops/masks.h"

#include "ops/candidates.h"
#include "ops/registry.h"

namespace rcnn::ops {
namespace {

Tensor masks_to_boxes(Tensor masks) {
  check_masks(Arguments("masks", masks), "masks", masks);
  Workspace workspace(masks);
  if (masks.numel() == 0) return workspace.zeros({masks.size(0), 4}, ScalarType::Float);
  const Tensor boxes = workspace.empty({masks.size(0), 4}, ScalarType::Float);
  rcnn::masks_to_boxes(as_bytes(workspace, masks), output_data<Box<float>>(boxes), workspace);
  return boxes;
}

Tensor mask_iou(Tensor masks1, Tensor masks2) {
  const Arguments arguments("masks1", masks1);
  check_masks(arguments, "masks1", masks1);
  check_masks(arguments, "masks2", masks2, masks1.size(1), masks1.size(2));
  Workspace workspace(masks1);
  const int64_t rows = masks1.size(0), columns = masks2.size(0);
  if (masks1.numel() == 0 || masks2.numel() == 0)
    return workspace.zeros({rows, columns}, ScalarType::Float);
  const Tensor ious = workspace.empty({rows, columns}, ScalarType::Float);
  const bool transposed = is_column_major(rows >= columns ? masks1 : masks2);
  rcnn::mask_iou(as_bytes(workspace, masks1, transposed), as_bytes(workspace, masks2, transposed),
                 output_data<float>(ious), workspace);
  return ious;
}

Tensor mask_nms(Tensor masks, Tensor scores, double iou_threshold, std::optional<Tensor> idxs) {
  const Arguments arguments("masks", masks);
  check_masks(arguments, "masks", masks);
  const int64_t count = masks.size(0);
  arguments.check("scores", scores, Numbers::kReal, {count});
  if (idxs) arguments.check("idxs", *idxs, Numbers::kRealOrBool, {count});
  RCNN_CHECK(count <= kMaxCandidates, "masks has shape ", masks.sizes(), ", expected at most ",
             kMaxCandidates, " masks");
  check_not_nan("iou_threshold", iou_threshold);
  Workspace workspace(masks);
  if (count == 0) return workspace.empty({0}, ScalarType::Long);
  if (masks.numel() == 0) masks = workspace.zeros({count, 1, 1}, ScalarType::Bool);  // as empty
  scores = workspace.dense(scores, ranking_type(scores.scalar_type()));
  if (idxs) idxs = dense_group_ids(workspace, *idxs);
  const Tensor kept = workspace.empty({count}, ScalarType::Long);
  const Masks bytes = as_bytes(workspace, masks);
  rcnn::mask_nms(
      {bytes, kernel_dtype(scores.scalar_type()), input_data(scores), input_data<int64_t>(idxs),
       float(iou_threshold), output_data<int64_t>(kept), workspace.length_slot()},
      workspace);
  return trimmed(workspace, kept, workspace.wait_for_length());
}

RCNN_REGISTER(masks_to_boxes);
RCNN_REGISTER(mask_iou);
RCNN_REGISTER(mask_nms);

}  // namespace
}  // namespace rcnn::ops
