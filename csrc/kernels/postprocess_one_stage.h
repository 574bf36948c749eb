#pragma once

#include "geometry/ranking.h"
#include "kernels/detections.h"
#include "kernels/feature_map.h"

namespace rcnn {

// [batch, anchors, width], with any distance between images.
struct AnchorRows {
  const void* data;
  int64_t image_stride;
};

struct OneStageLevel {
  AnchorRows scores;      // a row has `classes` entries
  AnchorRows centerness;  // one entry
  AnchorRows deltas;      // four entries
  const void* anchors;    // [anchor_count, 4], of the list's dtype
  int64_t anchor_count;
  int64_t first_slot, slots;  // this level's part of each contest's candidates
};

enum class Scoring {
  kLogits,                // ranked as they are; their sigmoid is the score
  kLogitsWithCenterness,  // ranked by the product of the two sigmoids, whose root is the score
  kProbabilities          // each class is ranked on its own, and class 0 is the background
};

// A contest ranks an image's pairs of anchor and class, or one class's anchors. In each level, its
// best entries take that level's slots, and those alone are decoded.
struct OneStageParams {
  DType scores_dtype, deltas_dtype;  // centerness is as the scores, which compute as the list does
  Scoring scoring;
  bool deltas_are_distances;
  uint32_t classes;
  int level_count;
  OneStageLevel levels[kMaxLevels];
  int64_t contests_per_image, slots_per_contest;
  Real least_merit;  // what entries are ranked by must be above this
  CandidateList list;

  RCNN_INLINE int64_t entries(int level) const {
    return levels[level].anchor_count * (scoring == Scoring::kProbabilities ? 1 : classes);
  }

  // Where a contest's entries are in one level.
  template <class S>
  struct Entries {
    const S *scores, *centerness;
    uint32_t classes;

    template <Scoring Kind, class T = Compute<S>>
    RCNN_INLINE T merit(int64_t entry) const {
      const T score = convert<T>(scores[Kind == Scoring::kProbabilities ? entry * classes : entry]);
      if (Kind != Scoring::kLogitsWithCenterness) return score;
      return sigmoid(score) * sigmoid(convert<T>(centerness[uint32_t(entry) / classes]));
    }
  };

  template <class S>
  RCNN_INLINE Entries<S> locate(int64_t contest, int level) const {
    const OneStageLevel& own = levels[level];
    const uint32_t image = uint32_t(contest) / uint32_t(contests_per_image);
    const uint32_t first = scoring == Scoring::kProbabilities ? class_of(contest) : 0;
    return {static_cast<const S*>(own.scores.data) + image * own.scores.image_stride + first,
            static_cast<const S*>(own.centerness.data) + image * own.centerness.image_stride,
            classes};
  }

  // Gives an entry the slot of its rank. An entry of -1 leaves the slot empty.
  template <class S, Scoring Kind, class T = Compute<S>>
  RCNN_INLINE void enter(int64_t contest, int level, int64_t rank, int64_t entry) const {
    const OneStageLevel& own = levels[level];
    const int64_t image = uint32_t(contest) / uint32_t(contests_per_image);
    const int64_t slot =
        (contest - image * contests_per_image) * slots_per_contest + own.first_slot + rank;
    if (entry < 0) return list.skip(image, slot);
    const T merit = locate<S>(contest, level).template merit<Kind>(entry);
    if (!(merit > T(least_merit))) return list.skip(image, slot);

    constexpr bool kByClass = Kind == Scoring::kProbabilities;
    const uint32_t anchor = kByClass ? uint32_t(entry) : uint32_t(entry) / classes;
    const uint32_t label = kByClass ? class_of(contest) : uint32_t(entry) % classes;
    const auto delta = [&](int i) {
      return read_element<T>(own.deltas.data, deltas_dtype,
                             image * own.deltas.image_stride + 4 * int64_t{anchor} + i);
    };
    const Deltas<T> deltas = {delta(0), delta(1), delta(2), delta(3)};
    const Box<T> origin = static_cast<const Box<T>*>(own.anchors)[anchor];
    const Box<T> box = deltas_are_distances ? list.coding.decode_distances(deltas, origin)
                                            : list.coding.decode(deltas, origin);
    const T score = Kind == Scoring::kLogitsWithCenterness ? T(sqrt(merit)) : merit;
    list.add_decoded(image, slot, box, score, label, label);
  }

 private:
  RCNN_INLINE uint32_t class_of(int64_t contest) const {
    return uint32_t(contest) % uint32_t(contests_per_image) + 1;
  }
};

// Calls `body` with a value of the scores' type, and with the scoring as a constant.
template <class Body>
void with_scoring(const OneStageParams& p, Body body) {
  with_storage_type(p.scores_dtype, [&](auto type) {
    if (p.scoring == Scoring::kLogits)
      return body(type, std::integral_constant<Scoring, Scoring::kLogits>());
    if (p.scoring == Scoring::kLogitsWithCenterness)
      return body(type, std::integral_constant<Scoring, Scoring::kLogitsWithCenterness>());
    body(Compute<decltype(type)>(), std::integral_constant<Scoring, Scoring::kProbabilities>());
  });
}

// Probabilities are of the list's dtype.
void select_one_stage(const OneStageParams& params, Device& device);

}  // namespace rcnn
