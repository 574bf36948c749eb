#pragma once

#include "geometry/box.h"
#include "geometry/ranking.h"
#include "kernels/device.h"
#include "kernels/dtype.h"
#include "kernels/feature_map.h"

namespace rcnn {

// Candidates are indexed in 32 bits.
constexpr int64_t kMaxCandidates = INT32_MAX;

// A promise that spares a GPU its sort: every image's candidates come one group after another,
// each best first.
struct RankedGroups {
  int count;  // 0: no such promise
  int64_t starts[kMaxLevels + 1];
};

// Greedy NMS on each image of a batch. `batch`, `count` and `max_output` are positive.
struct NmsParams {
  DType box_dtype, score_dtype;  // float32 or float64
  int64_t batch, count, max_output;
  const void* boxes;        // [batch, count, 4]
  const void* scores;       // [batch, count]
  const int64_t* groups;    // [batch, count], or null
  const uint8_t* eligible;  // [batch, count], or null; where it is 0 nothing else is read
  Real iou_threshold;
  bool filters_scores;  // else every score is let in, NaN too
  Real score_threshold;
  int64_t* kept;         // [batch, max_output], best first, padded with -1
  int64_t* kept_counts;  // [batch]
  RankedGroups ranked_groups = {};
  bool rotated = false;  // `boxes` is then [batch, count, 5]

  template <class T>
  RCNN_INLINE bool is_candidate(int64_t at) const {
    if (eligible && !eligible[at]) return false;
    return !filters_scores || static_cast<const T*>(scores)[at] > T(score_threshold);
  }
};

void nms(const NmsParams& params, Device& device);

}  // namespace rcnn
