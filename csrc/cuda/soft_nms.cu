// Each choice depends on the one before, so a group is one block's work; groups run side by side.
#include "cuda/for_each.cuh"
#include "cuda/sort.cuh"
#include "kernels/soft_nms.h"

namespace rcnn {
namespace {

constexpr int kThreads = 512, kWarps = kThreads / kWarp, kMostBlocks = 1024;
constexpr int kInRegisters = 2;  // of a thread's boxes; the rest are read again at every step

struct GroupKey {
  using Key = uint64_t;
  const int64_t* groups;
  __device__ MaybeKey<Key> operator()(int64_t, int, int64_t i) const {
    return {groups ? Key(groups[i]) : 0, true};
  }
};

// Scores are never negative here, so their bits order as they do.
template <class T>
struct alignas(2 * sizeof(T)) Choice {
  Bits<T> score;  // 0: none
  uint32_t member;

  // Members come in their order, and the first wins a tie.
  __device__ __forceinline__ void offer(T other_score, uint32_t other) {
    if (bit_cast<Bits<T>>(other_score) > score) *this = {bit_cast<Bits<T>>(other_score), other};
  }

  __device__ __forceinline__ Choice best_of_warp() const {
    const Bits<T> best = most_of_warp(score);
    return {best, least_of_warp(score == best ? member : ~0u)};
  }
};

// `waiting` is indexed as `members`, and each entry is touched by one thread alone. Everywhere, a
// score of 0 marks a box that is out.
template <class T>
__device__ __forceinline__ void run_group(const SoftNmsParams& p, const uint32_t* members,
                                          uint32_t begin, uint32_t end, T* waiting,
                                          T* final_scores) {
  RCNN_SHARED(per_warp, Choice<T>[2][kWarps]);  // steps take turns, so that one barrier does
  const auto box_of = [&](uint32_t i) {
    return sized(static_cast<const Box<T>*>(p.boxes)[members[i]]);
  };
  const auto unless_out = [&](T score) { return score > T(p.score_threshold) ? score : T(0); };
  const auto first_score = [&](uint32_t i) {
    final_scores[members[i]] = 0;
    return unless_out(static_cast<const T*>(p.scores)[members[i]]);
  };
  const uint32_t first_held = begin + threadIdx.x,
                 first_other = first_held + kInRegisters * kThreads;
  SizedBox<T> boxes[kInRegisters] = {};
  T scores[kInRegisters] = {};
#pragma unroll
  for (int k = 0; k < kInRegisters; ++k) {
    if (first_held + k * kThreads >= end) continue;
    boxes[k] = box_of(first_held + k * kThreads);
    scores[k] = first_score(first_held + k * kThreads);
  }
  for (uint32_t i = first_other; i < end; i += kThreads) waiting[i] = first_score(i);
  __syncthreads();  // the last group may still be reading

  SizedBox<T> last_box{};
  uint32_t last = end;
  for (int side = 0;; side = !side) {
    Choice<T> own{};
    const auto step = [&](uint32_t i, const SizedBox<T>& box, T score) {
      if (i == last) {
        final_scores[members[i]] = score;
        return T(0);
      }
      const T overlap = iou(last_box, box);
      if (overlap > 0) score = unless_out(score * p.decay(overlap));
      own.offer(score, i);
      return score;
    };
#pragma unroll
    for (int k = 0; k < kInRegisters; ++k) {
      if (scores[k] > 0) scores[k] = step(first_held + k * kThreads, boxes[k], scores[k]);
    }
    for (uint32_t i = first_other; i < end; i += kThreads) {
      const T before = waiting[i], after = before > 0 ? step(i, box_of(i), before) : before;
      if (after != before) waiting[i] = after;
    }
    own = own.best_of_warp();
    if (own_lane() == 0) per_warp[side][threadIdx.x / kWarp] = own;
    __syncthreads();
    const Choice<T> best = per_warp[side][own_lane() % kWarps].best_of_warp();
    if (best.score == 0) return;
    last = best.member;
    last_box = box_of(last);
  }
}

// A block takes the groups that start in its share of `members`.
template <class T>
RCNN_KERNEL(kThreads) run_groups(const SoftNmsParams p, const Runs<uint64_t> members, T* waiting, T* final_scores) {
  const int64_t share = ceil_div(p.count, gridDim.x),
                stop = smaller(p.count, (blockIdx.x + 1) * share);
  const auto end_of_group = [&](int64_t inside) {
    const uint64_t* keys = members.keys + inside;
    return inside +
           count_while(uint32_t(p.count - inside), [&](uint32_t i) { return keys[i] == keys[0]; });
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
