#pragma once

#include "geometry/box_coding.h"
#include "ops/checks.h"

namespace rcnn::ops {

inline BoxCoding box_coding(const std::vector<double>& weights, double max_log_scale) {
  RCNN_CHECK_OPTION(weights.size() == 4, "weights has ", weights.size(), " entries, expected 4");
  for (const double weight : weights) {
    RCNN_CHECK_OPTION(weight > 0 && is_finite(weight), "weights has ", weight,
                      ", expected positive numbers");
  }
  check_not_nan("max_log_scale", max_log_scale);
  return {{weights[0], weights[1], weights[2], weights[3]}, max_log_scale};
}

}  // namespace rcnn::ops
