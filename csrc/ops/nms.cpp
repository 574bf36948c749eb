#include "ops/box_type.h"
#include "ops/candidates.h"
#include "ops/registry.h"

namespace rcnn::ops {
namespace {

void suppress(Workspace& workspace, Candidates& in, double iou_threshold, double score_threshold,
              int64_t max_output, int64_t* kept, int64_t* kept_counts, bool rotated) {
  const ScalarType box_type = geometry_type(in.boxes.scalar_type());
  const ScalarType score_type = ranking_type(in.scores.scalar_type());
  in.make_dense(workspace, box_type, score_type);
  const int64_t count = in.scores.sizes().back();
  rcnn::nms({kernel_dtype(box_type),
             kernel_dtype(score_type),
             in.scores.numel() / count,
             count,
             max_output,
             input_data(in.boxes),
             input_data(in.scores),
             input_data<int64_t>(in.idxs),
             nullptr,
             iou_threshold,
             score_threshold > -INFINITY,
             score_threshold,
             kept,
             kept_counts,
             {},
             rotated},
            workspace);
}

template <bool Rotated>
Tensor one_image(Tensor boxes, Tensor scores, double iou_threshold, std::optional<Tensor> idxs,
                 std::optional<int64_t> max_output) {
  const int64_t numbers = numbers_in_a_box(Rotated);
  Candidates candidates = {std::move(boxes), std::move(scores), std::move(idxs)};
  // torchvision takes `torch.tensor([])` for no boxes, and so code passes it.
  const bool is_empty_list = candidates.boxes.defined() && candidates.boxes.sizes().equals({0});
  if (is_empty_list) candidates.boxes = torch::stable::reshape(candidates.boxes, {0, numbers});
  candidates.check({kAny, numbers});
  check_not_nan("iou_threshold", iou_threshold);
  if (max_output) check_at_least("max_output", *max_output, 0);
  Workspace workspace(candidates.boxes);
  const int64_t most = smaller(candidates.scores.numel(), max_output.value_or(kMaxCandidates));
  if (most == 0) return workspace.empty({0}, ScalarType::Long);
  const Tensor kept = workspace.empty({most}, ScalarType::Long);
  suppress(workspace, candidates, iou_threshold, -INFINITY, most, output_data<int64_t>(kept),
           workspace.length_slot(), Rotated);
  return trimmed(workspace, kept, workspace.wait_for_length());
}

template <bool Rotated>
std::tuple<Tensor, Tensor> padded_batch(Tensor boxes, Tensor scores, double iou_threshold,
                                        int64_t max_output, std::optional<Tensor> idxs,
                                        double score_threshold) {
  Candidates candidates = {boxes, scores, idxs};
  candidates.check({kAny, kAny, numbers_in_a_box(Rotated)});
  check_not_nan("iou_threshold", iou_threshold);
  check_not_nan("score_threshold", score_threshold);
  check_at_least("max_output", max_output, 0);
  Workspace workspace(boxes);
  const Tensor kept = workspace.empty({boxes.size(0), max_output}, ScalarType::Long);
  if (scores.numel() == 0 || max_output == 0) {
    return {torch::stable::fill_(kept, -1), workspace.zeros({boxes.size(0)}, ScalarType::Long)};
  }
  const Tensor counts = workspace.empty({boxes.size(0)}, ScalarType::Long);
  suppress(workspace, candidates, iou_threshold, score_threshold, max_output,
           output_data<int64_t>(kept), output_data<int64_t>(counts), Rotated);
  return {kept, counts};
}

constexpr auto& nms = one_image<false>;
constexpr auto& nms_padded = padded_batch<false>;
constexpr auto& nms_rotated = one_image<true>;
constexpr auto& nms_padded_rotated = padded_batch<true>;

RCNN_REGISTER(nms);
RCNN_REGISTER(nms_padded);
RCNN_REGISTER(nms_rotated);
RCNN_REGISTER(nms_padded_rotated);

}  // namespace
}  // namespace rcnn::ops
