// The order in which NMS takes an image's candidates, and how it ends its output.
#pragma once

#include "cuda/nms_rule.cuh"
#include "cuda/sort.cuh"

namespace rcnn {

template <class Score>
struct ScoreKey {
  using Key = Bits<Score>;
  static constexpr Key kAbsent = ~Key{0};  // goes after every candidate's
  NmsParams p;

  __device__ MaybeKey<Key> operator()(int64_t image, int, int64_t i) const {
    const int64_t at = image * p.count + i;
    if (!p.is_candidate<Score>(at)) return {kAbsent, false};
    return {rank_key(static_cast<const Score*>(p.scores)[at]), true};
  }
};

// Sorts each image's candidates, and drops the rest.
template <class KeyOf>
auto sort_candidates(const NmsParams& p, Device& device, const KeyOf& key_of) {
  return sort_segments(device, {p.batch, 1, {0, p.count}}, p.count, key_of);
}

// The whole block calls this, once `kept` indices are written or about to be.
__device__ __forceinline__ void finish_output(const NmsParams& p, int64_t image, int64_t kept) {
  if (threadIdx.x == 0) p.kept_counts[image] = kept;
  for (int64_t i = kept + threadIdx.x; i < p.max_output; i += blockDim.x) {
    p.kept[image * p.max_output + i] = -1;
  }
}

}  // namespace rcnn
