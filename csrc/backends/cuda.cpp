#include <torch/csrc/stable/accelerator.h>

#include <chrono>
#include <mutex>

#include "cuda/status.h"
#include "ops/tensor.h"

namespace rcnn {
namespace {

template <class T>
void destroy(void* object) {
  delete static_cast<T*>(object);
}

// Host memory that every GPU can write. There are as many slots as calls have waited at one time.
class PinnedSlots {
 public:
  int64_t* take() {
    const std::lock_guard lock(mutex_);
    if (free_.empty()) {
      void* fresh = nullptr;
      check_cuda(
          cudaHostAlloc(&fresh, sizeof(int64_t), cudaHostAllocPortable | cudaHostAllocMapped));
      return static_cast<int64_t*>(fresh);
    }
    int64_t* slot = free_.back();
    free_.pop_back();
    return slot;
  }

  // Only once it has been written: the kernels of a call that failed may still be running.
  void give_back(int64_t* slot) {
    const std::lock_guard lock(mutex_);
    free_.push_back(slot);
  }

 private:
  std::mutex mutex_;
  std::vector<int64_t*> free_;
};

PinnedSlots& pinned_slots = *new PinnedSlots;  // other threads may outlive static objects

constexpr int64_t kNotWritten = -1;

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

int64_t* Device::length_slot() {
  length_slot_ = pinned_slots.take();
  *length_slot_ = kNotWritten;
  return length_slot_;
}

// Watching the slot saves microseconds. A longer wait is left to CUDA, which reports errors.
int64_t Device::wait_for_length() {
  using Clock = std::chrono::steady_clock;
  const volatile int64_t& slot = *length_slot_;
  const auto deadline = Clock::now() + std::chrono::microseconds(200);
  while (slot == kNotWritten && Clock::now() < deadline) {
  }
  if (slot == kNotWritten) check_cuda(cudaStreamSynchronize(cudaStream_t(stream_)));
  const int64_t length = slot;
  pinned_slots.give_back(length_slot_);
  return length;
}

}  // namespace rcnn
