#pragma once

#include "geometry/rotated_overlap.h"
#include "kernels/device.h"
#include "kernels/dtype.h"
#include "kernels/reduction.h"

namespace rcnn {

// All arrays are dense and of `dtype`. Rotated boxes have 5 numbers where these have 4.
struct BoxIouParams {
  DType dtype;
  OverlapOptions options;
  int64_t batch, rows, columns;
  const void* row_boxes;     // [batch, rows, 4]
  const void* column_boxes;  // [batch, columns, 4]
  void* overlaps;            // [batch, rows, columns]
};

// The gradient of one side of the matrix; the other side is the same job with the strides swapped.
struct BoxIouGradientParams {
  DType dtype;
  OverlapOptions options;
  int64_t batch, own_count, other_count;
  const void* own_boxes;
  const void* other_boxes;
  const void* upstream;
  int64_t batch_stride, own_stride, other_stride;  // of `upstream`
  void* gradient;                                  // [batch, own_count, 4]

  // Few boxes against many is little parallel work, so the sum over the others is cut into slices
  // that are added in order. Only shapes decide the cut, which keeps the result reproducible.
  int64_t slices(int64_t wanted_sums, int64_t shortest_slice) const {
    const int64_t wanted = wanted_sums / (batch * own_count);
    return larger<int64_t>(1, smaller(wanted, other_count / shortest_slice));
  }
};

struct PairedIouParams {
  DType dtype;
  OverlapOptions options;
  int64_t count;
  const void* boxes1;
  const void* boxes2;
  Reduction reduction;
  const void* upstream;  // shaped as the forward pass's result; null in that pass
  void* result;          // forward: the overlaps; backward: the gradient of `boxes1`
};

void box_iou(const BoxIouParams& params, Device& device);
void box_iou_gradient(const BoxIouGradientParams& params, Device& device);
void paired_box_iou(const PairedIouParams& params, Device& device);

}  // namespace rcnn
