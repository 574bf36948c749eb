#include "ops/tensor.h"

#include "ops/checks.h"

namespace rcnn {
namespace {

constexpr size_t kMostDimensions = 64;

void fill_strides(Sizes sizes, bool channels_last, int64_t* strides) {
  RCNN_CHECK(sizes.size() <= kMostDimensions, "a tensor has ", sizes.size(),
             " dimensions, expected at most ", kMostDimensions);
  constexpr int kChannelsLastOrder[] = {0, 2, 3, 1};
  int64_t stride = 1;
  for (int i = int(sizes.size()) - 1; i >= 0; --i) {
    const int dimension = channels_last ? kChannelsLastOrder[i] : i;
    strides[dimension] = stride;
    RCNN_CHECK(!__builtin_mul_overflow(stride, larger<int64_t>(sizes[dimension], 1), &stride),
               "a tensor of shape ", sizes, " is too large");
  }
}

int32_t shim_dtype(ScalarType type) {
  return torch::stable::detail::to<int32_t>(torch::stable::detail::from(type));
}

// The stable ABI drops torch's own error. Code that retries with a smaller batch looks for torch's
// words, and python/rcnn_ops/ops/_kernel_errors.py reads these to raise torch's type.
[[noreturn]] void fail_to_allocate(int32_t device_type, int32_t device_index, Sizes sizes,
                                   ScalarType type) {
  int64_t bytes = int64_t(aoti_torch_dtype_element_size(shim_dtype(type)));
  for (const int64_t size : sizes) {
    RCNN_CHECK(!__builtin_mul_overflow(bytes, size, &bytes), "a tensor of shape ", sizes,
               " is too large");
  }
  if (device_type == aoti_torch_device_type_cuda()) {
    fail<std::runtime_error>("CUDA out of memory. Tried to allocate ", bytes,
                             " bytes on cuda:", device_index, ", for a ", type, " tensor of shape ",
                             sizes);
  }
  fail<std::runtime_error>("DefaultCPUAllocator: can't allocate memory: you tried to allocate ",
                           bytes, " bytes, for a ", type, " tensor of shape ", sizes);
}

}  // namespace

bool is_floating(ScalarType type) {
  return type == ScalarType::Float || type == ScalarType::Double || type == ScalarType::Half ||
         type == ScalarType::BFloat16;
}

DType kernel_dtype(ScalarType floating) {
  if (floating == ScalarType::Half) return DType::kFloat16;
  if (floating == ScalarType::BFloat16) return DType::kBFloat16;
  return floating == ScalarType::Double ? DType::kFloat64 : DType::kFloat32;
}

FeatureMap feature_map(const Tensor& tensor) {
  const Sizes sizes = tensor.sizes(), strides = tensor.strides();
  return {const_cast<void*>(tensor.const_data_ptr()),
          int(sizes[2]),
          int(sizes[3]),
          strides[0],
          strides[1],
          strides[2],
          strides[3]};
}

bool has_layout(const Tensor& tensor, bool channels_last) {
  if (!channels_last) return tensor.is_contiguous();
  const Sizes sizes = tensor.sizes();
  int64_t strides[4];
  fill_strides(sizes, true, strides);
  for (int i = 0; i < 4; ++i) {
    if (sizes[i] > 1 && tensor.stride(i) != strides[i]) return false;
  }
  return true;
}

Tensor allocate_tensor(int32_t device_type, int32_t device_index, Sizes sizes, Sizes strides,
                       ScalarType type) {
  AtenTensorHandle handle = nullptr;
  const auto status =
      aoti_torch_empty_strided(sizes.size(), sizes.data(), strides.data(), shim_dtype(type),
                               device_type, device_index, &handle);
  if (status != AOTI_TORCH_SUCCESS) fail_to_allocate(device_type, device_index, sizes, type);
  return Tensor(handle);
}

Workspace::Workspace(const Tensor& first_argument)
    : Device(first_argument.get_device_index()), device_index_(first_argument.get_device_index()) {
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(first_argument.get(), &device_type_));
}

Tensor Workspace::empty(Sizes sizes, ScalarType type, bool channels_last) {
  int64_t strides[kMostDimensions];
  fill_strides(sizes, channels_last, strides);
  Tensor tensor =
      allocate_tensor(device_type_, device_index_, sizes, {strides, sizes.size()}, type);
  prepare_output(output_data(tensor), tensor.numel() * tensor.element_size());
  return tensor;
}

Tensor Workspace::zeros(Sizes sizes, ScalarType type, bool channels_last) {
  Tensor tensor = empty(sizes, type, channels_last);
  if (tensor.numel()) zero(output_data(tensor), tensor.numel() * tensor.element_size());
  return tensor;
}

Tensor Workspace::dense(const Tensor& tensor, ScalarType type, bool channels_last) {
  const bool aligned = reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 == 0;
  if (aligned && tensor.scalar_type() == type && has_layout(tensor, channels_last)) return tensor;
  Tensor result = empty(tensor.sizes(), type, channels_last);
  torch::stable::copy_(result, tensor);
  return result;
}

Tensor Workspace::typed(const Tensor& tensor, ScalarType type) {
  return tensor.scalar_type() == type ? tensor : dense(tensor, type);
}

Tensor Workspace::copy_of(const void* data, int64_t count, ScalarType type) {
  Tensor tensor = empty({count}, type);
  if (count) copy(output_data(tensor), data, count * tensor.element_size());
  return tensor;
}

}  // namespace rcnn
