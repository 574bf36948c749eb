// What the ops on boxes read them as.
#pragma once

#include "ops/tensor.h"

namespace rcnn::ops {

inline int64_t numbers_in_a_box(bool rotated) { return rotated ? 5 : 4; }

// As `computing_type`, but float64 also for integers that float32 would round: small boxes far from
// the origin would lose their size. Results still have the `computing_type`.
inline ScalarType geometry_type(ScalarType a, ScalarType b = ScalarType::Float) {
  const auto is_wide_integer = [](ScalarType type) {
    return type == ScalarType::Long || type == ScalarType::Int || type == ScalarType::UInt64 ||
           type == ScalarType::UInt32;
  };
  return is_wide_integer(a) || is_wide_integer(b) ? ScalarType::Double : computing_type(a, b);
}

}  // namespace rcnn::ops
