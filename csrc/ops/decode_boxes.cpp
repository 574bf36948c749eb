#include "kernels/decode_boxes.h"

#include "ops/box_coding.h"
#include "ops/registry.h"

namespace rcnn::ops {
namespace {

ScalarType check_arguments(const Tensor& deltas, const Tensor& boxes) {
  const Arguments arguments("deltas", deltas);
  arguments.check("deltas", deltas, Numbers::kFloating);
  arguments.check_boxes("boxes", boxes, 1);
  const Sizes own = deltas.sizes(), leading = boxes.sizes().slice(0, boxes.dim() - 1);
  const size_t extra = own.size() - leading.size();
  RCNN_CHECK(own.size() > leading.size() && own.slice(0, leading.size()).equals(leading) &&
                 (extra == 1 ? own.back() % 4 == 0 : extra == 2 && own.back() == 4),
             "deltas has shape ", own, ", expected ", leading,
             " like boxes, followed by 4, 4 * classes, or classes and 4");
  return computing_type(deltas.scalar_type(), boxes.scalar_type());
}

// Replaces the tensors with dense ones.
DecodeParams describe_call(Workspace& workspace, Tensor& deltas, Tensor& boxes, ScalarType type,
                           BoxCoding coding) {
  deltas = workspace.dense(deltas, type);
  boxes = workspace.dense(boxes, type);
  return {kernel_dtype(type),
          coding,
          boxes.numel() / 4,
          deltas.numel() / boxes.numel(),
          input_data(deltas),
          input_data(boxes),
          nullptr,
          nullptr,
          nullptr};
}

Tensor decode_boxes(Tensor deltas, Tensor boxes, std::vector<double> weights,
                    double max_log_scale) {
  const BoxCoding coding = box_coding(weights, max_log_scale);
  const ScalarType type = check_arguments(deltas, boxes);
  Workspace workspace(deltas);
  const Tensor decoded = workspace.empty(deltas.sizes(), type);
  if (decoded.numel() == 0) return decoded;
  DecodeParams p = describe_call(workspace, deltas, boxes, type, coding);
  p.decoded = output_data(decoded);
  rcnn::decode_boxes(p, workspace);
  return decoded;
}

std::tuple<Tensor, Tensor> decode_boxes_backward(Tensor grad, Tensor deltas, Tensor boxes,
                                                 std::vector<double> weights,
                                                 double max_log_scale) {
  const BoxCoding coding = box_coding(weights, max_log_scale);
  const ScalarType type = check_arguments(deltas, boxes);
  Arguments("deltas", deltas).check("grad", grad, Numbers::kFloating, deltas.sizes());
  Workspace workspace(deltas);
  const Tensor by_deltas = workspace.empty(deltas.sizes(), type);
  if (by_deltas.numel() == 0) return {by_deltas, workspace.zeros(boxes.sizes(), type)};
  const Tensor by_boxes = workspace.empty(boxes.sizes(), type);
  grad = workspace.dense(grad, type);
  DecodeParams p = describe_call(workspace, deltas, boxes, type, coding);
  p.decoded = const_cast<void*>(input_data(grad));
  p.by_deltas = output_data(by_deltas);
  p.by_boxes = output_data(by_boxes);
  rcnn::decode_boxes_backward(p, workspace);
  return {by_deltas, by_boxes};
}

RCNN_REGISTER(decode_boxes);
RCNN_REGISTER(decode_boxes_backward);

}  // namespace
}  // namespace rcnn::ops
