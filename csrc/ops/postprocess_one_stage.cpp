#include "kernels/postprocess_one_stage.h"

#include <algorithm>

#include "ops/detections.h"
#include "ops/registry.h"

namespace rcnn::ops {
namespace {

// `centerness` may be empty.
struct Head {
  std::vector<Tensor> scores, centerness, deltas, anchors;

  void check(const Tensor& image_sizes) const {
    const size_t levels = scores.size();
    check_level_count("logits", levels);
    RCNN_CHECK(deltas.size() == levels && anchors.size() == levels, "deltas and anchors have ",
               deltas.size(), " and ", anchors.size(), " levels, expected ", levels,
               " like logits");
    RCNN_CHECK(centerness.empty() || centerness.size() == levels, "centerness has ",
               centerness.size(), " levels, expected ", levels, " like logits");
    const Arguments arguments("logits", scores[0]);
    arguments.check("logits", scores[0], Numbers::kFloating, {kAny, kAny, kAny});
    const int64_t batch = scores[0].size(0), classes = scores[0].size(2);
    check_image_sizes(arguments, image_sizes, batch);
    for (size_t level = 0; level < levels; ++level) {
      arguments.check("logits", scores[level], Numbers::kFloating, {batch, kAny, classes});
      const int64_t count = scores[level].size(1);
      arguments.check("deltas", deltas[level], Numbers::kFloating, {batch, count, 4});
      arguments.check("anchors", anchors[level], Numbers::kReal, {count, 4});
      if (!centerness.empty())
        arguments.check("centerness", centerness[level], Numbers::kFloating, {batch, count, 1});
      check_same_dtype("logits", scores[level], scores[0]);
      check_same_dtype("deltas", deltas[level], deltas[0]);
      RCNN_CHECK(1.0 * count * classes <= kMaxCandidates, "logits has shape ",
                 scores[level].sizes(), ", expected at most ", kMaxCandidates,
                 " in a level of an image");
    }
  }
};

// Levels are often cut from one tensor for all anchors, and those are not copied.
AnchorRows anchor_rows(Workspace& workspace, Tensor& tensor, ScalarType type) {
  const Sizes sizes = tensor.sizes(), strides = tensor.strides();
  const bool has_dense_images = strides[1] == sizes[2] && (strides[2] == 1 || sizes[2] == 1);
  tensor = has_dense_images ? workspace.typed(tensor, type) : workspace.dense(tensor, type);
  return {input_data(tensor), tensor.stride(0)};
}

// The score's threshold, in terms of what is ranked.
double least_merit(Scoring scoring, double threshold) {
  if (scoring == Scoring::kLogits) return logit_of(threshold);
  return scoring == Scoring::kLogitsWithCenterness ? threshold * std::abs(threshold) : threshold;
}

Detections postprocess_one_stage(std::vector<Tensor> scores, std::vector<Tensor> centerness,
                                 std::vector<Tensor> deltas, std::vector<Tensor> anchors,
                                 Tensor image_sizes, bool scores_are_softmax,
                                 bool deltas_are_distances, double score_threshold,
                                 double nms_threshold, int64_t max_detections,
                                 int64_t pre_nms_top_n, std::vector<double> weights,
                                 double max_log_scale) {
  Head head = {std::move(scores), std::move(centerness), std::move(deltas), std::move(anchors)};
  head.check(image_sizes);
  const bool has_centerness = !head.centerness.empty();
  RCNN_CHECK_OPTION(!(scores_are_softmax && has_centerness),
                    "centerness is given, expected None with the softmax");
  check_not_nan("score_threshold", score_threshold);
  check_at_least("max_detections", max_detections, 0);
  check_at_least("pre_nms_top_n", pre_nms_top_n, 0);

  OneStageParams p{};
  p.scoring = scores_are_softmax ? Scoring::kProbabilities
              : has_centerness   ? Scoring::kLogitsWithCenterness
                                 : Scoring::kLogits;
  const StageOptions options = {
      box_coding(weights, max_log_scale), -INFINITY,        nms_threshold, max_detections,
      p.scoring == Scoring::kLogits,      Reported::kGroups};
  const ScalarType deltas_type = head.deltas[0].scalar_type();
  ScalarType scores_type = head.scores[0].scalar_type();
  const ScalarType type = computing_type(scores_type, deltas_type);
  const auto is_another_type = [&](const Tensor& one) { return one.scalar_type() != scores_type; };
  if (scores_are_softmax || type == ScalarType::Double ||
      std::any_of(head.centerness.begin(), head.centerness.end(), is_another_type)) {
    scores_type = type;
  }
  const int64_t batch = image_sizes.size(0), classes = head.scores[0].size(2);
  p.scores_dtype = kernel_dtype(scores_type);
  p.deltas_dtype = kernel_dtype(deltas_type);
  p.deltas_are_distances = deltas_are_distances;
  p.classes = uint32_t(classes);
  p.level_count = int(head.scores.size());
  p.contests_per_image = scores_are_softmax ? larger<int64_t>(classes - 1, 0) : 1;
  p.least_merit = least_merit(p.scoring, score_threshold);

  Workspace workspace(head.scores[0]);
  for (int i = 0; i < p.level_count; ++i) {
    OneStageLevel& level = p.levels[i];
    level.scores = anchor_rows(workspace, head.scores[i], scores_type);
    if (has_centerness) level.centerness = anchor_rows(workspace, head.centerness[i], scores_type);
    level.deltas = anchor_rows(workspace, head.deltas[i], deltas_type);
    head.anchors[i] = workspace.dense(head.anchors[i], type);
    level.anchors = input_data(head.anchors[i]);
    level.anchor_count = head.anchors[i].size(0);
    level.first_slot = p.slots_per_contest;
    level.slots = smaller(pre_nms_top_n, p.entries(i));
    p.slots_per_contest += level.slots;
  }
  const int64_t count = p.contests_per_image * p.slots_per_contest;
  RCNN_CHECK(1.0 * batch * count <= kMaxCandidates, "pre_nms_top_n gives ", count,
             " candidates in each of ", batch, " images, expected at most ", kMaxCandidates,
             " in all");
  return run_stage(workspace, image_sizes, count, type, options, [&](const CandidateList& list) {
    p.list = list;
    select_one_stage(p, workspace);
  });
}

RCNN_REGISTER(postprocess_one_stage);

}  // namespace
}  // namespace rcnn::ops
