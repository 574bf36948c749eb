// What fresh pages cost, and how that is kept down. Every call here is a hint that may fail.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>

#include "cpu/threads.h"

namespace rcnn {

constexpr uintptr_t kHugePage = 2 << 20;

// Faulting in small pages costs several times more than filling them.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < 2 * kHugePage) return;
  const uintptr_t start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (start + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (start + bytes) / kHugePage * kHugePage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// glibc gives a large block fresh pages, and returns them on release, until the program has
// released a larger one of up to 32 MB. From then on it reuses such blocks. Releasing one here
// takes the luck out of that. Thresholds that the program has set itself stay as they are.
inline void let_malloc_reuse([[maybe_unused]] size_t bytes) {
#ifdef __GLIBC__
  static std::atomic<bool> is_done{false};
  if (bytes < 1 << 20 || is_done.exchange(true)) return;
  void* volatile block = std::malloc((32 << 20) - (64 << 10));
  std::free(block);
#endif
}

// For memory that all threads will write all over. Left to themselves, they would each clear every
// fresh page that they reach together.
inline void fault_in([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
  constexpr int kPopulateWrite = 23;  // since Linux 5.14, and so missing from older headers
  if (!data || bytes < kHugePage) return;
  const uintptr_t page = getpagesize(), start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = start / page * page, end = start + bytes;
  unsigned char state = 0;
  mincore(reinterpret_cast<void*>((end - bytes / 8) / page * page), 1, &state);
  if (state & 1) return;  // the allocator has used this memory before
  const uintptr_t first = begin / kHugePage;
  parallel_tasks(ceil_div(end, kHugePage) - first, bytes / 8.0, [&](int64_t piece) {
    const uintptr_t low = larger(begin, (first + piece) * kHugePage);
    const uintptr_t high = smaller(end, (first + piece + 1) * kHugePage);
    madvise(reinterpret_cast<void*>(low), high - low, kPopulateWrite);
  });
#endif
}

}  // namespace rcnn
