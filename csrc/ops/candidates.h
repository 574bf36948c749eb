// The boxes, scores and groups that every form of NMS takes.
#pragma once

#include "kernels/nms.h"
#include "ops/checks.h"

namespace rcnn::ops {

// Eight bytes for each id, which are equal where the ids are.
inline Tensor dense_group_ids(Workspace& workspace, const Tensor& idxs) {
  if (!is_floating(idxs.scalar_type())) return workspace.dense(idxs, ScalarType::Long);
  // Detectors often keep class ids in a float column. Equal ids have equal bits, once -0 is 0.
  const Tensor ids = workspace.dense(idxs, ScalarType::Double);
  const Tensor zero = workspace.zeros({}, ScalarType::Double);
  return workspace.dense(torch::stable::subtract(zero, ids), ScalarType::Double);
}

struct Candidates {
  Tensor boxes, scores;
  std::optional<Tensor> idxs;

  // `boxes_shape` is [*, 4] or [*, *, 4].
  void check(Sizes boxes_shape) const {
    const Arguments arguments("boxes", boxes);
    arguments.check("boxes", boxes, Numbers::kReal, boxes_shape);
    const Sizes shape = boxes.sizes().slice(0, boxes_shape.size() - 1);
    arguments.check("scores", scores, Numbers::kReal, shape);
    if (idxs) arguments.check("idxs", *idxs, Numbers::kRealOrBool, shape);
    RCNN_CHECK(shape.back() <= kMaxCandidates, "boxes has shape ", boxes.sizes(),
               ", expected at most ", kMaxCandidates, " boxes in an image");
  }

  void make_dense(Workspace& workspace, ScalarType box_type, ScalarType score_type) {
    boxes = workspace.dense(boxes, box_type);
    scores = workspace.dense(scores, score_type);
    if (idxs) idxs = dense_group_ids(workspace, *idxs);
  }
};

// The first `length` entries of a fresh vector. They stay in its memory, unless that wastes much.
inline Tensor trimmed(Workspace& workspace, const Tensor& vector, int64_t length) {
  if (vector.numel() > 2 * length + 4096) {
    return workspace.copy_of(input_data(vector), length, vector.scalar_type());
  }
  const int64_t stride = 1;
  AtenTensorHandle front = nullptr;
  TORCH_ERROR_CODE_CHECK(
      aoti_torch__reinterpret_tensor(vector.get(), 1, &length, &stride, 0, &front));
  return Tensor(front);
}

}  // namespace rcnn::ops
