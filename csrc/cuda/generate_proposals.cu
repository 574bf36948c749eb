#include "cuda/for_each.cuh"
#include "cuda/sort.cuh"
#include "kernels/generate_proposals.h"

namespace rcnn {
namespace {

template <class T>
struct LogitKey {
  using Key = Bits<T>;
  ProposalParams p;

  __device__ MaybeKey<Key> operator()(int64_t image, int level, int64_t index) const {
    return {rank_key(p.logit<T>(image, level, p.locate(level, uint32_t(index)))), true};
  }
};

template <class T>
struct Propose {
  ProposalParams p;
  Segments segments;
  const uint32_t* ranked;

  __device__ void operator()(int64_t at) const {
    const int64_t image = at / p.list.count;
    int64_t rank = at % p.list.count;
    int level = 0;
    while (rank >= p.levels[level].slots) rank -= p.levels[level++].slots;
    p.propose<T>(image, level, rank, ranked[segments.offset(image, level) + rank]);
  }
};

}  // namespace

void select_proposals(const ProposalParams& p, Device& device) {
  Segments segments = {p.list.batch, p.level_count, {0}};
  int64_t most_slots = 0;
  for (int level = 0; level < p.level_count; ++level) {
    segments.starts[level + 1] = segments.starts[level] + p.levels[level].anchors();
    most_slots = larger(most_slots, p.levels[level].slots);
  }
  with_compute_type(p.list.dtype, [&](auto type) {
    using T = decltype(type);
    const uint32_t* ranked = sort_segments(device, segments, most_slots, LogitKey<T>{p}).indices;
    for_each_item(device, p.list.batch * p.list.count, Propose<T>{p, segments, ranked});
  });
}

}  // namespace rcnn
