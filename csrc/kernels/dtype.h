// Element types, and the step from one known at run time to a template argument.
#pragma once

#include "geometry/half.h"

namespace rcnn {

enum class DType { kFloat16, kBFloat16, kFloat32, kFloat64 };

// For the few elements that a kernel picks from an array, which are not worth a template. T is at
// least as wide as `dtype`.
template <class T>
RCNN_INLINE T read_element(const void* array, DType dtype, int64_t at) {
  if (dtype == DType::kFloat32) return T(static_cast<const float*>(array)[at]);
  if (sizeof(T) == 8 && dtype == DType::kFloat64) return static_cast<const T*>(array)[at];
  if (dtype == DType::kFloat16) return convert<T>(static_cast<const Half*>(array)[at]);
  return convert<T>(static_cast<const BFloat16*>(array)[at]);
}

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
