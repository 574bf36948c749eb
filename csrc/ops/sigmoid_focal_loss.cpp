#include "kernels/sigmoid_focal_loss.h"

#include "ops/loss.h"
#include "ops/registry.h"

namespace rcnn::ops {
namespace {

FocalOptions focal_options(double alpha, double gamma, bool has_labels, bool by_targets) {
  RCNN_CHECK_OPTION((alpha >= 0 && alpha <= 1) || alpha == -1, "alpha is ", alpha,
                    ", expected a number from 0 to 1, or -1 for no weighting");
  check_at_least("gamma", gamma, 0);
  FocalOptions options;
  options.positive_weight = alpha < 0 ? 1 : alpha;
  options.negative_weight = alpha < 0 ? 1 : 1 - alpha;
  options.gamma = gamma;
  options.minus_one_to_the_gamma = std::pow(-1.0, gamma);
  options.ignored_below = has_labels ? 0.0 : -HUGE_VAL;
  options.slope_by_target = by_targets;
  return options;
}

// Returns whether `targets` holds a class for each row, rather than a value for each entry.
bool check_targets(const Arguments& arguments, const Tensor& targets, Sizes shape) {
  arguments.check("targets", targets, Numbers::kRealOrBool);
  if (targets.sizes().equals(shape)) return false;
  RCNN_CHECK(!shape.empty(), "targets has shape ", targets.sizes(), ", expected [] like inputs");
  const Sizes rows = shape.slice(0, shape.size() - 1);
  RCNN_CHECK(targets.sizes().equals(rows), "targets has shape ", targets.sizes(), ", expected ",
             shape, " like inputs, or ", rows, " for class indices");
  arguments.check("targets, as class indices,", targets, Numbers::kIntegral);
  return true;
}

enum class Gradient { kNone, kOfInputs, kOfTargets };

// Gives the loss unless `grad` is given.
LossOutputs run(std::optional<Tensor> grad, Tensor& inputs, Tensor& targets, double alpha,
                double gamma, const std::string& reduction_name, Gradient gradient) {
  const bool by_targets = gradient == Gradient::kOfTargets;
  const Arguments arguments("inputs", inputs);
  arguments.check("inputs", inputs, Numbers::kFloating);
  const std::vector<int64_t> shape = to_vector(inputs.sizes());
  const bool has_labels = check_targets(arguments, targets, shape);
  RCNN_CHECK_OPTION(!(has_labels && by_targets),
                    "by_targets is True, expected False: class indices have no gradient");
  FocalLossParams p{};
  p.count = inputs.numel();
  p.options = focal_options(alpha, gamma, has_labels, by_targets);
  p.reduction = parse_reduction(reduction_name, p.count);
  const Sizes loss_shape = p.reduction.sums ? Sizes() : Sizes(shape);
  if (grad) arguments.check("grad", *grad, Numbers::kFloating, loss_shape);

  ScalarType type = promote(inputs.scalar_type(), targets.scalar_type());
  if (grad) type = promote(type, grad->scalar_type());
  Workspace workspace(inputs);
  const LossOutputs out(workspace, shape, type, !grad, gradient != Gradient::kNone, p);
  if (p.count == 0) return out;

  inputs = workspace.dense(inputs, type);
  targets = workspace.dense(targets, has_labels ? ScalarType::Long : type);
  if (grad) grad = workspace.dense(*grad, type);
  p.input = input_data(inputs);
  if (has_labels) {
    p.labels = input_data<int64_t>(targets);
    p.classes = shape.back();
  } else {
    p.target = input_data(targets);
  }
  p.upstream = input_data(grad);
  rcnn::sigmoid_focal_loss(p, workspace);
  return out;
}

Tensor sigmoid_focal_loss(Tensor inputs, Tensor targets, double alpha, double gamma,
                          StringHandle reduction) {
  return *run(std::nullopt, inputs, targets, alpha, gamma, take_string(reduction), Gradient::kNone)
              .loss;
}

std::tuple<Tensor, Tensor> sigmoid_focal_loss_and_gradient(Tensor inputs, Tensor targets,
                                                           double alpha, double gamma,
                                                           StringHandle reduction) {
  const LossOutputs out =
      run(std::nullopt, inputs, targets, alpha, gamma, take_string(reduction), Gradient::kOfInputs);
  return {*out.loss, *out.gradient};
}

Tensor sigmoid_focal_loss_backward(Tensor grad, Tensor inputs, Tensor targets, double alpha,
                                   double gamma, StringHandle reduction, bool by_targets) {
  const Gradient gradient = by_targets ? Gradient::kOfTargets : Gradient::kOfInputs;
  return *run(grad, inputs, targets, alpha, gamma, take_string(reduction), gradient).gradient;
}

RCNN_REGISTER(sigmoid_focal_loss);
RCNN_REGISTER(sigmoid_focal_loss_and_gradient);
RCNN_REGISTER(sigmoid_focal_loss_backward);

}  // namespace
}  // namespace rcnn::ops
