// Allocation and conversion of tensors, on torch's stable ABI.
#pragma once

#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <vector>

#include "kernels/device.h"
#include "kernels/dtype.h"
#include "kernels/feature_map.h"

namespace rcnn {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Sizes = torch::headeronly::IntHeaderOnlyArrayRef;

inline std::vector<int64_t> to_vector(Sizes sizes) { return {sizes.begin(), sizes.end()}; }

bool is_floating(ScalarType type);

// float64 for float64, and float32 for everything else.
inline ScalarType computing_type(ScalarType a, ScalarType b = ScalarType::Float) {
  return a == ScalarType::Double || b == ScalarType::Double ? ScalarType::Double
                                                            : ScalarType::Float;
}

// A type that ranks scores of `type` without rounding two together, for integers up to 2^53.
inline ScalarType ranking_type(ScalarType type) {
  return is_floating(type) ? computing_type(type) : ScalarType::Double;
}

DType kernel_dtype(ScalarType floating);

FeatureMap feature_map(const Tensor& tensor);

Tensor allocate_tensor(int32_t device_type, int32_t device_index, Sizes sizes, Sizes strides,
                       ScalarType type);

// The device of one op call, and tensors on it.
class Workspace : public Device {
 public:
  explicit Workspace(const Tensor& first_argument);

  Tensor empty(Sizes sizes, ScalarType type, bool channels_last = false);
  Tensor zeros(Sizes sizes, ScalarType type, bool channels_last = false);

  // `tensor` itself if it is contiguous, aligned to 16 bytes and of that type; otherwise a copy.
  Tensor dense(const Tensor& tensor, ScalarType type, bool channels_last = false);

  // `tensor` itself, with any strides, if it is of that type.
  Tensor typed(const Tensor& tensor, ScalarType type);

  // A tensor of the first `count` elements at `data`.
  Tensor copy_of(const void* data, int64_t count, ScalarType type);

 private:
  int32_t device_type_, device_index_;
};

// Whether the tensor has the strides of that layout, in every dimension where they matter.
bool has_layout(const Tensor& tensor, bool channels_last);

template <class T = void>
const T* input_data(const Tensor& tensor) {
  return static_cast<const T*>(tensor.const_data_ptr());
}

template <class T = void>
const T* input_data(const std::optional<Tensor>& tensor) {
  return tensor ? input_data<T>(*tensor) : nullptr;
}

template <class T = void>
T* output_data(const Tensor& tensor) {
  return static_cast<T*>(tensor.mutable_data_ptr());
}

}  // namespace rcnn
