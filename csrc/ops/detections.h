// The part that the fused stages share: their candidate list, NMS, and padded outputs.
#pragma once

#include "kernels/detections.h"
#include "kernels/nms.h"
#include "ops/box_coding.h"

namespace rcnn::ops {

struct StageOptions {
  BoxCoding coding;
  double min_size, nms_threshold;
  int64_t max_output;
  bool scores_are_logits;
  Reported reported;
  RankedGroups ranked_groups = {};
};

// They may stay on the host, wherever the other tensors are.
inline void check_image_sizes(const Arguments& others, const Tensor& image_sizes, int64_t batch) {
  const Arguments alone("image_sizes", image_sizes);
  const bool on_host = image_sizes.defined() && image_sizes.is_cpu();
  (on_host ? alone : others).check("image_sizes", image_sizes, Numbers::kReal, {batch, 2});
}

inline Tensor dense_on_host(const Tensor& tensor, ScalarType type) {
  if (tensor.scalar_type() == type && tensor.is_contiguous()) return tensor;
  Tensor copy = torch::stable::new_empty(tensor, tensor.sizes(), type);
  return torch::stable::copy_(copy, tensor);
}

// Boxes, scores, their sources or groups, and counts.
using Detections = std::tuple<Tensor, Tensor, Tensor, Tensor>;

// `fill(list)` writes the `count` candidates of each image.
template <class Fill>
Detections run_stage(Workspace& workspace, const Tensor& image_sizes, int64_t count,
                     ScalarType type, const StageOptions& options, Fill fill) {
  check_not_nan("min_size", options.min_size);
  check_not_nan("nms_threshold", options.nms_threshold);
  const int64_t batch = image_sizes.size(0), most = options.max_output, total = batch * count;
  const Tensor kept = workspace.empty({batch, most}, ScalarType::Long);
  if (total == 0 || most == 0) {
    return {workspace.zeros({batch, most, 4}, type), workspace.zeros({batch, most}, type),
            torch::stable::fill_(kept, options.reported == Reported::kGroups ? 0 : -1),
            workspace.zeros({batch}, ScalarType::Long)};
  }

  const Tensor sizes =
      image_sizes.is_cpu() ? dense_on_host(image_sizes, type) : workspace.dense(image_sizes, type);
  const int64_t number = sizes.element_size();
  const void* device_sizes = input_data(sizes);
  if (sizes.is_cpu()) {
    void* copy = workspace.scratch<char>(number * sizes.numel());
    send_words(copy, input_data(sizes), number * sizes.numel() / 4, workspace);
    device_sizes = copy;
  }
  const CandidateList list = {kernel_dtype(type),
                              batch,
                              count,
                              workspace.scratch<char>(4 * number * total),
                              workspace.scratch<char>(number * total),
                              workspace.scratch<int64_t>(total),
                              workspace.scratch<uint32_t>(total),
                              workspace.scratch<uint8_t>(total),
                              options.coding,
                              device_sizes,
                              options.min_size};
  fill(list);

  const Tensor counts = workspace.empty({batch}, ScalarType::Long);
  nms({list.dtype, list.dtype, batch, count, most, list.boxes, list.scores, list.groups,
       list.eligible, options.nms_threshold, false, 0, output_data<int64_t>(kept),
       output_data<int64_t>(counts), options.ranked_groups},
      workspace);
  const Tensor boxes = workspace.empty({batch, most, 4}, type);
  const Tensor scores = workspace.empty({batch, most}, type);
  gather_detections({list, most, output_data<int64_t>(kept), options.reported,
                     options.scores_are_logits, output_data(boxes), output_data(scores)},
                    workspace);
  return {boxes, scores, kept, counts};
}

}  // namespace rcnn::ops
