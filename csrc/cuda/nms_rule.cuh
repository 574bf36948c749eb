// All that the NMS kernels know of a box, and of its group.
#pragma once

#include "cuda/block.cuh"
#include "geometry/rotated_box.h"
#include "kernels/nms.h"

namespace rcnn {

// Whether the IoU may exceed `threshold`, if the intersection is at most `common`. Has no division
// and no branch, and needs no margin, since rounding is monotonic.
template <class T>
__device__ __forceinline__ bool may_exceed(T threshold, T common, T both_areas) {
  RCNN_COUNT_BOX_TEST();
  return !(common < larger(threshold, T(0)) * (both_areas - common));
}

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

  // No pair that `suppresses` fails this.
  __device__ __forceinline__ bool may_suppress(const Shape& a, const Shape& b) const {
    return may_exceed(threshold, intersection(a, b), a.area() + b.area());
  }

  __device__ __forceinline__ bool suppresses(const Shape& a, const Shape& b) const {
    return iou(sized(a), sized(b)) > threshold;
  }
};

template <class Number>
struct RotatedRule {
  using T = Number;
  using Shape = SizedRotatedBox<T>;

  T threshold;

  static __device__ __forceinline__ Shape load(const NmsParams& p, int64_t at) {
    return sized(static_cast<const RotatedBox<T>*>(p.boxes)[at]);
  }

  static __device__ __forceinline__ SizedBox<T> outline(const Shape& shape) {
    return {shape.box, shape.area};
  }

  __device__ __forceinline__ bool may_suppress(const Shape& a, const Shape& b) const {
    return may_exceed(threshold, rough_intersection(a, b), a.area + b.area);
  }

  __device__ __forceinline__ bool suppresses(const Shape& a, const Shape& b) const {
    return iou_from(threshold, a, b) > threshold;
  }
};

// Calls `body` with the rule that `p` asks for.
template <class Body>
void with_rule(const NmsParams& p, Body body) {
  with_compute_type(p.box_dtype, [&](auto type) {
    using T = decltype(type);
    const T threshold = T(p.iou_threshold);
    p.rotated ? body(RotatedRule<T>{threshold}) : body(UprightRule<T>{threshold});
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
