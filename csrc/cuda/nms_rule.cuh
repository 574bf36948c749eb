// All that the NMS kernels know of a box, and of its group.
#pragma once

#include "cuda/block.cuh"
#include "kernels/nms.h"

namespace rcnn {

template <class Number>
struct UprightRule {
  using T = Number;
  using Shape = Box<T>;

  T threshold;

  static __device__ __forceinline__ Shape load(const NmsParams& p, int64_t at) {
    return static_cast<const Shape*>(p.boxes)[at];
  }

  // An upright box around the shape, and the shape's own area.
  static __device__ __forceinline__ SizedBox<T> outline(const Shape& shape) { return sized(shape); }

  // Has no division and no branch. Rounding is monotonic, so no pair that `suppresses` fails it.
  __device__ __forceinline__ bool may_suppress(const Shape& a, const Shape& b) const {
    RCNN_COUNT_BOX_TEST();
    const T common = intersection(a, b);
    return !(common < larger(threshold, T(0)) * (a.area() + b.area() - common));
  }

  __device__ __forceinline__ bool suppresses(const Shape& a, const Shape& b) const {
    return iou(sized(a), sized(b)) > threshold;
  }
};

// Calls `body` with the rule that `p` asks for.
template <class Body>
void with_rule(const NmsParams& p, Body body) {
  with_compute_type(p.box_dtype, [&](auto type) {
    using T = decltype(type);
    body(UprightRule<T>{T(p.iou_threshold)});
  });
}

__device__ __forceinline__ int64_t group_of(const int64_t* groups, int64_t at) {
  return groups ? groups[at] : 0;
}

// The golden ratio spreads consecutive ids evenly over the high bits.
__device__ __forceinline__ uint32_t group_hash(int64_t group) {
  return uint32_t(group ^ group >> 32) * 0x9e3779b9u;
}

}  // namespace rcnn
