// Each choice depends on the one before, so a group is one block's work; groups run side by side.
#include "cuda/for_each.cuh"
#include "cuda/sort.cuh"
#include "kernels/soft_nms.h"

namespace rcnn {
namespace {

constexpr int kThreads = 512, kMostBlocks = 1024;

struct GroupKey {
  using Key = uint64_t;
  const int64_t* groups;
  __device__ MaybeKey<Key> operator()(int64_t, int, int64_t i) const {
    return {groups ? Key(groups[i]) : 0, true};
  }
};

// `waiting` is indexed as `members`, and each entry is touched by one thread alone. In it and in
// `final_scores`, 0 marks a box that is out.
template <class T>
__device__ void run_group(const SoftNmsParams& p, const uint32_t* members, uint32_t begin,
                          uint32_t end, T* waiting, T* final_scores) {
  const Box<T>* boxes = static_cast<const Box<T>*>(p.boxes);
  for (uint32_t i = begin + threadIdx.x; i < end; i += kThreads) {
    const T score = static_cast<const T*>(p.scores)[members[i]];
    waiting[i] = score > T(p.score_threshold) ? score : 0;
    final_scores[members[i]] = 0;
  }
  for (SizedBox<T> last{};;) {
    T own_score = 0;
    uint32_t own = end;
    for (uint32_t i = begin + threadIdx.x; i < end; i += kThreads) {
      T score = waiting[i];
      if (score == 0) continue;
      const T overlap = iou(last, sized(boxes[members[i]]));
      if (overlap > 0) {
        score *= p.decay(overlap);
        waiting[i] = score = score > T(p.score_threshold) ? score : 0;
      }
      if (score > own_score) own = i;
      own_score = larger(score, own_score);
    }
    const T best_score = reduce_block(own_score, T(0), [](T a, T b) { return larger(a, b); });
    if (best_score == 0) return;
    const uint32_t best = reduce_block(own_score == best_score ? own : end, end,
                                       [](uint32_t a, uint32_t b) { return smaller(a, b); });
    if (own == best) {
      final_scores[members[best]] = best_score;
      waiting[best] = 0;
    }
    last = sized(boxes[members[best]]);
  }
}

// A block takes the groups that start in its share of `members`.
template <class T>
RCNN_KERNEL(kThreads) run_groups(const SoftNmsParams p, const Runs<uint64_t> members, T* waiting, T* final_scores) {
  const int64_t share = ceil_div(p.count, gridDim.x),
                stop = smaller(p.count, (blockIdx.x + 1) * share);
  const auto end_of_group = [&](int64_t inside) {
    int64_t beyond = p.count;
    for (const uint64_t group = members.keys[inside]; beyond - inside > 1;) {
      const int64_t middle = (inside + beyond) / 2;
      (members.keys[middle] == group ? inside : beyond) = middle;
    }
    return beyond;
  };
  int64_t begin = blockIdx.x * share;
  if (begin > 0 && begin < stop) begin = end_of_group(begin - 1);
  while (begin < stop) {
    const int64_t end = end_of_group(begin);
    run_group(p, members.indices, uint32_t(begin), uint32_t(end), waiting, final_scores);
    begin = end;
  }
}

template <class T>
struct FinalKey {
  using Key = Bits<T>;
  const T* final_scores;
  __device__ MaybeKey<Key> operator()(int64_t, int, int64_t i) const {
    return {rank_key(final_scores[i]), final_scores[i] > 0};
  }
};

template <class T>
struct Report {
  SoftNmsParams p;
  Runs<Bits<T>> ranked;
  const T* final_scores;

  __device__ void operator()(int64_t rank) const {
    if (rank == 0) *p.kept_count = *ranked.lengths;
    if (rank >= *ranked.lengths) return;
    p.kept[rank] = ranked.indices[rank];
    static_cast<T*>(p.kept_scores)[rank] = final_scores[ranked.indices[rank]];
  }
};

}  // namespace

void soft_nms(const SoftNmsParams& p, Device& device) {
  const Segments all = {1, 1, {0, p.count}};
  const auto members = sort_segments(device, all, p.count, GroupKey{p.groups});
  with_compute_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    T* waiting = device.scratch<T>(2 * p.count);
    T* final_scores = waiting + p.count;
    const int64_t blocks = p.groups ? smaller<int64_t>(kMostBlocks, ceil_div(p.count, kWarp)) : 1;
    launch(device, run_groups<T>, grid_size(blocks), kThreads, p, members, waiting, final_scores);
    const auto ranked = sort_segments(device, all, p.count, FinalKey<T>{final_scores});
    for_each_item(device, p.count, Report<T>{p, ranked, final_scores});
  });
}

}  // namespace rcnn
