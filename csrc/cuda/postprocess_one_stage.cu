#include "cuda/for_each.cuh"
#include "cuda/select.cuh"
#include "kernels/postprocess_one_stage.h"

namespace rcnn {
namespace {

template <class S, Scoring Kind, class T = Compute<S>>
struct MeritKey {
  using Key = Bits<T>;
  OneStageParams p;

  __device__ auto of_segment(int64_t contest, int level) const {
    return [entries = p.locate<S>(contest, level), least = T(p.least_merit)](int64_t entry) {
      const T merit = entries.template merit<Kind>(entry);
      return MaybeKey<Key>{rank_key(merit), merit > least};
    };
  }
};

template <class S, Scoring Kind>
struct Enter {
  OneStageParams p;
  Selected selected;

  __device__ void operator()(int64_t at) const {
    const int64_t contest = at / p.slots_per_contest;
    int64_t rank = at % p.slots_per_contest;
    int level = 0;
    while (rank >= p.levels[level].slots) rank -= p.levels[level++].slots;
    p.enter<S, Kind>(contest, level, rank, selected.index(contest, level, rank));
  }
};

}  // namespace

void select_one_stage(const OneStageParams& p, Device& device) {
  Segments segments = {p.list.batch * p.contests_per_image, p.level_count, {0}};
  int64_t most_slots = 0;
  for (int level = 0; level < p.level_count; ++level) {
    segments.starts[level + 1] = segments.starts[level] + p.entries(level);
    most_slots = larger(most_slots, p.levels[level].slots);
  }
  with_scoring(p, [&](auto type, auto kind) {
    using S = decltype(type);
    constexpr Scoring kKind = decltype(kind)::value;
    const Selected selected = select_best(device, segments, most_slots, MeritKey<S, kKind>{p});
    for_each_item(device, p.list.batch * p.list.count, Enter<S, kKind>{p, selected});
  });
}

}  // namespace rcnn
