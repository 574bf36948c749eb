// Element types, and the step from one known at run time to a template argument.
#pragma once

#include "geometry/half.h"

namespace rcnn {

enum class DType { kFloat16, kBFloat16, kFloat32, kFloat64 };

// Calls `body` with a value of the type, which is float or double.
template <class Body>
void with_compute_type(DType dtype, Body body) {
  dtype == DType::kFloat64 ? body(double{}) : body(float{});
}

template <class Body>
void with_storage_type(DType dtype, Body body) {
  if (dtype == DType::kFloat16) return body(Half{});
  if (dtype == DType::kBFloat16) return body(BFloat16{});
  with_compute_type(dtype, body);
}

}  // namespace rcnn
