// The best few of many items, in order. A sample suggests a score that little more than those
// reach, and only the items that reach it are sorted.
#pragma once

#include <functional>

#include "cpu/sort.h"
#include "geometry/ranking.h"

namespace rcnn {

// A score that somewhat more than `wanted` items reach; -inf if most are needed.
template <class T, class ScoreOf>
T estimate_cut(int64_t length, int64_t wanted, ScoreOf score_of) {
  // More samples leave fewer items to sort, but each costs about as much as sorting one.
  constexpr int kMostSamples = 1024, kItemsPerSample = 8;
  const int samples = int(smaller<int64_t>(kMostSamples, length / kItemsPerSample));
  const double expected = 1.0 * samples * wanted / length;
  const int rank = int(expected + 3 * std::sqrt(expected) + 3);
  if (rank > samples / 2) return -T(INFINITY);
  T sample[kMostSamples];
  for (int i = 0; i < samples; ++i) {
    // Steps of the golden ratio do not fall in with the period of a map's rows.
    const uint32_t index = uint64_t{i * 0x9e3779b9u} * length >> 32;
    sample[i] = larger(score_of(index), -T(INFINITY));
  }
  std::nth_element(sample, sample + rank, sample + samples, std::greater<T>());
  return sample[rank];
}

// Ranks the best `wanted` or more of the items whose score is not below `least`, or all of those.
// `find_not_below(cut)` gives the indices of the items that are not below `cut`, in any order.
template <class T, class ScoreOf, class Find>
Sorter<Bits<T>> rank_best(int64_t length, int64_t wanted, T least, ScoreOf score_of,
                          Find find_not_below) {
  for (T cut = larger(estimate_cut<T>(length, wanted, score_of), least);; cut = least) {
    const std::vector<uint32_t> found = find_not_below(cut);
    Sorter<uint32_t> by_index(found.size());
    for (const uint32_t index : found) by_index.add(index, index);
    if (!std::is_sorted(found.begin(), found.end())) by_index.sort();
    Sorter<Bits<T>> ranked(found.size());
    int64_t reach_the_cut = 0;
    for (int64_t i = 0; i < by_index.size(); ++i) {
      const T score = score_of(by_index[i].index);
      ranked.add(rank_key(score), by_index[i].index);
      reach_the_cut += score >= cut;
    }
    if (reach_the_cut < wanted && cut > least) continue;  // a misleading sample
    ranked.sort();
    return ranked;
  }
}

// Calls `visit(i)` for each of `count` adjacent values that is not below `cut`, NaN included.
template <class S, class Visit>
RCNN_INLINE void for_each_not_below(const S* values, int64_t count, Compute<S> cut, Visit visit) {
  using V = Vec<Compute<S>>;
  const auto scan = [&](int64_t i, int64_t left) __attribute__((always_inline)) {
    const uint32_t below = lanes_greater(splat<V>(cut), load_first<V>(values + i, left));
    for_each_bit(first_lanes<V>(left) & ~below, [&](int lane) { visit(i + lane); });
  };
  int64_t i = 0;
  for (; i + kLanes<V> <= count; i += kLanes<V>) scan(i, kLanes<V>);
  if (i < count) scan(i, count - i);
}

}  // namespace rcnn
