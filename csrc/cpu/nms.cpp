#include "kernels/nms.h"

#include <span>

#include "cpu/box_tree.h"
#include "cpu/threads.h"

namespace rcnn {
namespace {

constexpr double kCandidateCost = 100;

// Compares a vector of candidates with every kept box, which needs no branch that is hard to
// predict.
template <class Stored>
class KeptList {
 public:
  using T = NumberOf<Stored>;
  using V = Vec<T>;
  static constexpr int L = kLanes<V>, kLongest = (std::is_same_v<Stored, Box<T>> ? 24 : 4) * L;

  explicit KeptList(T threshold) : threshold_(threshold) {}

  std::span<const SizedOf<Stored>> boxes() const { return {kept_, size_t(count_)}; }

  // Those of the `alive` candidates that no kept box suppresses.
  RCNN_INLINE uint32_t spare(const SizedLanes<Stored>& candidates, uint32_t alive) const {
    for (int first = 0; first < count_ && alive; first += 64) {
      V most{};
      for (int i = first; i < smaller(count_, first + 64); ++i) {
        most = larger(most, iou_from(splat<V>(threshold_), broadcast(kept_[i]), candidates));
      }
      alive &= not_above(most);
    }
    return alive;
  }

  // Returns the candidates that `box` spares.
  RCNN_INLINE uint32_t add(const Stored& box, const SizedLanes<Stored>& candidates) {
    return not_above(
        iou_from(splat<V>(threshold_), broadcast(kept_[count_++] = sized(box)), candidates));
  }

 private:
  RCNN_INLINE uint32_t not_above(V overlap) const {
    return ~lanes_greater(overlap, splat<V>(threshold_));
  }

  SizedOf<Stored> kept_[kLongest + L];
  int count_ = 0;
  T threshold_;
};

// Greedy NMS on boxes in rank order, which it may overwrite. Calls `keep(position)` at most `limit`
// times. Once the kept boxes are too many for a list, a tree of the remaining candidates takes
// over.
template <class Stored, class T, class Keep>
void suppress(Stored* boxes, int64_t count, T threshold, int64_t limit, Keep keep) {
  using V = Vec<T>;
  constexpr int L = kLanes<V>;
  KeptList<Stored> kept(threshold);
  const auto has_room = [&](int64_t next) {
    const bool far_to_go = smaller(count, 3 * limit) > 24 * next;
    return int(kept.boxes().size()) < KeptList<Stored>::kLongest / (far_to_go ? 4 : 1);
  };
  int64_t next = 0;
  for (; next < count && has_room(next); next += L) {
    const SizedLanes<Stored> candidates = sized(load_boxes(boxes + next, count - next));
    for (uint32_t alive = kept.spare(candidates, first_lanes<V>(count - next)); alive;) {
      const int64_t position = next + __builtin_ctz(alive);
      keep(position);
      if (--limit == 0) return;
      alive &= (alive - 1) & kept.add(boxes[position], candidates);
    }
  }
  if (next >= count) return;

  // In a crowd, the list drops candidates sooner than a tree could be built for them.
  Buffer<uint32_t> positions(count - next);
  int64_t left = 0, first = next;
  for (; first < count && (first - next < 16 * L || 5 * left < 4 * (first - next)); first += L) {
    const uint32_t alive =
        kept.spare(sized(load_boxes(boxes + first, count - first)), first_lanes<V>(count - first));
    for_each_bit(alive, [&](int lane) { positions[left++] = uint32_t(first + lane); });
  }
  const bool all_filtered = first >= count;
  while (first < count) positions[left++] = uint32_t(first++);
  if (left == 0) return;
  for (int64_t i = 0; i < left; ++i) boxes[i] = boxes[positions[i]];

  BoxTree<Stored> tree(boxes, left, threshold);
  if (!all_filtered) {
    for (const SizedOf<Stored>& box : kept.boxes()) tree.suppress_with(box);
  }
  for (int64_t i = 0; i < left; ++i) {
    if (tree.is_suppressed(i)) continue;
    keep(positions[i]);
    if (--limit == 0) return;
    if (!tree.is_known_lonely(i)) tree.suppress_with(sized(boxes[i]));
  }
}

// NMS on the first `count` of `ranked`. Writes the kept indices and returns their number.
template <class Stored, class Key>
int64_t suppress_best(const NmsParams& p, int64_t image, const Keyed<Key>* ranked, int64_t count) {
  using T = NumberOf<Stored>;
  const Stored* boxes = static_cast<const Stored*>(p.boxes) + image * p.count;
  const T threshold = T(p.iou_threshold);
  int64_t* kept = p.kept + image * p.max_output;
  int64_t kept_count = 0;
  Buffer<Stored> ordered(count);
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

template <class Stored, class Score>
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
    kept_count = suppress_best<Stored>(p, image, ranked.data(), done);
    if (kept_count == p.max_output) break;
  }
  std::fill(p.kept + image * p.max_output + kept_count, p.kept + (image + 1) * p.max_output, -1);
  p.kept_counts[image] = kept_count;
}

}  // namespace

void nms(const NmsParams& p, Device&) {
  with_box_type(p.box_dtype, p.rotated, [&](auto box) {
    with_compute_type(p.score_dtype, [&](auto score) {
      parallel_tasks(p.batch, kCandidateCost * p.batch * p.count, [&](int64_t image) {
        suppress_image<decltype(box), decltype(score)>(p, image);
      });
    });
  });
}

}  // namespace rcnn
