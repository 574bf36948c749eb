// Serves CPU tensors with the emulated kernels. Memory starts as garbage, so that
// reading what was never written shows.
#include <cstdlib>
#include <cstring>
#include <new>

#include "kernels/device.h"
#include "scheduler.h"

namespace rcnn {

const char* const kDispatchKey = "CPU";

static int64_t waits = 0;

Device::Device(int index) : index_(index) {}

void* Device::allocate(size_t bytes) {
  void* data = nullptr;
  if (posix_memalign(&data, 64, bytes)) throw std::bad_alloc();
  resources_.emplace_back(data, std::free);
  return std::memset(data, 0xff, bytes);
}

void Device::prepare_output(void* data, size_t bytes) {
  if (bytes) std::memset(data, 0xfe, bytes);  // not -1, which is a valid padding value
}

void Device::copy(void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); }

void Device::zero(void* data, size_t bytes) { std::memset(data, 0, bytes); }

int64_t* Device::length_slot() { return length_slot_ = scratch<int64_t>(1); }

int64_t Device::wait_for_length() {
  ++waits;
  return *length_slot_;
}

extern "C" __attribute__((visibility("default"))) int64_t rcnn_ops_box_tests() {
  return emulator::box_tests;
}

// How often an op has waited for the device.
extern "C" __attribute__((visibility("default"))) int64_t rcnn_ops_waits() { return waits; }

}  // namespace rcnn
