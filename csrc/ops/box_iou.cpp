#include "kernels/box_iou.h"

#include "ops/box_type.h"
#include "ops/loss.h"
#include "ops/registry.h"

namespace rcnn::ops {
namespace {

IouKind parse_kind(const std::string& kind, bool rotated) {
  if (kind == "iou") return IouKind::kPlain;
  if (kind == "iof") return IouKind::kForeground;
  RCNN_CHECK_OPTION(!rotated, "kind is '", kind, "', expected 'iou' or 'iof' for rotated boxes");
  if (kind == "giou") return IouKind::kGeneralized;
  if (kind == "diou") return IouKind::kDistance;
  RCNN_CHECK_OPTION(kind == "ciou", "kind is '", kind,
                    "', expected 'iou', 'iof', 'giou', 'diou' or 'ciou'");
  return IouKind::kComplete;
}

OverlapOptions overlap_options(const std::string& kind, double eps, bool as_loss, bool rotated,
                               bool swapped) {
  check_at_least("eps", eps, 0);
  RCNN_CHECK_OPTION(!(as_loss && rotated), "as_loss is true, expected false for rotated boxes");
  return {parse_kind(kind, rotated), eps, as_loss, rotated, swapped};
}

void check_boxes(const Arguments& arguments, const char* name, const Tensor& boxes,
                 int least_dimensions, bool rotated) {
  if (!rotated) return arguments.check_boxes(name, boxes, least_dimensions);
  arguments.check(name, boxes, Numbers::kReal);
  std::vector<int64_t> shape(larger<int64_t>(boxes.dim(), least_dimensions), kAny);
  shape.back() = numbers_in_a_box(rotated);
  arguments.check(name, boxes, Numbers::kReal, shape);
}

// Returns the shape of the matrix.
std::vector<int64_t> check_all_pairs(const Tensor& boxes1, const Tensor& boxes2, bool rotated) {
  const Arguments arguments("boxes1", boxes1);
  check_boxes(arguments, "boxes1", boxes1, 2, rotated);
  check_boxes(arguments, "boxes2", boxes2, 2, rotated);
  const Sizes first = boxes1.sizes(), second = boxes2.sizes();
  const Sizes batch = first.slice(0, first.size() - 2);
  RCNN_CHECK(batch.equals(second.slice(0, second.size() - 2)), "boxes2 has shape ", second,
             ", expected the leading dimensions of boxes1, ", batch);
  std::vector<int64_t> shape = to_vector(first);
  shape.back() = second[second.size() - 2];
  return shape;
}

Sizes check_pairs(const Tensor& boxes1, const Tensor& boxes2, bool rotated) {
  const Arguments arguments("boxes1", boxes1);
  check_boxes(arguments, "boxes1", boxes1, 1, rotated);
  arguments.check("boxes2", boxes2, Numbers::kReal, boxes1.sizes());
  return boxes1.sizes().slice(0, boxes1.dim() - 1);
}

struct Types {
  ScalarType work, result;

  Types(const Tensor& boxes1, const Tensor& boxes2)
      : work(geometry_type(boxes1.scalar_type(), boxes2.scalar_type())),
        result(computing_type(boxes1.scalar_type(), boxes2.scalar_type())) {}

  Tensor finish(Workspace& workspace, Tensor tensor) const {
    return work == result ? tensor : workspace.dense(tensor, result);
  }
};

template <bool Rotated>
Tensor all_pairs(Tensor boxes1, Tensor boxes2, StringHandle kind, double eps) {
  const OverlapOptions options = overlap_options(take_string(kind), eps, false, Rotated, false);
  const std::vector<int64_t> shape = check_all_pairs(boxes1, boxes2, Rotated);
  const Types types(boxes1, boxes2);
  Workspace workspace(boxes1);
  const Tensor overlaps = workspace.empty(shape, types.work);
  if (overlaps.numel() == 0) return types.finish(workspace, overlaps);
  boxes1 = workspace.dense(boxes1, types.work);
  boxes2 = workspace.dense(boxes2, types.work);
  const int64_t rows = shape[shape.size() - 2], columns = shape.back();
  rcnn::box_iou({kernel_dtype(types.work), options, overlaps.numel() / (rows * columns), rows,
                 columns, input_data(boxes1), input_data(boxes2), output_data(overlaps)},
                workspace);
  return types.finish(workspace, overlaps);
}

// The gradient of boxes1, or of boxes2 if `second`.
template <bool Rotated>
Tensor all_pairs_backward(Tensor grad, Tensor boxes1, Tensor boxes2, StringHandle kind, double eps,
                          bool second) {
  const OverlapOptions options = overlap_options(take_string(kind), eps, false, Rotated, second);
  const std::vector<int64_t> shape = check_all_pairs(boxes1, boxes2, Rotated);
  Arguments("boxes1", boxes1).check("grad", grad, Numbers::kFloating, shape);
  const Types types(boxes1, boxes2);
  Workspace workspace(boxes1);
  const Tensor own = workspace.dense(second ? boxes2 : boxes1, types.work);
  const Tensor other = workspace.dense(second ? boxes1 : boxes2, types.work);
  if (grad.numel() == 0) return workspace.zeros(own.sizes(), types.result);

  // Reshaping keeps an expanded or transposed gradient as the view that it is.
  const int64_t rows = shape[shape.size() - 2], columns = shape.back();
  const int64_t batch = grad.numel() / (rows * columns);
  grad = torch::stable::reshape(workspace.typed(grad, types.work), {batch, rows, columns});
  const int own_axis = second ? 2 : 1, other_axis = 3 - own_axis;
  const Tensor gradient = workspace.empty(own.sizes(), types.work);
  box_iou_gradient(
      {kernel_dtype(types.work), options, batch, grad.size(own_axis), grad.size(other_axis),
       input_data(own), input_data(other), input_data(grad), grad.stride(0), grad.stride(own_axis),
       grad.stride(other_axis), output_data(gradient)},
      workspace);
  return types.finish(workspace, gradient);
}

Tensor run_pairs(Tensor boxes1, Tensor boxes2, std::optional<Tensor> grad, const std::string& kind,
                 double eps, bool as_loss, StringHandle reduction_handle, bool rotated,
                 bool swapped) {
  const std::string reduction_name = take_string(reduction_handle);
  const OverlapOptions options = overlap_options(kind, eps, as_loss, rotated, swapped);
  const Sizes pairs = check_pairs(boxes1, boxes2, rotated);
  const int64_t count = boxes1.numel() / numbers_in_a_box(rotated);
  const Reduction reduction = parse_reduction(reduction_name, count);
  const Sizes shape = reduction.sums ? Sizes() : pairs;
  if (grad) Arguments("boxes1", boxes1).check("grad", *grad, Numbers::kFloating, shape);
  const Types types(boxes1, boxes2);
  Workspace workspace(boxes1);
  if (count == 0) return workspace.zeros(grad ? boxes1.sizes() : shape, types.result);
  const Tensor result = workspace.empty(grad ? boxes1.sizes() : shape, types.work);
  boxes1 = workspace.dense(boxes1, types.work);
  boxes2 = workspace.dense(boxes2, types.work);
  if (grad) grad = workspace.dense(*grad, types.work);
  rcnn::paired_box_iou({kernel_dtype(types.work), options, count, input_data(boxes1),
                        input_data(boxes2), reduction, input_data(grad), output_data(result)},
                       workspace);
  return types.finish(workspace, result);
}

template <bool Rotated>
Tensor pairs(Tensor boxes1, Tensor boxes2, StringHandle kind, double eps, bool as_loss,
             StringHandle reduction) {
  return run_pairs(boxes1, boxes2, std::nullopt, take_string(kind), eps, as_loss, reduction,
                   Rotated, false);
}

// The gradient of boxes1. Swapping the boxes gives the other's; "iof" then becomes "iof_swapped".
template <bool Rotated>
Tensor pairs_backward(Tensor grad, Tensor boxes1, Tensor boxes2, StringHandle kind_handle,
                      double eps, bool as_loss, StringHandle reduction) {
  const std::string kind = take_string(kind_handle);
  const bool swapped = kind == "iof_swapped";
  return run_pairs(boxes1, boxes2, grad, swapped ? "iof" : kind, eps, as_loss, reduction, Rotated,
                   swapped);
}

constexpr auto& box_iou = all_pairs<false>;
constexpr auto& box_iou_backward = all_pairs_backward<false>;
constexpr auto& paired_box_iou = pairs<false>;
constexpr auto& paired_box_iou_backward = pairs_backward<false>;
constexpr auto& box_iou_rotated = all_pairs<true>;
constexpr auto& box_iou_rotated_backward = all_pairs_backward<true>;
constexpr auto& paired_box_iou_rotated = pairs<true>;
constexpr auto& paired_box_iou_rotated_backward = pairs_backward<true>;

RCNN_REGISTER(box_iou);
RCNN_REGISTER(box_iou_backward);
RCNN_REGISTER(paired_box_iou);
RCNN_REGISTER(paired_box_iou_backward);
RCNN_REGISTER(box_iou_rotated);
RCNN_REGISTER(box_iou_rotated_backward);
RCNN_REGISTER(paired_box_iou_rotated);
RCNN_REGISTER(paired_box_iou_rotated_backward);

}  // namespace
}  // namespace rcnn::ops
