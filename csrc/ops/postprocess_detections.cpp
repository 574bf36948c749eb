#include "kernels/postprocess_detections.h"

#include "ops/detections.h"
#include "ops/registry.h"

namespace rcnn::ops {
namespace {

template <Reported What>
Detections postprocess(Tensor scores, Tensor deltas, Tensor proposals, Tensor image_sizes,
                       double score_threshold, double nms_threshold, int64_t max_detections,
                       double min_size, std::vector<double> weights, double max_log_scale) {
  const Arguments arguments("scores", scores);
  arguments.check("scores", scores, Numbers::kFloating, {kAny, kAny, kAny});
  const int64_t batch = scores.size(0), rois = scores.size(1), classes = scores.size(2);
  arguments.check("deltas", deltas, Numbers::kFloating, {batch, rois, kAny});
  const bool per_class = deltas.size(2) != 4;
  if (per_class) arguments.check("deltas", deltas, Numbers::kFloating, {batch, rois, 4 * classes});
  arguments.check("proposals", proposals, Numbers::kReal, {batch, rois, 4});
  check_image_sizes(arguments, image_sizes, batch);
  check_not_nan("score_threshold", score_threshold);
  check_at_least("max_detections", max_detections, 0);
  const StageOptions options = {
      box_coding(weights, max_log_scale), min_size, nms_threshold, max_detections, false, What};
  const ScalarType type = computing_type(computing_type(scores.scalar_type(), deltas.scalar_type()),
                                         proposals.scalar_type());
  RCNN_CHECK(1.0 * rois * classes <= kMaxCandidates, "scores has shape ", scores.sizes(),
             ", expected at most ", kMaxCandidates, " in an image");
  Workspace workspace(scores);
  scores = workspace.dense(scores, type);
  deltas = workspace.dense(deltas, deltas.scalar_type());
  proposals = workspace.dense(proposals, type);
  DetectionParams p = {rois,
                       classes,
                       input_data(scores),
                       input_data(deltas),
                       kernel_dtype(deltas.scalar_type()),
                       per_class,
                       input_data(proposals),
                       score_threshold,
                       {}};
  p.list.dtype = kernel_dtype(type);
  p.list.batch = batch;
  return run_stage(workspace, image_sizes, detection_slots(p), type, options,
                   [&](const CandidateList& list) {
                     p.list = list;
                     select_detections(p, workspace);
                   });
}

constexpr auto& postprocess_detections = postprocess<Reported::kSources>;
constexpr auto& postprocess_detections_to_labels = postprocess<Reported::kGroups>;

RCNN_REGISTER(postprocess_detections);
RCNN_REGISTER(postprocess_detections_to_labels);

}  // namespace
}  // namespace rcnn::ops
