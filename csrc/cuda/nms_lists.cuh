// Lays an image's candidates out as up to 32 lists, each best first. A group is wholly in one list,
// so the lists can be decided side by side. Their winners are merged afterwards.
#pragma once

#include "cuda/for_each.cuh"
#include "cuda/nms_order.cuh"
#include "cuda/nms_rivals.cuh"

namespace rcnn {

constexpr int kListBits = 5, kMostLists = 1 << kListBits;  // a lane for each
constexpr uint32_t kNoCandidate = ~0u;

// What ranks an entry among those of other lists.
struct Standings {
  uint32_t* indices;  // in the image, or kNoCandidate
  uint64_t* keys;     // null for a single list
};

// Arrays of [batch, count], of which each list has a range.
template <class Rule>
struct Entries : Standings {
  typename Rule::Shape* shapes;  // may be read, to no effect, for a stretch past the end
  int64_t* groups;               // may be null

  Entries(const NmsParams& p, int lists, Device& device)
      : Standings{device.scratch<uint32_t>(p.batch * p.count),
                  lists > 1 ? device.scratch<uint64_t>(p.batch * p.count) : nullptr},
        shapes(device.scratch<typename Rule::Shape>(p.batch * p.count + kStretch)),
        groups(p.groups ? device.scratch<int64_t>(p.batch * p.count) : nullptr) {}

  // Of the `count` entries from `first` on, a stretch at most, the lane's that suppress `shape`.
  __device__ __forceinline__ uint32_t rivals(const Rule& rule, int64_t first, int count,
                                             const typename Rule::Shape& shape,
                                             int64_t group) const {
    const int64_t at = first + own_lane();
    const auto* own = shapes + at;
    return sift<kTestsAtOnce<Rule>>(
        lane_share(count), [&](int i) { return rule.may_suppress(own[i * kWarp], shape); },
        [&](int i) {
          return group_of(groups, at + i * kWarp) == group &&
                 rule.suppresses(own[i * kWarp], shape);
        });
  }
};

struct Lists {
  int count;
  uint32_t* starts;  // [batch, count + 1]

  __device__ uint32_t& start(int64_t image, int list) const {
    return starts[image * (count + 1) + list];
  }
};

// Each lane has a list with some items. This numbers the items through all lists.
class ItemNumbers {
 public:
  __device__ __forceinline__ explicit ItemNumbers(uint32_t lane_items)
      : end_(running_sum_warp(lane_items)), begin_(end_ - lane_items) {}

  __device__ __forceinline__ uint32_t total() const { return of_lane(end_, kWarp - 1); }
  __device__ __forceinline__ uint32_t first_of(int list) const { return of_lane(begin_, list); }
  __device__ __forceinline__ int list_of(uint32_t item) const {
    return __popc(__ballot_sync(kAllLanes, end_ <= item));
  }

 private:
  uint32_t end_, begin_;
};

// The three ways to make lists. Each tells where a list starts, and who is at a position.

struct OneList {
  const uint32_t *indices, *lengths;

  __device__ uint32_t start(const NmsParams&, int64_t image, int list) const {
    return list ? lengths[image] : 0;
  }
  __device__ uint32_t index(const NmsParams& p, int64_t image, uint32_t position) const {
    return position < lengths[image] ? indices[image * p.count + position] : kNoCandidate;
  }
};

struct ListsByHash : OneList {
  struct KeyOf {
    using Key = uint64_t;
    ScoreKey<float> score;

    __device__ MaybeKey<Key> operator()(int64_t image, int, int64_t i) const {
      const auto item = score(image, 0, i);
      if (!item.present) return {};
      const Key list = group_hash(score.p.groups[image * score.p.count + i]) >> (32 - kListBits);
      return {list << 32 | item.key, true};
    }
  };

  const uint64_t* keys;

  __device__ uint32_t start(const NmsParams& p, int64_t image, int list) const {
    return count_while(lengths[image], [&](uint32_t i) {
      return keys[image * p.count + i] >> 32 < unsigned(list);
    });
  }
};

struct ListsAsGiven {
  __device__ uint32_t start(const NmsParams& p, int64_t, int list) const {
    return uint32_t(p.ranked_groups.starts[list]);
  }
  __device__ uint32_t index(const NmsParams&, int64_t, uint32_t position) const { return position; }
};

// An item is a position of an image or, past those, the start of one of its lists.
template <class Rule, class Score, class Source>
struct Arrange {
  ScoreKey<Score> key_of;
  Source source;
  Lists lists;
  Entries<Rule> entries;

  __host__ __device__ int64_t items_of_an_image() const { return key_of.p.count + lists.count + 1; }

  __device__ void operator()(int64_t item) const {
    const NmsParams& p = key_of.p;
    const int64_t image = item / items_of_an_image(), position = item % items_of_an_image();
    if (position >= p.count) {
      const int list = int(position - p.count);
      lists.start(image, list) = source.start(p, image, list);
      return;
    }
    const int64_t base = image * p.count, at = base + position;
    const uint32_t index = source.index(p, image, uint32_t(position));
    const auto score = index == kNoCandidate ? MaybeKey<Bits<Score>>{} : key_of(image, 0, index);
    entries.indices[at] = score.present ? index : kNoCandidate;
    entries.shapes[at] = score.present ? Rule::load(p, base + index) : typename Rule::Shape{};
    if (entries.groups) entries.groups[at] = score.present ? p.groups[base + index] : 0;
    if (entries.keys) entries.keys[at] = score.key;
  }
};

constexpr int kMergeListsThreads = 128;

// A warp places one winner at a time: each lane counts those of its list that go before it.
RCNN_KERNEL(
    kMergeListsThreads) merge_lists(const NmsParams p, const Lists lists, const Standings winners,
                 const uint32_t* counts, unsigned warps) {
  const int64_t image = global_thread() / kWarp / warps, base = image * p.count;
  const uint32_t warp = uint32_t(global_thread() / kWarp % warps);
  const int lane = own_lane();
  const uint32_t start = lane < lists.count ? lists.start(image, lane) : 0;
  const uint32_t count = lane < lists.count ? counts[image * lists.count + lane] : 0;
  const ItemNumbers numbers(count);
  const uint32_t total = numbers.total();
  int64_t* kept = p.kept + image * p.max_output;
  if (warp == 0 && lane == 0) p.kept_counts[image] = smaller<int64_t>(total, p.max_output);
  for (int64_t i = int64_t{total} + warp * kWarp + lane; i < p.max_output; i += warps * kWarp) {
    kept[i] = -1;
  }
  for (uint32_t item = warp; item < total; item += warps) {
    const int list = numbers.list_of(item);
    const int64_t at = base + of_lane(start, list) + (item - numbers.first_of(list));
    const uint64_t key = winners.keys[at];
    const uint32_t index = winners.indices[at];
    const uint32_t place = sum_warp(count_while(count, [&](uint32_t i) {
      const uint64_t other = winners.keys[base + start + i];
      return other < key || (other == key && winners.indices[base + start + i] < index);
    }));
    if (lane == 0 && place < p.max_output) kept[place] = index;
  }
}

}  // namespace rcnn
