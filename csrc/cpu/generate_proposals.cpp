#include "kernels/generate_proposals.h"

#include <functional>

#include "cpu/sort.h"
#include "cpu/threads.h"

namespace rcnn {
namespace {

// A logit that somewhat more than `slots` anchors reach, judged from a sample; NaN if all are
// needed.
template <class T>
T estimate_cut(const ProposalParams& p, int64_t image, int level) {
  constexpr int kSamples = 1024;
  const int64_t anchors = p.levels[level].anchors();
  const double expected = 1.0 * kSamples * p.levels[level].slots / anchors;
  const int rank = int(expected + 3 * std::sqrt(expected) + 3);
  if (anchors < 4 * kSamples || rank > kSamples / 2) return NAN;
  T sample[kSamples];
  for (uint32_t i = 0; i < kSamples; ++i) {
    // Steps of the golden ratio do not fall in with the period of the map's rows.
    const uint32_t index = uint64_t{i * 0x9e3779b9u} * anchors >> 32;
    sample[i] = larger(p.logit<T>(image, level, p.locate(level, index)), -T(INFINITY));
  }
  std::nth_element(sample, sample + rank, sample + kSamples, std::greater<T>());
  return sample[rank];
}

// The indices of the anchors whose logit is not below `cut`, in any order.
template <class S>
std::vector<uint32_t> find_not_below(const ProposalLevel& level, int64_t image, Compute<S> cut) {
  using V = Vec<Compute<S>>;
  const FeatureMap& map = level.objectness;
  const int64_t shapes = level.anchors_per_cell, width = map.width;
  std::vector<uint32_t> found;
  // Scans `count` adjacent logits, whose indices are `step` apart.
  const auto scan = [&](int64_t offset, int64_t count, int64_t index, int64_t step) {
    const S* logits = static_cast<const S*>(map.data) + offset;
    for (int64_t i = 0; i < count; i += kLanes<V>) {
      const uint32_t present = first_lanes<V>(count - i);
      for_each_bit(present & ~lanes_greater(splat<V>(cut), load_first<V>(logits + i, count - i)),
                   [&](int lane) { found.push_back(uint32_t(index + (i + lane) * step)); });
    }
  };
  for (int64_t row = 0; row < map.height; ++row) {
    const int64_t first = row * width * shapes;
    if (map.column_stride == 1) {
      for (int64_t a = 0; a < shapes; ++a)
        scan(map.offset(image, a, row, 0), width, first + a, shapes);
    } else if (map.channel_stride == 1 && map.column_stride == shapes) {
      scan(map.offset(image, 0, row, 0), width * shapes, first, 1);
    } else {
      for (int64_t i = 0; i < width * shapes; ++i) {
        scan(map.offset(image, i % shapes, row, i / shapes), 1, first + i, 1);
      }
    }
  }
  return found;
}

template <class T>
void select_in_level(const ProposalParams& p, int64_t image, int level) {
  const ProposalLevel& own = p.levels[level];
  for (T cut = estimate_cut<T>(p, image, level);; cut = NAN) {
    std::vector<uint32_t> found;
    with_storage_type(p.objectness_dtype, [&](auto type) {
      found = find_not_below<decltype(type)>(own, image, Compute<decltype(type)>(cut));
    });
    Sorter<uint32_t> by_index(found.size());
    for (const uint32_t index : found) by_index.add(index, index);
    by_index.sort();
    Sorter<Bits<T>> ranked(found.size());
    int64_t reach_the_cut = 0;
    for (int64_t i = 0; i < by_index.size(); ++i) {
      const T logit = p.logit<T>(image, level, p.locate(level, by_index[i].index));
      ranked.add(rank_key(logit), by_index[i].index);
      reach_the_cut += logit >= cut;
    }
    if (reach_the_cut < own.slots && ranked.size() < own.anchors())
      continue;  // a misleading sample
    ranked.sort();
    for (int64_t rank = 0; rank < own.slots; ++rank)
      p.propose<T>(image, level, rank, ranked[rank].index);
    return;
  }
}

}  // namespace

void select_proposals(const ProposalParams& p, Device&) {
  with_compute_type(p.list.dtype, [&](auto type) {
    const int64_t batch = p.list.batch;
    parallel_tasks(batch * p.level_count, 200.0 * batch * p.list.count, [&](int64_t task) {
      select_in_level<decltype(type)>(p, task % batch, int(task / batch));
    });
  });
}

}  // namespace rcnn
