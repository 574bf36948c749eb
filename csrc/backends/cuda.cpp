#include <torch/csrc/stable/accelerator.h>

#include "cuda/status.h"
#include "ops/tensor.h"

namespace rcnn {
namespace {

template <class T>
void destroy(void* object) {
  delete static_cast<T*>(object);
}

}  // namespace

const char* const kDispatchKey = "CUDA";

Device::Device(int index) : index_(index) {
  using torch::stable::accelerator::DeviceGuard;
  resources_.emplace_back(new DeviceGuard(index), destroy<DeviceGuard>);
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(index, &stream_));
  // This library has its own copy of the runtime, which must agree with torch's.
  check_cuda(cudaSetDevice(index));
}

// torch's allocator reuses a block in stream order, so it may be returned before the kernels run.
// Asking it takes microseconds, so small requests share a block.
void* Device::allocate(size_t bytes) {
  const int64_t rounded = ceil_div(bytes, 256) * 256;
  if (rounded > spare_end_ - spare_) {
    const int64_t size = larger<int64_t>(rounded, 1 << 20);
    auto* tensor = new Tensor(
        allocate_tensor(aoti_torch_device_type_cuda(), index_, size, 1, ScalarType::Byte));
    resources_.emplace_back(tensor, destroy<Tensor>);
    if (size == rounded) return tensor->data_ptr();
    spare_ = output_data<char>(*tensor);
    spare_end_ = spare_ + size;
  }
  return std::exchange(spare_, spare_ + rounded);
}

void Device::prepare_output(void*, size_t) {}

void Device::copy(void* to, const void* from, size_t bytes) {
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, cudaStream_t(stream_)));
}

void Device::zero(void* data, size_t bytes) {
  check_cuda(cudaMemsetAsync(data, 0, bytes, cudaStream_t(stream_)));
}

int64_t* Device::length_slot() { return length_slot_ = scratch<int64_t>(1); }

int64_t Device::wait_for_length() {
  const auto stream = cudaStream_t(stream_);
  int64_t length = 0;
  check_cuda(cudaMemcpyAsync(&length, length_slot_, sizeof length, cudaMemcpyDeviceToHost, stream));
  check_cuda(cudaStreamSynchronize(stream));
  return length;
}

}  // namespace rcnn
