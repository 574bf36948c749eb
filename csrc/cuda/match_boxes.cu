#include "cuda/warp_boxes.cuh"
#include "kernels/box_type.h"
#include "kernels/match_boxes.h"

namespace rcnn {
namespace {

constexpr int kThreads = 256;

// An IoU is never negative, so its bits order as it does, and an integer atomicMax takes the best.
template <class T>
using Best = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;

// What a box has learnt from the truths so far, which it meets in their order.
template <class T>
struct Progress {
  T best_iou = 0;
  int best_truth = 0;
  bool rescued = false;

  // `truth_best` is the truth's best IoU with any box, or 0 if nothing is rescued.
  __device__ __forceinline__ void meet(int truth, T overlap, Best<T> truth_best) {
    if (!(overlap > 0)) return;
    rescued |= bit_cast<Best<T>>(overlap) == truth_best;
    if (overlap > best_iou) best_truth = truth;
    best_iou = larger(overlap, best_iou);
  }

  __device__ __forceinline__ int64_t match(const MatchParams& p) const {
    return rescued ? best_truth : p.label(best_iou, best_truth);
  }
};

// A thread matches one box. Consecutive anchors are close together, so a warp first drops the
// truths that miss all of its own. With `rescue` this runs twice: to find each truth's best IoU,
// and then to label.
template <class Stored, bool FindsBest, class T = NumberOf<Stored>>
RCNN_KERNEL(kThreads) match_by_threads(const MatchParams p, Best<T>* truth_best) {
  RCNN_SHARED(truths, SizedOf<Stored>[kThreads]);
  RCNN_SHARED(tile_best, Best<T>[kThreads]);
  const int64_t i = global_thread();
  const int thread = threadIdx.x;
  const SizedOf<Stored> own =
      sized(i < p.count ? static_cast<const Stored*>(p.boxes)[i] : Stored{});
  // A box with a NaN overlaps nothing.
  const Box<T> reach = enclose_warp(own.area == own.area ? own.box : encloses_nothing<T>());
  Progress<T> progress;
  for (int64_t first = 0; first < p.truth_count; first += kThreads) {
    const int count = int(smaller<int64_t>(kThreads, p.truth_count - first));
    if (thread < count) {
      truths[thread] = sized(static_cast<const Stored*>(p.truths)[first + thread]);
      tile_best[thread] = !FindsBest && p.rescue ? truth_best[first + thread] : 0;
    }
    __syncthreads();
    for (int word = 0; word < count; word += kWarp) {
      const Box<T> common = common_part(truths[smaller(word + own_lane(), count - 1)].box, reach);
      const bool near = word + own_lane() < count && common.x1 < common.x2 && common.y1 < common.y2;
      for_each_bit(__ballot_sync(kAllLanes, near), [&](int bit) {
        const int t = word + bit;
        const T overlap = iou(truths[t], own);
        if constexpr (FindsBest) {
          const T most = most_of_warp(overlap);
          if (own_lane() == 0) atomicMax(tile_best + t, bit_cast<Best<T>>(most));
        } else {
          progress.meet(int(first + t), overlap, tile_best[t]);
        }
      });
    }
    __syncthreads();
    if (FindsBest && thread < count && tile_best[thread]) {
      atomicMax(truth_best + first + thread, tile_best[thread]);
    }
  }
  if (!FindsBest && i < p.count) p.matches[i] = progress.match(p);
}

// The same, with a warp for each box, whose lanes share out the truths.
template <class Stored, bool FindsBest, class T = NumberOf<Stored>>
RCNN_KERNEL(kThreads) match_by_warps(const MatchParams p, Best<T>* truth_best) {
  const int64_t i = global_thread() / kWarp;
  if (i >= p.count) return;
  const SizedOf<Stored> own = sized(static_cast<const Stored*>(p.boxes)[i]);
  Progress<T> lane;
#pragma unroll 4
  for (uint32_t t = own_lane(); t < uint32_t(p.truth_count); t += kWarp) {
    const T overlap = iou(sized(static_cast<const Stored*>(p.truths)[t]), own);
    if constexpr (FindsBest) {
      if (overlap > 0) atomicMax(truth_best + t, bit_cast<Best<T>>(overlap));
    } else {
      lane.meet(int(t), overlap, p.rescue ? truth_best[t] : 0);
    }
  }
  if constexpr (!FindsBest) {
    const T best_iou = most_of_warp(lane.best_iou);
    const Progress<T> all = {best_iou,
                             least_of_warp(lane.best_iou == best_iou ? lane.best_truth : INT32_MAX),
                             __any_sync(kAllLanes, lane.rescued) != 0};
    if (own_lane() == 0) p.matches[i] = all.match(p);
  }
}

}  // namespace

void match_boxes(const MatchParams& p, Device& device) {
  // Few boxes do not fill the GPU with a thread each, and few truths do not fill a warp.
  const bool by_warps = p.count <= 1 << 15 && p.truth_count >= kWarp / 2;
  const unsigned blocks = grid_size(ceil_div(p.count * (by_warps ? kWarp : 1), kThreads));
  with_box_type(p.dtype, p.rotated, [&](auto box) {
    using Stored = decltype(box);
    using T = NumberOf<Stored>;
    Best<T>* truth_best = nullptr;
    if (p.rescue) {
      truth_best = device.zeroed_scratch<Best<T>>(p.truth_count);
      launch(device, by_warps ? match_by_warps<Stored, true> : match_by_threads<Stored, true>,
             blocks, kThreads, p, truth_best);
    }
    launch(device, by_warps ? match_by_warps<Stored, false> : match_by_threads<Stored, false>,
           blocks, kThreads, p, truth_best);
  });
}

}  // namespace rcnn
