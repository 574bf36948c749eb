#include "kernels/nms.h"

#include "cpu/suppress.h"
#include "cpu/threads.h"

namespace rcnn {
namespace {

constexpr double kCandidateCost = 100;

// NMS on the first `count` of `ranked`. Writes the kept indices and returns their number.
template <class Stored, class Key>
int64_t suppress_best(const NmsParams& p, int64_t image, const Keyed<Key>* ranked, int64_t count) {
  using T = NumberOf<Stored>;
  const Stored* boxes = static_cast<const Stored*>(p.boxes) + image * p.count;
  const T threshold = T(p.iou_threshold);
  int64_t* kept = p.kept + image * p.max_output;
  int64_t kept_count = 0;
  Buffer<Stored> ordered(count);
  Buffer<uint32_t> positions(count);
  if (!p.groups) {
    for (int64_t i = 0; i < count; ++i) ordered[i] = boxes[ranked[i].index];
    kept_count = suppress(ordered.data(), count, threshold, p.max_output, positions.data());
    for (int64_t i = 0; i < kept_count; ++i) kept[i] = ranked[positions[i]].index;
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
      const int64_t start = starts[group], size = starts[group + 1] - start;
      const int64_t own =
          suppress(&ordered[start], size, threshold, p.max_output, &positions[start]);
      for (int64_t i = 0; i < own; ++i) by_position[start + positions[start + i]] = 1;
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
  for (int64_t best = kCandidatesPerKept * p.max_output, done = 0; done < ranked.size();
       best *= 4) {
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
