#pragma once

#include "geometry/box.h"
#include "geometry/functions.h"
#include "geometry/ranking.h"
#include "kernels/device.h"
#include "kernels/dtype.h"

namespace rcnn {

// Soft-NMS (Bodla et al. 2017). `count` is positive; boxes and scores are of `dtype`.
struct SoftNmsParams {
  DType dtype;
  int64_t count;
  const void* boxes;
  const void* scores;
  const int64_t* groups;  // may be null
  bool gaussian;
  Real iou_threshold, sigma, score_threshold;  // neither threshold is negative
  int64_t* kept;                               // [count], best first
  void* kept_scores;                           // [count]
  int64_t* kept_count;

  // The factor on a score. It is 1 for boxes that do not meet.
  template <class T>
  RCNN_INLINE T decay(T iou) const {
    if (gaussian) return exponential(-iou * iou / T(sigma));
    return iou > T(iou_threshold) ? 1 - iou : 1;
  }
};

void soft_nms(const SoftNmsParams& params, Device& device);

}  // namespace rcnn
