#pragma once

#include "cuda/block.cuh"
#include "geometry/box.h"

namespace rcnn {

template <class T>
__device__ __forceinline__ Box<T> encloses_nothing() {
  return {kLargest<T>, kLargest<T>, -kLargest<T>, -kLargest<T>};
}

// Encloses the lanes' boxes, which hold no NaN.
template <class T>
__device__ __forceinline__ Box<T> enclose_warp(const Box<T>& box) {
  return {least_of_warp(box.x1), least_of_warp(box.y1), most_of_warp(box.x2), most_of_warp(box.y2)};
}

}  // namespace rcnn
