// Picks one of three ways to run NMS, from the shapes alone. None waits for the host.
#include "cuda/nms_chunks.cuh"
#include "cuda/nms_few.cuh"
#include "cuda/nms_unsorted.cuh"

namespace rcnn {
namespace {

// Beyond this, comparing every pair takes longer than the sort that it saves.
constexpr int64_t kMostUnsortedImages = 8;

template <class Score, class Rule>
void run(const NmsParams& p, const Rule& rule, Device& device) {
  const bool needs_no_sort = p.count <= kStretch && p.batch <= kMostUnsortedImages;
  // A rotated box's test is too much work for one block, and its shape too large for shared memory.
  if constexpr (std::is_same_v<Rule, UprightRule<typename Rule::T>>) {
    if (p.count <= few::kChunk || (!needs_no_sort && p.max_output <= few::kMostKept<Rule>)) {
      return few::run<Score>(p, rule, device);
    }
  }
  if (needs_no_sort) return unsorted::run<Score>(p, rule, device);
  chunks::run<Score>(p, rule, device);
}

}  // namespace

void nms(const NmsParams& p, Device& device) {
  with_rule(p, [&](auto rule) {
    with_compute_type(p.score_dtype, [&](auto score) { run<decltype(score)>(p, rule, device); });
  });
}

}  // namespace rcnn
