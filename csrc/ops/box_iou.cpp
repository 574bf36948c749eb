#include "kernels/box_iou.h"

#include "ops/reduction.h"
#include "ops/registry.h"

namespace rcnn::ops {
namespace {

OverlapOptions overlap_options(const std::string& kind, double eps, bool as_loss) {
  check_at_least("eps", eps, 0);
  if (kind == "iou") return {IouKind::kPlain, eps, as_loss};
  if (kind == "giou") return {IouKind::kGeneralized, eps, as_loss};
  if (kind == "diou") return {IouKind::kDistance, eps, as_loss};
  RCNN_CHECK_OPTION(kind == "ciou", "kind is '", kind,
                    "', expected 'iou', 'giou', 'diou' or 'ciou'");
  return {IouKind::kComplete, eps, as_loss};
}

// Returns the shape of the matrix.
std::vector<int64_t> check_all_pairs(const Tensor& boxes1, const Tensor& boxes2) {
  const Arguments arguments("boxes1", boxes1);
  arguments.check_boxes("boxes1", boxes1, 2);
  arguments.check_boxes("boxes2", boxes2, 2);
  const Sizes first = boxes1.sizes(), second = boxes2.sizes();
  const Sizes batch = first.slice(0, first.size() - 2);
  RCNN_CHECK(batch.equals(second.slice(0, second.size() - 2)), "boxes2 has shape ", second,
             ", expected the leading dimensions of boxes1, ", batch);
  std::vector<int64_t> shape = to_vector(first);
  shape.back() = second[second.size() - 2];
  return shape;
}

Sizes check_pairs(const Tensor& boxes1, const Tensor& boxes2) {
  const Arguments arguments("boxes1", boxes1);
  arguments.check_boxes("boxes1", boxes1, 1);
  arguments.check("boxes2", boxes2, Numbers::kReal, boxes1.sizes());
  return boxes1.sizes().slice(0, boxes1.dim() - 1);
}

Tensor box_iou(Tensor boxes1, Tensor boxes2, StringHandle kind, double eps) {
  const OverlapOptions options = overlap_options(take_string(kind), eps, false);
  const std::vector<int64_t> shape = check_all_pairs(boxes1, boxes2);
  const ScalarType type = computing_type(boxes1.scalar_type(), boxes2.scalar_type());
  Workspace workspace(boxes1);
  Tensor overlaps = workspace.empty(shape, type);
  if (overlaps.numel() == 0) return overlaps;
  boxes1 = workspace.dense(boxes1, type);
  boxes2 = workspace.dense(boxes2, type);
  const int64_t rows = shape[shape.size() - 2], columns = shape.back();
  rcnn::box_iou({kernel_dtype(type), options, overlaps.numel() / (rows * columns), rows, columns,
                 input_data(boxes1), input_data(boxes2), output_data(overlaps)},
                workspace);
  return overlaps;
}

// The gradient of boxes1, or of boxes2 if `second`.
Tensor box_iou_backward(Tensor grad, Tensor boxes1, Tensor boxes2, StringHandle kind, double eps,
                        bool second) {
  const OverlapOptions options = overlap_options(take_string(kind), eps, false);
  const std::vector<int64_t> shape = check_all_pairs(boxes1, boxes2);
  Arguments("boxes1", boxes1).check("grad", grad, Numbers::kFloating, shape);
  const ScalarType type = computing_type(boxes1.scalar_type(), boxes2.scalar_type());
  Workspace workspace(boxes1);
  const Tensor own = workspace.dense(second ? boxes2 : boxes1, type);
  const Tensor other = workspace.dense(second ? boxes1 : boxes2, type);
  if (grad.numel() == 0) return workspace.zeros(own.sizes(), type);

  // Reshaping keeps an expanded or transposed gradient as the view that it is.
  const int64_t rows = shape[shape.size() - 2], columns = shape.back();
  const int64_t batch = grad.numel() / (rows * columns);
  grad = torch::stable::reshape(workspace.typed(grad, type), {batch, rows, columns});
  const int own_axis = second ? 2 : 1, other_axis = 3 - own_axis;
  Tensor gradient = workspace.empty(own.sizes(), type);
  box_iou_gradient({kernel_dtype(type), options, batch, grad.size(own_axis), grad.size(other_axis),
                    input_data(own), input_data(other), input_data(grad), grad.stride(0),
                    grad.stride(own_axis), grad.stride(other_axis), output_data(gradient)},
                   workspace);
  return gradient;
}

Tensor run_pairs(Tensor boxes1, Tensor boxes2, std::optional<Tensor> grad, StringHandle kind_handle,
                 double eps, bool as_loss, StringHandle reduction_handle) {
  const std::string kind = take_string(kind_handle), reduction_name = take_string(reduction_handle);
  const OverlapOptions options = overlap_options(kind, eps, as_loss);
  const Sizes pairs = check_pairs(boxes1, boxes2);
  const int64_t count = boxes1.numel() / 4;
  const Reduction reduction = parse_reduction(reduction_name, count);
  const Sizes shape = reduction.sums ? Sizes() : pairs;
  if (grad) Arguments("boxes1", boxes1).check("grad", *grad, Numbers::kFloating, shape);
  const ScalarType type = computing_type(boxes1.scalar_type(), boxes2.scalar_type());
  Workspace workspace(boxes1);
  if (count == 0) return workspace.zeros(grad ? boxes1.sizes() : shape, type);
  Tensor result = workspace.empty(grad ? boxes1.sizes() : shape, type);
  boxes1 = workspace.dense(boxes1, type);
  boxes2 = workspace.dense(boxes2, type);
  if (grad) grad = workspace.dense(*grad, type);
  rcnn::paired_box_iou({kernel_dtype(type), options, count, input_data(boxes1), input_data(boxes2),
                        reduction, input_data(grad), output_data(result)},
                       workspace);
  return result;
}

Tensor paired_box_iou(Tensor boxes1, Tensor boxes2, StringHandle kind, double eps, bool as_loss,
                      StringHandle reduction) {
  return run_pairs(boxes1, boxes2, std::nullopt, kind, eps, as_loss, reduction);
}

// The gradient of boxes1.
Tensor paired_box_iou_backward(Tensor grad, Tensor boxes1, Tensor boxes2, StringHandle kind,
                               double eps, bool as_loss, StringHandle reduction) {
  return run_pairs(boxes1, boxes2, grad, kind, eps, as_loss, reduction);
}

RCNN_REGISTER(box_iou);
RCNN_REGISTER(box_iou_backward);
RCNN_REGISTER(paired_box_iou);
RCNN_REGISTER(paired_box_iou_backward);

}  // namespace
}  // namespace rcnn::ops
