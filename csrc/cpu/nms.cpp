#include "kernels/nms.h"

#include "cpu/box_tree.h"
#include "cpu/threads.h"

namespace rcnn {
namespace {

constexpr double kCandidateCost = 100;

// The boxes kept so far, while they are few enough for a scan to beat a tree.
template <class T>
class KeptList {
 public:
  static constexpr int L = kLanes<Vec<T>>, kCapacity = 48 * L;

  int size() const { return size_; }
  SizedBox<T> operator[](int i) const { return sized(box_in_lane(vectors_[i / L].box, i % L)); }

  RCNN_INLINE bool suppresses(const SizedBox<Vec<T>>& box, Vec<T> threshold) const {
    for (int v = 0; v * L < size_; ++v) {
      if (lanes_greater(iou(vectors_[v], box), threshold)) return true;
    }
    return false;
  }

  // Fills all the remaining lanes: a vector load just after a one-lane store would stall.
  RCNN_INLINE void add(const SizedBox<Vec<T>>& box) {
    SizedBox<Vec<T>>& last = vectors_[size_ / L];
    if (size_ % L == 0) last = box;
    const auto old = lane_numbers<Vec<T>>() < size_ % L;
    last = {{old ? last.box.x1 : box.box.x1, old ? last.box.y1 : box.box.y1,
             old ? last.box.x2 : box.box.x2, old ? last.box.y2 : box.box.y2},
            old ? last.area : box.area};
    ++size_;
  }

 private:
  SizedBox<Vec<T>> vectors_[kCapacity / L];
  int size_ = 0;
};

// Greedy NMS on boxes in rank order. Calls `keep(position)` at most `limit` times.
template <class T, class Keep>
void suppress(const Box<T>* boxes, int64_t count, T threshold, int64_t limit, Keep keep) {
  KeptList<T> list;
  int64_t next = 0;
  for (; next < count && list.size() < list.kCapacity; ++next) {
    const SizedBox<Vec<T>> box = broadcast(sized(boxes[next]));
    if (list.suppresses(box, splat<Vec<T>>(threshold))) continue;
    list.add(box);
    keep(next);
    if (--limit == 0) return;
  }
  if (next == count) return;

  BoxTree<T> tree(boxes + next, count - next, threshold);
  for (int i = 0; i < list.size(); ++i) tree.suppress_with(list[i]);
  for (int64_t i = next; i < count; ++i) {
    if (tree.is_suppressed(i - next)) continue;
    keep(i);
    if (--limit == 0) return;
    tree.suppress_with(sized(boxes[i]));
  }
}

// NMS on the first `count` of `ranked`. Writes the kept indices and returns their number.
template <class T, class Key>
int64_t suppress_best(const NmsParams& p, int64_t image, const Keyed<Key>* ranked, int64_t count) {
  const Box<T>* boxes = static_cast<const Box<T>*>(p.boxes) + image * p.count;
  const T threshold = T(p.iou_threshold);
  int64_t* kept = p.kept + image * p.max_output;
  int64_t kept_count = 0;
  Buffer<Box<T>> ordered(count);
  if (!p.groups) {
    for (int64_t i = 0; i < count; ++i) ordered[i] = boxes[ranked[i].index];
    suppress(ordered.data(), count, threshold, p.max_output,
             [&](int64_t rank) { kept[kept_count++] = ranked[rank].index; });
    return kept_count;
  }

  Sorter<uint64_t> members(count);
  for (int64_t i = 0; i < count; ++i) members.add(p.groups[image * p.count + ranked[i].index], i);
  members.sort();
  const std::vector<int64_t> starts = run_starts(members);
  // Flags go by position first: by rank, threads would fight over cache lines.
  std::vector<uint8_t> by_position(count), by_rank(count);
  const int64_t groups = starts.size() - 1;
  parallel_pieces(groups, ceil_div(groups, 256), kCandidateCost * count, [&](int64_t a, int64_t b) {
    for (int64_t i = starts[a]; i < starts[b]; ++i) {
      ordered[i] = boxes[ranked[members[i].index].index];
    }
    for (int64_t group = a; group < b; ++group) {
      uint8_t* flags = by_position.data() + starts[group];
      suppress(ordered.data() + starts[group], starts[group + 1] - starts[group], threshold,
               p.max_output, [=](int64_t position) { flags[position] = 1; });
    }
  });
  for (int64_t i = 0; i < count; ++i) by_rank[members[i].index] = by_position[i];
  for (int64_t rank = 0; rank < count && kept_count < p.max_output; ++rank) {
    kept[kept_count] = ranked[rank].index;
    kept_count += by_rank[rank];
  }
  return kept_count;
}

template <class T, class Score>
void suppress_image(const NmsParams p, int64_t image) {
  const Score* scores = static_cast<const Score*>(p.scores) + image * p.count;
  Sorter<Bits<Score>> ranked(p.count);
  for (int64_t i = 0; i < p.count; ++i) {
    if (p.is_candidate<Score>(image * p.count + i)) ranked.add(rank_key(scores[i]), i);
  }
  ranked.sort();

  // A box's fate depends on better boxes alone, so a small output seldom needs them all.
  int64_t kept_count = 0;
  for (int64_t best = 3 * p.max_output, done = 0; done < ranked.size(); best *= 4) {
    done = 2 * best > ranked.size() ? ranked.size() : best;
    kept_count = suppress_best<T>(p, image, ranked.data(), done);
    if (kept_count == p.max_output) break;
  }
  std::fill(p.kept + image * p.max_output + kept_count, p.kept + (image + 1) * p.max_output, -1);
  p.kept_counts[image] = kept_count;
}

}  // namespace

void nms(const NmsParams& p, Device&) {
  with_compute_type(p.box_dtype, [&](auto box) {
    with_compute_type(p.score_dtype, [&](auto score) {
      parallel_tasks(p.batch, kCandidateCost * p.batch * p.count, [&](int64_t image) {
        suppress_image<decltype(box), decltype(score)>(p, image);
      });
    });
  });
}

}  // namespace rcnn
