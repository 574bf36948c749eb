#pragma once

#include "cpu/threads.h"
#include "kernels/device.h"

namespace rcnn {

// The sum of `run_block(begin, end)` over blocks of [0, count). They are added in order, whatever
// the thread count.
template <class RunBlock>
double sum_blocks(Device& device, int64_t count, int64_t block, double cost, RunBlock run_block) {
  if (count <= block) return run_block(0, count);
  const int64_t blocks = ceil_div(count, block);
  double* sums = device.scratch<double>(blocks);
  parallel_pieces(blocks, larger<int64_t>(8, blocks / 8), cost, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i)
      sums[i] = run_block(i * block, smaller(count, (i + 1) * block));
  });
  double total = 0;
  for (int64_t i = 0; i < blocks; ++i) total += sums[i];
  return total;
}

}  // namespace rcnn
