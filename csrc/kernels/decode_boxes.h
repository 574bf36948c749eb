#pragma once

#include "geometry/box_coding.h"
#include "kernels/device.h"
#include "kernels/dtype.h"

namespace rcnn {

// All arrays are dense and of `dtype`.
struct DecodeParams {
  DType dtype;
  BoxCoding coding;
  int64_t count, classes;
  const void* deltas;  // [count, classes, 4]
  const void* boxes;   // [count, 4]
  void* decoded;       // as `deltas`; the backward pass reads the upstream gradient here
  void *by_deltas, *by_boxes;

  template <class T>
  RCNN_INLINE void differentiate(int64_t box) const {
    Box<T> by_box{};
    for (int64_t at = box * classes; at < (box + 1) * classes; ++at) {
      static_cast<Deltas<T>*>(by_deltas)[at] = coding.gradient(
          static_cast<const Deltas<T>*>(deltas)[at], static_cast<const Box<T>*>(boxes)[box],
          static_cast<const Box<T>*>(decoded)[at], by_box);
    }
    static_cast<Box<T>*>(by_boxes)[box] = by_box;
  }
};

void decode_boxes(const DecodeParams& params, Device& device);
void decode_boxes_backward(const DecodeParams& params, Device& device);

}  // namespace rcnn
