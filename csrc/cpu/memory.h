// Working memory for CPU kernels.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <memory_resource>
#include <new>

#include "cpu/pages.h"

namespace rcnn {

// Uninitialised memory that starts on a cache line. Aligning by hand keeps malloc's fast path.
class Allocation {
 public:
  explicit Allocation(size_t bytes) : block_(std::malloc(bytes + kLine - 1), std::free) {
    if (!block_) throw std::bad_alloc();
    prefer_huge_pages(block_.get(), bytes);
  }

  void* data() const {
    const uintptr_t start = reinterpret_cast<uintptr_t>(block_.get());
    return reinterpret_cast<void*>((start + kLine - 1) / kLine * kLine);
  }

  std::unique_ptr<void, void (*)(void*)> release() { return std::move(block_); }

 private:
  static constexpr size_t kLine = 64;
  std::unique_ptr<void, void (*)(void*)> block_;
};

template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count)
      : allocation_(count * sizeof(T)), data_(static_cast<T*>(allocation_.data())) {}

  T* data() const { return data_; }
  T& operator[](int64_t index) const { return data_[index]; }

 private:
  Allocation allocation_;
  T* data_;
};

// Memory that a thread keeps from task to task, so that its pages fault in once.
template <class T>
class GrowingBuffer {
 public:
  T* at_least(int64_t count) {
    if (count > capacity_) buffer_ = Buffer<T>(capacity_ = count);
    return buffer_.data();
  }

 private:
  Buffer<T> buffer_{0};
  int64_t capacity_ = 0;
};

// Holds arrays that are too small for an allocation each.
class Arena {
 public:
  template <class T>
  T* take(int64_t count) {
    return static_cast<T*>(memory_.allocate(count * sizeof(T), alignof(T)));
  }

 private:
  std::pmr::monotonic_buffer_resource memory_{16 << 10, std::pmr::new_delete_resource()};
};

}  // namespace rcnn
