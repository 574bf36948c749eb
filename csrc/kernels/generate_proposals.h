#pragma once

#include "geometry/ranking.h"
#include "kernels/detections.h"
#include "kernels/feature_map.h"

namespace rcnn {

// Anchor i of a level is cell anchor i % A, moved to pixel i / A of the map.
struct ProposalLevel {
  FeatureMap objectness;  // [batch, A, height, width]
  FeatureMap deltas;      // [batch, 4 * A, height, width]
  const void* cell_anchors;
  uint32_t anchors_per_cell;
  Real row_step, column_step;
  int64_t first_slot, slots;  // this level's part of each image's candidates

  RCNN_INLINE int64_t anchors() const {
    return int64_t{objectness.height} * objectness.width * anchors_per_cell;
  }
};

// Fills each level's slots with its best anchors, ranked, and decodes those alone.
struct ProposalParams {
  DType objectness_dtype, deltas_dtype;
  int level_count;
  ProposalLevel levels[kMaxLevels];
  Real least_logit;
  CandidateList list;

  struct Anchor {
    uint32_t shape, row, column;
  };

  RCNN_INLINE Anchor locate(int level, uint32_t index) const {
    const uint32_t pixel = index / levels[level].anchors_per_cell;
    const uint32_t width = levels[level].objectness.width;
    return {index % levels[level].anchors_per_cell, pixel / width, pixel % width};
  }

  template <class T>
  RCNN_INLINE T logit(int64_t image, int level, Anchor at) const {
    const FeatureMap& map = levels[level].objectness;
    return read_element<T>(map.data, objectness_dtype,
                           map.offset(image, at.shape, at.row, at.column));
  }

  template <class T>
  RCNN_INLINE void propose(int64_t image, int level, int64_t rank, uint32_t index) const {
    const ProposalLevel& own = levels[level];
    const Anchor at = locate(level, index);
    const T score = logit<T>(image, level, at);
    if (!(score >= T(least_logit))) return list.skip(image, own.first_slot + rank);
    const auto delta = [&](int i) {
      return read_element<T>(own.deltas.data, deltas_dtype,
                             own.deltas.offset(image, 4 * at.shape + i, at.row, at.column));
    };
    const T x = T(at.column) * T(own.column_step), y = T(at.row) * T(own.row_step);
    const Box<T> anchor =
        static_cast<const Box<T>*>(own.cell_anchors)[at.shape] + Box<T>{x, y, x, y};
    list.add<T>(image, own.first_slot + rank, {delta(0), delta(1), delta(2), delta(3)}, anchor,
                score, level, index);
  }
};

void select_proposals(const ProposalParams& params, Device& device);

}  // namespace rcnn
