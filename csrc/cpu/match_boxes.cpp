// Boxes are taken a block at a time. Anchors that are neighbours in memory are neighbours in the
// image too, so most truths miss a block's bounds altogether and are skipped.
#include "kernels/match_boxes.h"

#include <mutex>
#include <vector>

#include "cpu/memory.h"
#include "cpu/rotated_lanes.h"
#include "cpu/threads.h"

namespace rcnn {
namespace {

template <class Stored>
class Matcher {
 public:
  explicit Matcher(const MatchParams& params)
      : p_(params),
        truths_(ceil_div(params.truth_count, L)),
        summaries_(ceil_div(params.count, kBlock)),
        truth_best_(params.truth_count) {
    const Stored* truths = static_cast<const Stored*>(params.truths);
    for (int64_t t = 0; t < params.truth_count; t += L) {
      truths_[t / L] = sized(load_boxes(truths + t, params.truth_count - t));
    }
  }

  void run() {
    constexpr int64_t kPiece = 16;
    const int64_t blocks = summaries_.size();
    const double cost = (4.0 * p_.truth_count + 80) * p_.count / L;
    std::mutex merging;
    share_tasks(ceil_div(blocks, kPiece), cost, [&](TaskQueue& queue) {
      std::vector<V> best(p_.truth_count);
      for (int64_t task; queue.take(task);) {
        for (int64_t b = task * kPiece; b < smaller(blocks, (task + 1) * kPiece); ++b) {
          label_block(b, best.data());
        }
      }
      const std::lock_guard lock(merging);
      for (int64_t t = 0; t < p_.truth_count; ++t) {
        truth_best_[t] = larger(truth_best_[t], fold_lanes(best[t], larger<T>));
      }
    });
    if (!p_.rescue) return;
    parallel_pieces(blocks, kPiece, cost / 4, [&](int64_t begin, int64_t end) {
      for (int64_t b = begin; b < end; ++b) rescue_in_block(b);
    });
  }

 private:
  using T = NumberOf<Stored>;
  using V = Vec<T>;
  static constexpr int L = kLanes<V>, kBlock = 128, kVectors = kBlock / L;

  struct Summary {
    Box<T> bounds;
    T best_iou;
  };

  struct Block {
    SizedLanes<Stored> boxes[kVectors];
    V best_iou[kVectors];
    Indices<V> best_truth[kVectors];
    int64_t first, count;
  };

  void read_block(int64_t index, Block& block) const {
    block.first = index * kBlock;
    block.count = smaller<int64_t>(kBlock, p_.count - block.first);
    const Stored* boxes = static_cast<const Stored*>(p_.boxes) + block.first;
    for (int v = 0; v < kVectors; ++v) {
      block.boxes[v] =
          sized(load_boxes(boxes + smaller<int64_t>(v * L, block.count), block.count - v * L));
      block.best_iou[v] = V{};
      block.best_truth[v] = Indices<V>{};
    }
  }

  // Calls `visit(truth)` for each truth that meets `bounds`, in order.
  template <class Visit>
  RCNN_INLINE void for_each_truth_in(const Box<T>& bounds, Visit visit) const {
    const Box<V> all = broadcast(sized(bounds)).box;
    for (int64_t first = 0; first < p_.truth_count; first += L) {
      const Box<V> common = common_part(truths_[first / L].box, all);
      const uint32_t present = first_lanes<V>(p_.truth_count - first);
      for_each_bit(present & lanes_greater(smaller(common.width(), common.height()), V{}),
                   [&](int lane) { visit(first + lane); });
    }
  }

  // Calls `visit(truth, vector, its IoUs)` along the way. IoUs under `floor(truth, vector)` may be
  // 0.
  template <class Floor, class Visit>
  RCNN_INLINE void find_best(Block& block, const Box<T>& bounds, Floor floor, Visit visit) const {
    for_each_truth_in(bounds, [&](int64_t t) {
      const SizedLanes<Stored> truth = broadcast(box_in_lane(truths_[t / L], t % L));
      for (int v = 0; v < kVectors; ++v) {
        const V overlap = iou_from(floor(t, v), truth, block.boxes[v]);
        block.best_truth[v] =
            overlap > block.best_iou[v] ? splat<Indices<V>>(t) : block.best_truth[v];
        block.best_iou[v] = larger(overlap, block.best_iou[v]);
        visit(t, v, overlap);
      }
    });
  }

  void label_block(int64_t index, V* truth_best) {
    Block block;
    read_block(index, block);
    const V far = splat<V>(kLargest<T>);
    Box<V> lanes = {far, far, -far, -far};
    for (const SizedLanes<Stored>& boxes : block.boxes)
      lanes = enclosure(boxes.box, lanes);  // drops NaN
    const Box<T> bounds = {fold_lanes(lanes.x1, smaller<T>), fold_lanes(lanes.y1, smaller<T>),
                           fold_lanes(lanes.x2, larger<T>), fold_lanes(lanes.y2, larger<T>)};
    const auto least_that_matters = [&](int64_t t, int v) {
      const V to_the_box = larger(block.best_iou[v], splat<V>(T(p_.low_threshold)));
      return p_.rescue ? smaller(truth_best[t], to_the_box) : to_the_box;
    };
    find_best(block, bounds, least_that_matters,
              [=](int64_t t, int, V overlap) { truth_best[t] = larger(truth_best[t], overlap); });
    V best{};
    for (int v = 0; v < kVectors; ++v) {
      best = larger(best, block.best_iou[v]);
      if (v * L >= block.count) continue;
      store_first_labels(p_.matches + block.first + v * L,
                         p_.label(block.best_iou[v], block.best_truth[v]), block.count - v * L);
    }
    summaries_[index] = {bounds, fold_lanes(best, larger<T>)};
  }

  // `store_first` has no room for a vector that widens.
  static RCNN_INLINE void store_first_labels(int64_t* to, Indices<V> labels, int64_t count) {
    if (count >= L) return store(to, labels);
    for (int lane = 0; lane < count; ++lane) to[lane] = labels[lane];
  }

  void rescue_in_block(int64_t index) const {
    const Summary& summary = summaries_[index];
    bool may_hold_a_best = false;
    for_each_truth_in(summary.bounds, [&](int64_t t) {
      may_hold_a_best |= truth_best_[t] > 0 && truth_best_[t] <= summary.best_iou;
    });
    if (!may_hold_a_best) return;
    Block block;
    read_block(index, block);
    uint32_t rescued[kVectors] = {};
    const auto least_that_matters = [&](int64_t t, int v) {
      return smaller(splat<V>(truth_best_[t]), block.best_iou[v]);
    };
    find_best(block, summary.bounds, least_that_matters, [&](int64_t t, int v, V overlap) {
      rescued[v] |= lanes_greater(overlap, V{}) & ~lanes_greater(splat<V>(truth_best_[t]), overlap);
    });
    for (int v = 0; v < kVectors; ++v) {
      for_each_bit(rescued[v], [&](int lane) {
        p_.matches[block.first + v * L + lane] = block.best_truth[v][lane];
      });
    }
  }

  const MatchParams p_;
  Buffer<SizedLanes<Stored>> truths_;
  std::vector<Summary> summaries_;
  std::vector<T> truth_best_;
};

}  // namespace

void match_boxes(const MatchParams& p, Device&) {
  with_box_type(p.dtype, p.rotated, [&](auto box) { Matcher<decltype(box)>(p).run(); });
}

}  // namespace rcnn
