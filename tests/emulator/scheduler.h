// Runs a CUDA grid on one CPU thread. Each CUDA thread of a block is a fiber that yields at
// barriers and warp collectives. Blocks and threads take turns in shuffled order, so that code
// which relies on an order that CUDA does not promise gives wrong results.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace emulator {

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

inline int64_t box_tests = 0;

// Throws std::runtime_error where CUDA would refuse the launch, hang or assert.
void run_grid(dim3 grid, int threads, const std::function<void()>& kernel);

// Adds a kernel's address within its library to the file that RCNN_OPS_TEST_LAUNCHES names, if any.
void log_launch(const void* kernel);

// The rest is for kernels.

// Returns how many threads' predicates are true.
int block_barrier(bool predicate, int line);

// Returns the values of all 32 lanes.
const uint64_t* warp_exchange(unsigned mask, uint64_t value, int line);

// The block's memory for the declaration `site`. It starts as all ones: NaN, or -1.
void* shared_memory(const void* site, size_t bytes, size_t alignment);

void fault(const char* message);

}  // namespace emulator
