// Picks one of three ways to run NMS, from the shapes alone. None waits for the host.
#include "cuda/nms_chunks.cuh"
#include "cuda/nms_tiles.cuh"
#include "cuda/nms_unsorted.cuh"

namespace rcnn {
namespace {

// Beyond this, comparing every pair should cost more than the sort that it saves. An estimate.
constexpr int64_t kMostUnsortedImages = 8;

template <class Score, class Rule>
void run(const NmsParams& p, const Rule& rule, Device& device) {
  using T = typename Rule::T;
  if constexpr (std::is_same_v<Rule, UprightRule<T>>) {
    // The tiles are tuned from GPU profiles. Up to here, no other way is known to be quicker.
    if (p.count <= chunks::kMostWinnersToScan || p.max_output <= tiled::kFewKept<T>) {
      return tiled::run<Score, T>(p, device);
    }
  } else if (p.count <= kStretch && p.batch <= kMostUnsortedImages) {
    return unsorted::run<Score>(p, rule, device);
  }
  chunks::run<Score>(p, rule, device);
}

}  // namespace

void nms(const NmsParams& p, Device& device) {
  with_rule(p, [&](auto rule) {
    with_compute_type(p.score_dtype, [&](auto score) { run<decltype(score)>(p, rule, device); });
  });
}

}  // namespace rcnn
