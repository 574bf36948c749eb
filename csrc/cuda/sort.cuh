// A stable sort of many segments at once, which drops absent items and can stop at each segment's
// first few. It merges by search: an item's place is the number of items of each run that go before
// it. Runs are merged two at a time within a tile, and then 8 or 32 at a time.
#pragma once

#include "cuda/block.cuh"
#include "kernels/feature_map.h"

namespace rcnn {

template <class Key>
struct MaybeKey {
  Key key;  // unsigned; a present key is all ones only if no item is absent
  bool present;
};

// Each image has the same segments, one after the other.
struct Segments {
  int64_t images;
  int count;
  int64_t starts[kMaxLevels + 1];

  RCNN_INLINE int64_t length(int segment) const { return starts[segment + 1] - starts[segment]; }
  RCNN_INLINE int64_t offset(int64_t image, int segment) const {
    return image * starts[count] + starts[segment];
  }

  int64_t longest() const {
    int64_t most = 0;
    for (int s = 0; s < count; ++s) most = larger(most, length(s));
    return most;
  }
};

// Sorted runs, laid out as the segments are.
template <class Key>
struct Runs {
  Key* keys;
  uint32_t* indices;  // within the segment
  uint32_t* lengths;  // [images, segments, runs of a segment]: the rest of a run is not written
};

namespace sorting {

constexpr int kTile = 1024, kMergeThreads = 256;

// Runs cover ascending ranges of indices, so on a tie the item of the earlier run goes first.
template <class Key>
__device__ __forceinline__ bool goes_first(Key other, bool from_earlier_run, Key own) {
  return (other < own) | (from_earlier_run & (other == own));
}

template <class Key, class KeyOf>
RCNN_KERNEL(kTile) sort_tiles(const __grid_constant__ Segments segments, const __grid_constant__ KeyOf key_of,
                uint32_t limit, unsigned tiles, const Runs<Key> out) {
  RCNN_SHARED(keys, Key[2][kTile]);
  RCNN_SHARED(origins, uint16_t[2][kTile]);
  const int segment = blockIdx.y, thread = threadIdx.x;
  const int64_t image = blockIdx.x / tiles, first = int64_t{blockIdx.x % tiles} * kTile;
  const int64_t count = segments.length(segment) - first;
  const MaybeKey<Key> item =
      thread < count ? key_of(image, segment, first + thread) : MaybeKey<Key>{};
  keys[0][thread] = item.present ? item.key : ~Key{0};
  origins[0][thread] = uint16_t(thread);
  const uint32_t length = smaller<uint32_t>(__syncthreads_count(item.present), limit);
  if (thread == 0)
    out.lengths[(image * segments.count + segment) * tiles + blockIdx.x % tiles] = length;
  if (length == 0) return;

  int side = 0;
#pragma unroll
  for (int run = 1; run < kTile; run *= 2, side = !side) {
    if (run >= count) break;
    const Key own = keys[side][thread];
    const Key* others = keys[side] + ((thread & -run) ^ run);
    int below = 0;
#pragma unroll
    for (int step = run / 2; step > 0; step /= 2) {
      if (goes_first(others[below + step - 1], thread & run, own)) below += step;
    }
    const int place = (thread & ~run) + below + goes_first(others[below], thread & run, own);
    keys[!side][place] = own;
    origins[!side][place] = origins[side][thread];
    __syncthreads();
  }
  if (uint32_t(thread) >= length) return;
  const int64_t at = segments.offset(image, segment) + first + thread;
  out.keys[at] = keys[side][thread];
  out.indices[at] = uint32_t(first + origins[side][thread]);
}

struct MergePass {
  int64_t run;  // the distance between runs
  uint32_t limit;
  unsigned runs, blocks_per_run;
};

// `Sharers` threads place an item, each by searching some runs side by side so that the loads
// overlap. A warp has consecutive items of one run, so its lanes probe close together.
template <class Key, int Sharers, int Searches>
RCNN_KERNEL(kMergeThreads) merge_runs(const __grid_constant__ Segments segments, const MergePass pass,
                const Runs<Key> from, const Runs<Key> to) {
  constexpr unsigned kMerged = Sharers * Searches, kItems = kMergeThreads / Sharers;
  RCNN_SHARED(shares, uint32_t[Sharers][kItems]);
  const unsigned lane = own_lane(), sharer = threadIdx.x / kItems, item = threadIdx.x % kItems;
  const unsigned image = blockIdx.x / pass.blocks_per_run / pass.runs;
  const unsigned run = blockIdx.x / pass.blocks_per_run % pass.runs, own_run = run % kMerged,
                 first_run = run - own_run;
  const uint32_t first = blockIdx.x % pass.blocks_per_run * kItems, rank = first + item;
  const int64_t segment = int64_t{image} * segments.count + blockIdx.y;
  const uint32_t lane_length = lane < kMerged && first_run + lane < pass.runs
                                   ? from.lengths[segment * pass.runs + first_run + lane]
                                   : 0;
  if (own_run == 0 && first == 0) {
    const uint32_t total = reduce_warp(lane_length, [](uint32_t a, uint32_t b) { return a + b; });
    if (threadIdx.x == 0) {
      to.lengths[segment * ceil_div(pass.runs, kMerged) + run / kMerged] =
          smaller(total, pass.limit);
    }
  }
  const uint32_t own_length = __shfl_sync(kAllLanes, lane_length, own_run);
  if (first >= own_length) return;

  const int64_t base = segments.offset(image, blockIdx.y) + first_run * pass.run;
  const uint32_t at = uint32_t(own_run * pass.run) + smaller(rank, own_length - 1);
  const Key* keys = from.keys + base;
  const Key own = keys[at];
  uint32_t passed[Searches], ends[Searches], longest = 0, below = 0;
#pragma unroll
  for (int i = 0; i < Searches; ++i) {
    const unsigned other = i * Sharers + sharer;
    const uint32_t length = __shfl_sync(kAllLanes, lane_length, other) * (other != own_run);
    passed[i] = (length ? uint32_t(other * pass.run) : at + 1) - 1;  // an empty run probes `own`
    ends[i] = passed[i] + length;
    longest = larger(longest, length);
    below -= passed[i];
  }
  for (uint32_t step = longest ? 0x80000000u >> __clz(longest) : 0; step > 0; step /= 2) {
#pragma unroll
    for (int i = 0; i < Searches; ++i) {
      const uint32_t probe = smaller(passed[i] + step, ends[i]);
      if (goes_first(keys[probe], i * Sharers + sharer < own_run, own)) passed[i] = probe;
    }
  }
#pragma unroll
  for (int i = 0; i < Searches; ++i) below += passed[i];
  shares[sharer][item] = below;
  __syncthreads();
  if (sharer > 0 || rank >= own_length) return;
  uint32_t place = rank;
  for (const auto& share : shares) place += share[item];
  if (place >= pass.limit) return;
  to.keys[base + place] = own;
  to.indices[base + place] = from.indices[base + at];
}

}  // namespace sorting

// Item i of a segment has the MaybeKey `key_of(image, segment, i)`. The result has one run for each
// segment, of its first `limit` items at most. `limit` and some segment's length are positive.
template <class KeyOf>
auto sort_segments(Device& device, const Segments& segments, int64_t limit, const KeyOf& key_of) {
  using namespace sorting;
  using Key = typename KeyOf::Key;
  const int64_t longest = segments.longest();
  const int64_t total = segments.offset(segments.images, 0), tiles = ceil_div(longest, kTile);
  const int64_t all_tiles = segments.images * segments.count * tiles, copies = tiles > 1 ? 2 : 1;
  // One allocation, since each costs about as much as sorting a tile.
  const int64_t room = 2 * total + all_tiles;
  Key* memory = device.scratch<Key>(copies * room);
  const auto runs_at = [&](Key* keys) {
    uint32_t* indices = reinterpret_cast<uint32_t*>(keys + total);
    return Runs<Key>{keys, indices, indices + total};
  };
  Runs<Key> sorted = runs_at(memory), spare = runs_at(memory + (copies - 1) * room);
  launch(device, sort_tiles<Key, KeyOf>, dim3(grid_size(segments.images * tiles), segments.count),
         kTile, segments, key_of, uint32_t(limit), unsigned(tiles), sorted);

  for (int64_t run = kTile; run < longest; std::swap(sorted, spare)) {
    const int64_t runs = ceil_div(longest, run), kept = smaller(run, limit);
    const auto merge = [&](auto kernel, int sharers, int merged) {
      const MergePass pass = {run, uint32_t(limit), unsigned(runs),
                              unsigned(ceil_div(kept * sharers, kMergeThreads))};
      const dim3 grid(grid_size(segments.images * runs * pass.blocks_per_run), segments.count);
      launch(device, kernel, grid, kMergeThreads, segments, pass, sorted, spare);
      run *= merged;
    };
    // Few items are placed soonest by many threads and in few passes; many, by the fewest probes.
    if (segments.images * runs * kept > 1 << 17) {
      merge(merge_runs<Key, 1, 8>, 1, 8);
    } else if (runs > 8) {
      merge(merge_runs<Key, 4, 8>, 4, 32);
    } else {
      merge(merge_runs<Key, 4, 2>, 4, 8);
    }
  }
  return sorted;
}

}  // namespace rcnn
