#pragma once

#include "kernels/detections.h"

namespace rcnn {

// Makes a candidate of every RoI and class, but class 0, whose score passes the threshold. Such a
// pair is numbered roi * classes + class, and pairs take slots in that order.
struct DetectionParams {
  int64_t rois, classes;
  const void* scores;  // [batch, rois, classes], of the list's dtype
  const void* deltas;  // [batch, rois, classes or 1, 4]
  DType deltas_dtype;
  bool deltas_per_class;
  const void* proposals;  // [batch, rois, 4]
  Real score_threshold;
  CandidateList list;

  template <class T>
  RCNN_INLINE void consider(int64_t image, int64_t pair, int64_t slot) const {
    const int64_t at = image * rois * classes + pair;
    const T score = static_cast<const T*>(scores)[at];
    if (!(score > T(score_threshold)) || pair % classes == 0) return list.skip(image, slot);
    const int64_t roi = image * rois + pair / classes, first = 4 * (deltas_per_class ? at : roi);
    const Box<T> proposal = static_cast<const Box<T>*>(proposals)[roi];
    if (proposal.width() == 0 && proposal.height() == 0) return list.skip(image, slot);  // padding
    const auto delta = [&](int i) { return read_element<T>(deltas, deltas_dtype, first + i); };
    list.add<T>(image, slot, {delta(0), delta(1), delta(2), delta(3)}, proposal, score,
                pair % classes, pair);
  }
};

// How many slots an image needs; of the list, this reads `dtype` and `batch` alone. The CPU counts
// them. A GPU could not without making the host wait, so it gives every pair one.
int64_t detection_slots(const DetectionParams& params);

void select_detections(const DetectionParams& params, Device& device);

}  // namespace rcnn
