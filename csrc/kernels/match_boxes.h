#pragma once

#include "geometry/box.h"
#include "kernels/device.h"
#include "kernels/dtype.h"

namespace rcnn {

constexpr int64_t kBackground = -1, kIgnored = -2;

// Both counts are positive, and `truth_count` fits 32 bits.
struct MatchParams {
  DType dtype;
  int64_t truth_count, count;
  const void* truths;  // [truth_count, 4]
  const void* boxes;   // [count, 4]
  Real high_threshold, low_threshold;
  bool rescue;       // a box that is some truth's best, ties included, keeps its own best truth
  int64_t* matches;  // [count]
  bool rotated;      // boxes then have 5 numbers

  template <class V, class Index>
  RCNN_INLINE Index label(V best_iou, Index best_truth) const {
    const Index unsure = best_iou < Lane<V>(high_threshold) ? splat<Index>(kIgnored) : best_truth;
    return best_iou < Lane<V>(low_threshold) ? splat<Index>(kBackground) : unsure;
  }
};

void match_boxes(const MatchParams& params, Device& device);

}  // namespace rcnn
