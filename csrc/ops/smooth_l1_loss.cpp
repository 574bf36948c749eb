#include "kernels/smooth_l1_loss.h"

#include "ops/loss.h"
#include "ops/registry.h"

namespace rcnn::ops {
namespace {

// Sets the weight's run and count. A weight that is broadcast along a middle dimension has no such
// description, and is spelled out.
Tensor fit_weight(Workspace& workspace, const Tensor& weight, Sizes shape, ScalarType type,
                  SmoothL1Params& p) {
  const Sizes sizes = weight.sizes();
  bool broadcasts = sizes.size() <= shape.size(), has_gap = false;
  int64_t span = 1;
  p.weight_run = p.weight_count = 1;
  for (size_t back = 1; broadcasts && back <= sizes.size(); ++back) {
    const int64_t own = sizes[sizes.size() - back], full = shape[shape.size() - back];
    broadcasts = own == full || own == 1;
    if (own != 1) has_gap |= span != p.weight_run * p.weight_count;
    if (own == 1 && p.weight_count == 1) p.weight_run *= full;
    p.weight_count *= own;
    span *= full;
  }
  RCNN_CHECK(broadcasts, "weight has shape ", sizes, ", expected one that broadcasts to ", shape);
  if (!has_gap) return workspace.dense(weight, type);
  p.weight_run = 1;
  p.weight_count = p.count;
  Tensor full = workspace.empty(shape, type);
  return torch::stable::copy_(full, weight);
}

// Gives the loss unless `grad` is given, and the gradient of `input` if `with_gradient`.
LossOutputs run(std::optional<Tensor> grad, Tensor& input, Tensor& target,
                std::optional<Tensor>& weight, double beta, const std::string& reduction_name,
                bool with_gradient) {
  check_at_least("beta", beta, 0);
  const Arguments arguments("input", input);
  arguments.check("input", input, Numbers::kFloating);
  const Reduction reduction = parse_reduction(reduction_name, input.numel());
  const Sizes shape = input.sizes(), loss_shape = reduction.sums ? Sizes() : shape;
  arguments.check("target", target, Numbers::kReal, shape);
  if (weight) arguments.check("weight", *weight, Numbers::kRealOrBool);
  if (grad) arguments.check("grad", *grad, Numbers::kFloating, loss_shape);

  ScalarType type = promote(input.scalar_type(), target.scalar_type());
  if (weight) type = promote(type, weight->scalar_type());
  if (grad) type = promote(type, grad->scalar_type());
  Workspace workspace(input);
  SmoothL1Params p{};
  p.count = input.numel();
  if (weight) weight = fit_weight(workspace, *weight, shape, type, p);
  p.reduction = reduction;
  const LossOutputs out(workspace, shape, type, !grad, with_gradient, p);
  if (p.count == 0) return out;

  input = workspace.dense(input, type);
  target = workspace.dense(target, type);
  if (grad) grad = workspace.dense(*grad, type);
  p.input = input_data(input);
  p.target = input_data(target);
  p.weight = input_data(weight);
  p.beta = beta;
  p.upstream = input_data(grad);
  rcnn::smooth_l1_loss(p, workspace);
  return out;
}

Tensor smooth_l1_loss(Tensor input, Tensor target, std::optional<Tensor> weight, double beta,
                      StringHandle reduction) {
  return *run(std::nullopt, input, target, weight, beta, take_string(reduction), false).loss;
}

std::tuple<Tensor, Tensor> smooth_l1_loss_and_gradient(Tensor input, Tensor target,
                                                       std::optional<Tensor> weight, double beta,
                                                       StringHandle reduction) {
  const LossOutputs out =
      run(std::nullopt, input, target, weight, beta, take_string(reduction), true);
  return {*out.loss, *out.gradient};
}

Tensor smooth_l1_loss_backward(Tensor grad, Tensor input, Tensor target,
                               std::optional<Tensor> weight, double beta, StringHandle reduction) {
  return *run(grad, input, target, weight, beta, take_string(reduction), true).gradient;
}

RCNN_REGISTER(smooth_l1_loss_and_gradient);
RCNN_REGISTER(smooth_l1_loss);
RCNN_REGISTER(smooth_l1_loss_backward);

}  // namespace
}  // namespace rcnn::ops
