#include <torch/csrc/stable/ops.h>

#include <cstring>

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

void Device::prepare_output(void* data, size_t bytes) { prefer_huge_pages(data, bytes); }

void Device::copy(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

void Device::zero(void* data, size_t bytes) { std::memset(data, 0, bytes); }

int64_t* Device::length_slot() { return length_slot_ = scratch<int64_t>(1); }

int64_t Device::wait_for_length() { return *length_slot_; }

int thread_count() { return int(torch::stable::get_num_threads()); }

void run_on_threads(int threads, void (*work)(void*), void* context) {
  // An exception that crosses torch's pool loses its message, so it is carried around it.
  std::vector<std::exception_ptr> errors(threads);
  torch::stable::parallel_for(0, threads, 1, [&](int64_t thread, int64_t) {
    try {
      work(context);
    } catch (...) {
      errors[thread] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace rcnn
