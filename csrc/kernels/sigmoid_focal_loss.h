#pragma once

#include "geometry/focal_loss.h"
#include "kernels/elementwise_loss.h"

namespace rcnn {

constexpr int64_t kIgnoredLabel = -1;

// Of `target` and `labels`, one is null.
struct FocalLossParams : ElementwiseLossParams {
  const int64_t* labels;  // [count / classes]; `classes` itself is the background
  int64_t classes;
  FocalOptions options;

  bool is_usual() const { return double(options.gamma) == 2 && !options.slope_by_target; }

  RCNN_INLINE bool is_valid(int64_t label) const {
    return label >= kIgnoredLabel && label <= classes;
  }

  // The target that a row's label gives one of its columns: negative in an ignored row.
  template <class T>
  static RCNN_INLINE T target_of(int64_t label, int64_t column) {
    return label == column ? T(1) : label == kIgnoredLabel ? T(-1) : T(0);
  }
};

void sigmoid_focal_loss(const FocalLossParams& params, Device& device);

}  // namespace rcnn
