// What ops and kernels need from the machine they run on.
//
// Every native library links the same ops to one set of kernels and one file of backends/, so the
// functions declared in kernels/ have a single definition in each and need no dispatch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace rcnn {

// The torch dispatch key that this library's kernels serve.
extern const char* const kDispatchKey;

// Lives for one op call, during which its device is the current one.
class Device {
 public:
  explicit Device(int index);

  // Uninitialised memory, aligned to 64 bytes, that lasts until the op's work is done.
  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(allocate(count * sizeof(T)));
  }

  template <class T>
  T* zeroed_scratch(int64_t count) {
    T* memory = scratch<T>(count);
    zero(memory, count * sizeof(T));
    return memory;
  }

  // Announces that a fresh tensor is about to be written in full.
  void prepare_output(void* data, size_t bytes);

  void copy(void* to, const void* from, size_t bytes);
  void zero(void* data, size_t bytes);

  // Where a kernel leaves the length of an output that depends on the data. No other op waits.
  int64_t* length_slot();
  int64_t wait_for_length();

  void* stream() const { return stream_; }

 private:
  using Resource = std::unique_ptr<void, void (*)(void*)>;

  void* allocate(size_t bytes);

  [[maybe_unused]] int index_;
  void* stream_ = nullptr;
  int64_t* length_slot_ = nullptr;
  [[maybe_unused]] char *spare_ = nullptr, *spare_end_ = nullptr;  // left of the last allocation
  std::vector<Resource> resources_;
};

}  // namespace rcnn
