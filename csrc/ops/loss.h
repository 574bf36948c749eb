// What the losses share: their result type, their outputs and their `reduction` option.
#pragma once

#include <string>

#include "kernels/elementwise_loss.h"
#include "ops/checks.h"

namespace rcnn::ops {

// torch's promotion, for a floating `a`.
inline ScalarType promote(ScalarType a, ScalarType b) {
  return a == b || !is_floating(b) ? a : computing_type(a, b);
}

struct LossOutputs {
  std::optional<Tensor> loss, gradient;

  // Allocates them, and points `p` to them. The loss of no entries is 0.
  LossOutputs(Workspace& workspace, Sizes shape, ScalarType type, bool with_loss,
              bool with_gradient, ElementwiseLossParams& p) {
    const Sizes loss_shape = p.reduction.sums ? Sizes() : shape;
    if (with_loss)
      loss = p.count ? workspace.empty(loss_shape, type) : workspace.zeros(loss_shape, type);
    if (with_gradient) gradient = workspace.empty(shape, type);
    p.dtype = kernel_dtype(type);
    p.loss = loss ? output_data(*loss) : nullptr;
    p.gradient = gradient ? output_data(*gradient) : nullptr;
  }
};

inline Reduction parse_reduction(const std::string& name, int64_t entries) {
  RCNN_CHECK_OPTION(name == "mean" || name == "sum" || name == "none", "reduction is '", name,
                    "', expected 'none', 'mean' or 'sum'");
  return {name != "none", name == "mean" ? double(entries) : 1};
}

}  // namespace rcnn::ops
