#pragma once

#include <string>

#include "kernels/reduction.h"
#include "ops/checks.h"

namespace rcnn::ops {

// torch's promotion, for a floating `a`.
inline ScalarType promote(ScalarType a, ScalarType b) {
  return a == b || !is_floating(b) ? a : computing_type(a, b);
}

inline Reduction parse_reduction(const std::string& name, int64_t entries) {
  RCNN_CHECK_OPTION(name == "mean" || name == "sum" || name == "none", "reduction is '", name,
                    "', expected 'none', 'mean' or 'sum'");
  return {name != "none", name == "mean" ? double(entries) : 1};
}

}  // namespace rcnn::ops
