// A stable sort of many segments at once, which can stop at each segment's first few items.
// Tiles are sorted in shared memory; then every item finds its own place among eight sorted runs.
#pragma once

#include "cuda/block.cuh"
#include "kernels/feature_map.h"

namespace rcnn {

// Sorts after every key of geometry/ranking.h.
constexpr uint64_t kAbsent = ~uint64_t{0};

struct alignas(16) Keyed {
  uint64_t key;
  uint32_t index;  // within the segment

  __device__ __forceinline__ bool before(const Keyed& other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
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
};

namespace sorting {

constexpr int kTile = 1024, kTileThreads = kTile / 2, kMergeThreads = 256, kRuns = 8;

// A bitonic network.
template <class KeyOf>
RCNN_KERNEL(kTileThreads) sort_tiles(const __grid_constant__ Segments segments, const __grid_constant__ KeyOf key_of,
                unsigned tiles, Keyed* out) {
  RCNN_SHARED(items, Keyed[kTile]);
  const int segment = blockIdx.y, thread = threadIdx.x;
  const int64_t image = blockIdx.x / tiles, first = int64_t{blockIdx.x % tiles} * kTile;
  const int count = int(smaller<int64_t>(kTile, segments.length(segment) - first));
  if (count <= 0) return;
  for (int i = thread; i < kTile; i += kTileThreads) {
    items[i] = {i < count ? key_of(image, segment, first + i) : kAbsent, uint32_t(first + i)};
  }
  __syncthreads();
  for (int span = 2; span < 2 * count; span *= 2) {
    for (int gap = span / 2; gap > 0; gap /= 2) {
      const int low = 2 * thread - (thread & (gap - 1)), high = low + gap;
      const Keyed a = items[low], b = items[high];
      if (b.before(a) == ((low & span) == 0)) {
        items[low] = b;
        items[high] = a;
      }
      __syncthreads();
    }
  }
  out += segments.offset(image, segment) + first;
  for (int i = thread; i < count; i += kTileThreads) out[i] = items[i];
}

// Only the first `limit` items of a run are read or written.
static RCNN_KERNEL(kMergeThreads) merge_runs(const __grid_constant__ Segments segments, int64_t run, int64_t limit,
                      unsigned blocks, const Keyed* from, Keyed* to) {
  const int64_t length = segments.length(blockIdx.y);
  const int64_t at = int64_t{blockIdx.x % blocks} * kMergeThreads + threadIdx.x;
  if (at >= length || (at & (run - 1)) >= limit) return;
  const int64_t first = at & ~(run * kRuns - 1);
  const int64_t base = segments.offset(blockIdx.x / blocks, blockIdx.y) + first;
  const Keyed own = from[base + at - first];
  const uint32_t longest = uint32_t(smaller(run, limit));
  // The eight binary searches advance together, so that their loads overlap.
  uint32_t below[kRuns] = {};
  for (uint32_t step = 0x80000000u >> __clz(longest); step > 0; step /= 2) {
#pragma unroll
    for (int r = 0; r < kRuns; ++r) {
      const uint32_t probe = below[r] + step;
      const bool exists = probe <= longest && first + r * run + probe <= length;
      const Keyed other = from[base + (exists ? r * run + probe - 1 : at - first)];
      if (other.before(own)) below[r] = probe;
    }
  }
  int64_t place = 0;
#pragma unroll
  for (int r = 0; r < kRuns; ++r) place += below[r];
  if (place < limit) to[base + place] = own;
}

}  // namespace sorting

// Item i of a segment has the key `key_of(image, segment, i)`. The result is laid out as the
// segments are; only the first `limit` items of each are valid.
template <class KeyOf>
const Keyed* sort_segments(Device& device, const Segments& segments, int64_t limit,
                           const KeyOf& key_of) {
  using namespace sorting;
  int64_t longest = 0;
  for (int s = 0; s < segments.count; ++s) longest = larger(longest, segments.length(s));
  const int64_t total = segments.offset(segments.images, 0), tiles = ceil_div(longest, kTile);
  Keyed* sorted = device.scratch<Keyed>(tiles > 1 ? 2 * total : total);
  Keyed* spare = sorted + total;
  launch(device, sort_tiles<KeyOf>, dim3(grid_size(segments.images * tiles), segments.count),
         kTileThreads, segments, key_of, unsigned(tiles), sorted);
  const int64_t blocks = ceil_div(longest, kMergeThreads);
  for (int64_t run = kTile; run < longest; run *= kRuns) {
    launch(device, merge_runs, dim3(grid_size(segments.images * blocks), segments.count),
           kMergeThreads, segments, run, limit, unsigned(blocks), sorted, spare);
    std::swap(sorted, spare);
  }
  return sorted;
}

}  // namespace rcnn
