// The sum of a value from every thread of a grid, in a fixed order.
#pragma once

#include "cuda/block.cuh"
#include "geometry/half.h"

namespace rcnn {

__device__ __forceinline__ double sum_block(double value) {
  return reduce_block(value, 0.0, [](double a, double b) { return a + b; });
}

template <class S>
struct GridSum {
  static constexpr int kThreads = 1024;

  S* result;  // null: nothing is summed
  double divisor;
  int64_t blocks;
  double* block_sums;  // null for a single block

  GridSum(Device& device, void* result, double divisor, int64_t blocks)
      : result(static_cast<S*>(result)),
        divisor(divisor),
        blocks(blocks),
        block_sums(result && blocks > 1 ? device.scratch<double>(blocks) : nullptr) {}

  // Every thread of the grid calls this once.
  __device__ __forceinline__ void add(double value) const {
    if (!result) return;
    const double total = sum_block(value);
    if (threadIdx.x > 0) return;
    if (block_sums) {
      block_sums[blockIdx.x] = total;
    } else {
      *result = convert<S>(total / divisor);
    }
  }

  // Follows the launch of that grid.
  void finish(Device& device) const;
};

template <class S>
RCNN_KERNEL(GridSum<S>::kThreads) add_blocks(GridSum<S> sum) {
  double own = 0;
  for (int64_t i = threadIdx.x; i < sum.blocks; i += blockDim.x) own += sum.block_sums[i];
  sum.block_sums = nullptr;
  sum.add(own);
}

template <class S>
void GridSum<S>::finish(Device& device) const {
  if (block_sums) launch(device, add_blocks<S>, 1, kThreads, *this);
}

}  // namespace rcnn
