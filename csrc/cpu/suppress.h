// Greedy NMS on boxes in rank order. Each function here may overwrite the boxes, writes the
// positions of at most `limit` kept ones to `kept`, and returns their number.
#pragma once

#include <span>

#include "cpu/box_grid.h"
#include "cpu/box_tree.h"

namespace rcnn {

// A guess, for how far into the candidates a limited output reaches.
constexpr int64_t kCandidatesPerKept = 3;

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

// Once the kept boxes are too many for a list, a tree of the remaining candidates takes over.
template <class Stored, class T>
int64_t suppress_by_list_and_tree(Stored* boxes, int64_t count, T threshold, int64_t limit,
                                  uint32_t* kept) {
  using V = Vec<T>;
  constexpr int L = kLanes<V>;
  KeptList<Stored> list(threshold);
  const auto has_room = [&](int64_t next) {
    const bool far_to_go = smaller(count, kCandidatesPerKept * limit) > 24 * next;
    return int(list.boxes().size()) < KeptList<Stored>::kLongest / (far_to_go ? 4 : 1);
  };
  int64_t next = 0, kept_count = 0;
  for (; next < count && has_room(next); next += L) {
    const SizedLanes<Stored> candidates = sized(load_boxes(boxes + next, count - next));
    for (uint32_t alive = list.spare(candidates, first_lanes<V>(count - next)); alive;) {
      const int64_t position = next + __builtin_ctz(alive);
      kept[kept_count++] = uint32_t(position);
      if (kept_count == limit) return kept_count;
      alive &= (alive - 1) & list.add(boxes[position], candidates);
    }
  }
  if (next >= count) return kept_count;

  // In a crowd, the list drops candidates sooner than a tree could be built for them.
  Buffer<uint32_t> positions(count - next);
  int64_t left = 0, first = next;
  for (; first < count && (first - next < 16 * L || 5 * left < 4 * (first - next)); first += L) {
    const uint32_t alive =
        list.spare(sized(load_boxes(boxes + first, count - first)), first_lanes<V>(count - first));
    for_each_bit(alive, [&](int lane) { positions[left++] = uint32_t(first + lane); });
  }
  const bool all_filtered = first >= count;
  while (first < count) positions[left++] = uint32_t(first++);
  if (left == 0) return kept_count;
  for (int64_t i = 0; i < left; ++i) boxes[i] = boxes[positions[i]];

  BoxTree<Stored> tree(boxes, left, threshold);
  if (!all_filtered) {
    for (const SizedOf<Stored>& box : list.boxes()) tree.suppress_with(box);
  }
  for (int64_t i = 0; i < left; ++i) {
    if (tree.is_suppressed(i)) continue;
    kept[kept_count++] = positions[i];
    if (kept_count == limit) break;
    if (!tree.is_known_lonely(i)) tree.suppress_with(sized(boxes[i]));
  }
  return kept_count;
}

// If the grid proves unfit, the candidates that it has spared so far start afresh.
template <class T>
int64_t suppress_by_grid(Box<T>* boxes, int64_t count, T threshold, int64_t limit, uint32_t* kept) {
  BoxGrid<T> grid(boxes, count, threshold);
  int64_t next = 0, kept_count = 0;
  for (; next < count; ++next) {
    if (grid.is_suppressed(next)) continue;
    if (!grid.is_fit()) break;
    kept[kept_count++] = uint32_t(next);
    if (kept_count == limit) return kept_count;
    grid.suppress_with(sized(boxes[next]));
  }
  if (next == count) return kept_count;

  Buffer<uint32_t> positions(count - next);
  int64_t left = 0;
  for (; next < count; ++next) {
    if (grid.is_suppressed(next)) continue;
    boxes[left] = boxes[next];
    positions[left++] = uint32_t(next);
  }
  uint32_t* later = kept + kept_count;
  const int64_t more = suppress_by_list_and_tree(boxes, left, threshold, limit - kept_count, later);
  for (int64_t i = 0; i < more; ++i) later[i] = positions[later[i]];
  return kept_count + more;
}

template <class Stored, class T>
int64_t suppress(Stored* boxes, int64_t count, T threshold, int64_t limit, uint32_t* kept) {
  if constexpr (std::is_same_v<Stored, Box<T>>) {
    const bool outgrows_list =
        smaller(count, kCandidatesPerKept * limit) > KeptList<Stored>::kLongest;
    if (outgrows_list && threshold >= BoxGrid<T>::kLeastThreshold) {
      return suppress_by_grid(boxes, count, threshold, limit, kept);
    }
  }
  return suppress_by_list_and_tree(boxes, count, threshold, limit, kept);
}

}  // namespace rcnn
