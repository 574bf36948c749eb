#include "kernels/nms.h"

#include "cpu/box_tree.h"
#include "cpu/threads.h"

namespace rcnn {
namespace {

constexpr double kCandidateCost = 100;

// Greedy NMS on boxes in rank order. Calls `keep(position)` at most `limit` times.
//
// A vector of candidates is compared with every kept box, which needs no branch that is hard to
// predict. Once the kept boxes are too many for that, a tree of the remaining candidates takes
// over.
template <class T, class Keep>
void suppress(const Box<T>* boxes, int64_t count, T threshold, int64_t limit, Keep keep) {
  using V = Vec<T>;
  constexpr int L = kLanes<V>, kMostScanned = 24 * L;
  SizedBox<T> kept[kMostScanned + L];
  int kept_count = 0;
  int64_t next = 0;
  for (; next < count && kept_count < kMostScanned; next += L) {
    if (kept_count > kMostScanned / 4 && smaller(count, 3 * limit) > 24 * next)
      break;  // it will come to that
    const SizedBox<V> candidates = sized(load_boxes(boxes + next, count - next));
    const auto not_above = [&](V overlap) { return ~lanes_greater(overlap, splat<V>(threshold)); };
    uint32_t alive = first_lanes<V>(count - next);
    for (int first = 0; first < kept_count && alive; first += 64) {
      V most{};
      for (int i = first; i < smaller(kept_count, first + 64); ++i) {
        most = larger(most, iou(broadcast(kept[i]), candidates));
      }
      alive &= not_above(most);
    }
    while (alive) {
      const int64_t position = next + __builtin_ctz(alive);
      keep(position);
      if (--limit == 0) return;
      kept[kept_count] = sized(boxes[position]);
      alive &= (alive - 1) & not_above(iou(broadcast(kept[kept_count++]), candidates));
    }
  }
  if (next >= count) return;

  BoxTree<T> tree(boxes + next, count - next, threshold);
  for (int i = 0; i < kept_count; ++i) tree.suppress_with(kept[i]);
  for (int64_t i = next; i < count; ++i) {
    if (tree.is_suppressed(i - next)) continue;
    keep(i);
    if (--limit == 0) return;
    if (!tree.is_known_lonely(i - next)) tree.suppress_with(sized(boxes[i]));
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
