// One thread per item, for work whose items are independent.
#pragma once

#include "cuda/block.cuh"

namespace rcnn {

constexpr int kForEachThreads = 256;

template <class Body>
RCNN_KERNEL(kForEachThreads) run_items(int64_t count, const __grid_constant__ Body body) {
  if (global_thread() < count) body(global_thread());
}

template <class Body>
void for_each_item(Device& device, int64_t count, const Body& body) {
  launch(device, run_items<Body>, grid_size(ceil_div(count, kForEachThreads)), kForEachThreads,
         count, body);
}

}  // namespace rcnn
