#include "cuda/block.cuh"
#include "kernels/match_boxes.h"

namespace rcnn {
namespace {

constexpr int kThreads = 256;

// An IoU is never negative, so its bits order as it does, and an integer atomicMax takes the best.
template <class T>
using Best = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;

// Encloses the warp's boxes, but for those with a NaN, which overlap nothing.
template <class T>
__device__ __forceinline__ Box<T> enclose_warp(const SizedBox<T>& own) {
  const Box<T> box =
      own.area == own.area ? own.box : Box<T>{kLargest<T>, kLargest<T>, -kLargest<T>, -kLargest<T>};
  const auto least = [](T a, T b) { return quick_smaller(a, b); };
  const auto most = [](T a, T b) { return quick_larger(a, b); };
  return {reduce_warp(box.x1, least), reduce_warp(box.y1, least), reduce_warp(box.x2, most),
          reduce_warp(box.y2, most)};
}

// A thread matches one box. Consecutive anchors are close together, so a warp first drops the
// truths that miss all of its own. With `rescue` this runs twice: to find each truth's best IoU,
// and then to label.
template <class T, bool FindsBest>
RCNN_KERNEL(kThreads) match(const MatchParams p, Best<T>* truth_best) {
  RCNN_SHARED(truths, SizedBox<T>[kThreads]);
  RCNN_SHARED(tile_best, Best<T>[kThreads]);
  const int64_t i = global_thread();
  const int thread = threadIdx.x;
  const SizedBox<T> own = sized(i < p.count ? static_cast<const Box<T>*>(p.boxes)[i] : Box<T>{});
  const Box<T> reach = enclose_warp(own);
  T best_iou = 0;
  int best_truth = 0;
  bool rescued = false;
  for (int64_t first = 0; first < p.truth_count; first += kThreads) {
    const int count = int(smaller<int64_t>(kThreads, p.truth_count - first));
    if (thread < count) {
      truths[thread] = sized(static_cast<const Box<T>*>(p.truths)[first + thread]);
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
          const T most = reduce_warp(overlap, [](T a, T b) { return quick_larger(a, b); });
          if (own_lane() == 0) atomicMax(tile_best + t, bit_cast<Best<T>>(most));
        } else if (overlap > 0) {
          rescued |= bit_cast<Best<T>>(overlap) == tile_best[t];
          if (overlap > best_iou) best_truth = int(first + t);
          best_iou = larger(overlap, best_iou);
        }
      });
    }
    __syncthreads();
    if (FindsBest && thread < count && tile_best[thread]) {
      atomicMax(truth_best + first + thread, tile_best[thread]);
    }
  }
  if (!FindsBest && i < p.count)
    p.matches[i] = rescued ? best_truth : p.label(best_iou, best_truth);
}

}  // namespace

void match_boxes(const MatchParams& p, Device& device) {
  const unsigned blocks = grid_size(ceil_div(p.count, kThreads));
  with_compute_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    Best<T>* truth_best = nullptr;
    if (p.rescue) {
      truth_best = device.scratch<Best<T>>(p.truth_count);
      device.zero(truth_best, p.truth_count * sizeof *truth_best);
      launch(device, match<T, true>, blocks, kThreads, p, truth_best);
    }
    launch(device, match<T, false>, blocks, kThreads, p, truth_best);
  });
}

}  // namespace rcnn
