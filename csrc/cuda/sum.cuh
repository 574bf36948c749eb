// The sum of a value from every thread of a grid, in a fixed order. It is added as a tree, which
// keeps float32 accurate.
#pragma once

#include "cuda/block.cuh"
#include "geometry/half.h"

namespace rcnn {

template <class S>
struct GridSum {
  using T = Compute<S>;
  static constexpr int kThreads = 1024;

  S* result;  // null: nothing is summed
  Real divisor;
  int64_t blocks;
  T* block_sums;  // null for a single block

  GridSum(Device& device, void* result, Real divisor, int64_t blocks)
      : result(static_cast<S*>(result)),
        divisor(divisor),
        blocks(blocks),
        block_sums(result && blocks > 1 ? device.scratch<T>(blocks) : nullptr) {}

  // Every thread of the grid calls this once.
  __device__ __forceinline__ void add(T value) const {
    if (!result) return;
    const T total = reduce_block(value, T(0), [](T a, T b) { return a + b; });
    if (threadIdx.x > 0) return;
    if (block_sums) {
      block_sums[blockIdx.x] = total;
    } else {
      *result = convert<S>(total / T(divisor));
    }
  }

  // Follows the launch of that grid.
  void finish(Device& device) const;
};

template <class S>
RCNN_KERNEL(GridSum<S>::kThreads) add_blocks(GridSum<S> sum) {
  Compute<S> own = 0;
  for (int64_t i = threadIdx.x; i < sum.blocks; i += blockDim.x) own += sum.block_sums[i];
  sum.block_sums = nullptr;
  sum.add(own);
}

template <class S>
void GridSum<S>::finish(Device& device) const {
  if (block_sums) launch(device, add_blocks<S>, 1, kThreads, *this);
}

}  // namespace rcnn
