#include "kernels/generate_proposals.h"

#include "ops/detections.h"
#include "ops/registry.h"

namespace rcnn::ops {
namespace {

void check_levels(const std::vector<Tensor>& objectness, const std::vector<Tensor>& deltas,
                  const std::vector<Tensor>& cell_anchors, const std::vector<int64_t>& strides,
                  const Tensor& image_sizes) {
  const size_t levels = objectness.size();
  check_level_count("objectness", levels);
  RCNN_CHECK(
      deltas.size() == levels && cell_anchors.size() == levels && strides.size() == 2 * levels,
      "deltas, cell_anchors and strides have ", deltas.size(), ", ", cell_anchors.size(), " and ",
      strides.size() / 2, " levels, expected ", levels, " like objectness");
  const Arguments arguments("objectness", objectness[0]);
  arguments.check("objectness", objectness[0], Numbers::kFloating, {kAny, kAny, kAny, kAny});
  const int64_t batch = objectness[0].size(0);
  check_image_sizes(arguments, image_sizes, batch);
  for (size_t level = 0; level < levels; ++level) {
    arguments.check("objectness", objectness[level], Numbers::kFloating, {batch, kAny, kAny, kAny});
    const Sizes s = objectness[level].sizes();
    arguments.check("deltas", deltas[level], Numbers::kFloating, {batch, 4 * s[1], s[2], s[3]});
    arguments.check("cell_anchors", cell_anchors[level], Numbers::kReal, {s[1], 4});
    check_same_dtype("objectness", objectness[level], objectness[0]);
    check_same_dtype("deltas", deltas[level], deltas[0]);
    RCNN_CHECK(1.0 * s[1] * s[2] * s[3] <= kMaxCandidates, "objectness has shape ", s,
               ", expected at most ", kMaxCandidates, " anchors in a level of an image");
  }
}

std::tuple<Tensor, Tensor, Tensor> generate_proposals(
    std::vector<Tensor> objectness, std::vector<Tensor> deltas, std::vector<Tensor> cell_anchors,
    std::vector<int64_t> strides, Tensor image_sizes, int64_t pre_nms_top_n, int64_t post_nms_top_n,
    double nms_threshold, double score_threshold, double min_size, std::vector<double> weights,
    double max_log_scale) {
  check_levels(objectness, deltas, cell_anchors, strides, image_sizes);
  check_at_least("pre_nms_top_n", pre_nms_top_n, 0);
  check_at_least("post_nms_top_n", post_nms_top_n, 0);
  check_not_nan("score_threshold", score_threshold);
  StageOptions options = {box_coding(weights, max_log_scale),
                          min_size,
                          nms_threshold,
                          post_nms_top_n,
                          true,
                          Reported::kSources};
  const ScalarType type = computing_type(objectness[0].scalar_type(), deltas[0].scalar_type());
  Workspace workspace(objectness[0]);

  ProposalParams p{};
  p.objectness_dtype = kernel_dtype(objectness[0].scalar_type());
  p.deltas_dtype = kernel_dtype(deltas[0].scalar_type());
  p.level_count = int(objectness.size());
  p.least_logit = logit_of(score_threshold);
  int64_t count = 0;
  for (int i = 0; i < p.level_count; ++i) {
    cell_anchors[i] = workspace.dense(cell_anchors[i], type);
    ProposalLevel& level = p.levels[i];
    level = {feature_map(objectness[i]),
             feature_map(deltas[i]),
             input_data(cell_anchors[i]),
             uint32_t(objectness[i].size(1)),
             double(strides[2 * i]),
             double(strides[2 * i + 1]),
             count,
             0};
    level.slots = smaller(pre_nms_top_n, level.anchors());
    count += level.slots;
    options.ranked_groups.starts[i + 1] = count;
  }
  options.ranked_groups.count = p.level_count;
  RCNN_CHECK(count <= kMaxCandidates, "pre_nms_top_n gives ", count,
             " candidates, expected at most ", kMaxCandidates);
  const auto [boxes, scores, anchors, counts] =
      run_stage(workspace, image_sizes, count, type, options, [&](const CandidateList& list) {
        p.list = list;
        select_proposals(p, workspace);
      });
  return {boxes, scores, counts};
}

RCNN_REGISTER(generate_proposals);

}  // namespace
}  // namespace rcnn::ops
