#include "kernels/soft_nms.h"

#include "ops/box_type.h"
#include "ops/candidates.h"
#include "ops/registry.h"

namespace rcnn::ops {
namespace {

std::tuple<Tensor, Tensor> soft_nms(Tensor boxes, Tensor scores, double iou_threshold, double sigma,
                                    double score_threshold, StringHandle method_name,
                                    std::optional<Tensor> idxs) {
  const std::string method = take_string(method_name);
  Candidates in = {boxes, scores, idxs};
  in.check({kAny, 4});
  RCNN_CHECK_OPTION(method == "gaussian" || method == "linear", "method is '", method,
                    "', expected 'gaussian' or 'linear'");
  RCNN_CHECK_OPTION(sigma > 0, "sigma is ", sigma, ", expected a positive number");
  check_at_least("iou_threshold", iou_threshold, 0);
  check_at_least("score_threshold", score_threshold, 0);  // decay would raise a negative score
  const ScalarType result_type = computing_type(boxes.scalar_type(), scores.scalar_type());
  const ScalarType type = geometry_type(boxes.scalar_type(), result_type);
  Workspace workspace(boxes);
  const int64_t count = scores.numel();
  if (count == 0)
    return {workspace.empty({0}, ScalarType::Long), workspace.empty({0}, result_type)};
  in.make_dense(workspace, type, type);
  const Tensor kept = workspace.empty({count}, ScalarType::Long);
  const Tensor kept_scores = workspace.empty({count}, type);
  rcnn::soft_nms(
      {kernel_dtype(type), count, input_data(in.boxes), input_data(in.scores),
       input_data<int64_t>(in.idxs), method == "gaussian", iou_threshold, sigma, score_threshold,
       output_data<int64_t>(kept), output_data(kept_scores), workspace.length_slot()},
      workspace);
  const int64_t length = workspace.wait_for_length();
  return {trimmed(workspace, kept, length),
          workspace.typed(trimmed(workspace, kept_scores, length), result_type)};
}

RCNN_REGISTER(soft_nms);

}  // namespace
}  // namespace rcnn::ops
