#include <torch/csrc/stable/ops.h>

#include <atomic>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>

#include "cpu/memory.h"
#include "cpu/threads.h"
#include "kernels/device.h"

namespace rcnn {

const char* const kDispatchKey = "CPU";

Device::Device(int index) : index_(index) {}

void* Device::allocate(size_t bytes) {
  Allocation allocation(bytes);
  void* data = allocation.data();
  resources_.push_back(allocation.release());
  return data;
}

void Device::prepare_output(void* data, size_t bytes) {
  let_malloc_reuse(bytes);
  prefer_huge_pages(data, bytes);
}

void Device::copy(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

void Device::zero(void* data, size_t bytes) { std::memset(data, 0, bytes); }

int64_t* Device::length_slot() { return length_slot_ = scratch<int64_t>(1); }

int64_t Device::wait_for_length() { return *length_slot_; }

int thread_count() { return int(torch::stable::get_num_threads()); }

void run_on_threads(int threads, void (*work)(void*, int), void* context) {
  // An exception that crosses torch's pool loses its message, so that is carried around it. A
  // std::exception_ptr would come back empty where our C++ library is not torch's.
  std::vector<std::optional<std::string>> messages(threads);
  std::atomic<bool> is_out_of_memory{false};
  torch::stable::parallel_for(0, threads, 1, [&](int64_t thread, int64_t) {
    try {
      work(context, int(thread));
    } catch (const std::bad_alloc&) {
      is_out_of_memory = true;
    } catch (const std::exception& error) {
      messages[thread] = error.what();
    }
  });
  if (is_out_of_memory) throw std::bad_alloc();
  for (const std::optional<std::string>& message : messages) {
    if (message) throw std::runtime_error(*message);
  }
}

}  // namespace rcnn
