// The best few items of many long segments, in order. Each slice of a segment keeps its own best,
// found by their keys' digits, until few enough are left to sort.
#pragma once

#include "cuda/sort.cuh"

namespace rcnn {

namespace selection {

constexpr int kThreads = 1024, kDigitBits = 11;  // two bins of the histogram to a thread
template <class Key>
constexpr int kPerThread = 64 / sizeof(Key);  // keys stay in registers
template <class Key>
constexpr int kSlice = kThreads * kPerThread<Key>;
template <class Key>
constexpr Key kAbsent = ~Key{0};
// Up to here, sorting takes no more launches than another round of thinning would.
constexpr int kFewEnough = 8 * sorting::kTile;

// What is left of the items, in their first order, with absent ones between them.
template <class KeyType>
struct Survivors {
  using Key = KeyType;
  Segments segments;
  Key* keys;
  uint32_t* origins;  // each one's first index in its segment

  __device__ auto of_segment(int64_t image, int segment) const {
    return [own = keys + segments.offset(image, segment)](int64_t i) {
      return MaybeKey<Key>{own[i], own[i] != kAbsent<Key>};
    };
  }

  __device__ MaybeKey<Key> operator()(int64_t image, int segment, int64_t i) const {
    return of_segment(image, segment)(i);
  }
};

// Lower keys are kept, and the first `ties` of those equal to `key`.
template <class Key>
struct Cut {
  Key key;
  uint32_t ties;
};

// The cut that keeps `wanted` of the block's keys, of which more than that are present.
template <class Key, int Count>
__device__ __forceinline__ Cut<Key> find_cut(const Key (&keys)[Count], uint32_t wanted) {
  RCNN_SHARED(histogram, uint32_t[2 * kThreads]);
  RCNN_SHARED(narrowed, Cut<Key>);
  const unsigned own_bin = 2 * threadIdx.x;
  Cut<Key> cut = {0, wanted};
#pragma unroll 1
  for (int unknown = 8 * sizeof(Key); unknown > 0; unknown -= kDigitBits) {
    const int shift = larger(unknown - kDigitBits, 0);
    histogram[own_bin] = histogram[own_bin + 1] = 0;
    __syncthreads();
#pragma unroll
    for (const Key key : keys) {
      const Key digit = (key ^ cut.key) >> shift;  // larger than any if a known bit differs
      if (digit < Key{1} << (unknown - shift) && key != kAbsent<Key>)
        atomicAdd(histogram + digit, 1u);
    }
    __syncthreads();
    const uint32_t in_first = histogram[own_bin], in_both = in_first + histogram[own_bin + 1];
    const uint32_t before = prefix_sum_block(in_both).before;
    if (before < cut.ties && cut.ties <= before + in_both) {
      const bool second = cut.ties > before + in_first;
      narrowed = {cut.key | Key(own_bin + second) << shift,
                  cut.ties - before - (second ? in_first : 0)};
    }
    __syncthreads();
    cut = narrowed;
  }
  return cut;
}

// A warp reads consecutive items from `start` on, so that ballots give their order.
template <class Key, int Count, class ItemAt>
__device__ __forceinline__ void read_keys(Key (&keys)[Count], uint32_t start, uint32_t length,
                                          ItemAt item_at) {
  const auto key_at = [&](int64_t i) {
    const MaybeKey<Key> item = item_at(i);
    return item.present ? item.key : kAbsent<Key>;
  };
  const uint32_t first = start + own_lane();
  // No load is under a condition of its own, which would keep them from running side by side.
  if (start + Count * kWarp <= length) {
#pragma unroll
    for (int k = 0; k < Count; ++k) keys[k] = key_at(int64_t{first} + k * kWarp);
    return;
  }
  if (start < length) {
#pragma unroll
    for (int k = 0; k < Count; ++k) keys[k] = key_at(smaller(first + k * kWarp, length - 1));
  }
#pragma unroll
  for (int k = 0; k < Count; ++k) {
    if (first + k * kWarp >= length) keys[k] = kAbsent<Key>;
  }
}

struct Thinning {
  Segments items, slices;
  const uint32_t* origins;  // of the items; null in the first round
  uint32_t limit;           // what a slice keeps
};

// One block for each slice.
template <class KeyOf, class Key = typename KeyOf::Key>
RCNN_KERNEL(kThreads) thin_slices(const __grid_constant__ Thinning thinning, const __grid_constant__ KeyOf key_of,
                 const __grid_constant__ Survivors<Key> out) {
  constexpr int kCount = kPerThread<Key>;
  const unsigned slices_per_image = unsigned(thinning.slices.starts[thinning.slices.count]);
  const int64_t image = blockIdx.x / slices_per_image;
  unsigned slice = blockIdx.x % slices_per_image;
  int segment = 0;
  while (slice >= thinning.slices.length(segment)) slice -= thinning.slices.length(segment++);
  const uint32_t length = uint32_t(thinning.items.length(segment)), start = slice * kSlice<Key>;
  const uint32_t warp_start = start + threadIdx.x / kWarp * kWarp * kCount;

  Key keys[kCount];
  read_keys(keys, warp_start, length, key_of.of_segment(image, segment));
  uint32_t own_present = 0;
#pragma unroll
  for (const Key key : keys) own_present += key != kAbsent<Key>;
  const uint32_t present = prefix_sum_block(own_present).total;

  const int64_t base = out.segments.offset(image, segment) + int64_t{slice} * thinning.limit;
  const uint32_t room = smaller(thinning.limit, length - start);
  for (uint32_t i = present + threadIdx.x; i < room; i += kThreads)
    out.keys[base + i] = kAbsent<Key>;
  if (present == 0) return;
  const Cut<Key> cut = present > room ? find_cut(keys, room) : Cut<Key>{kAbsent<Key>, 0};

  uint32_t counts = 0;  // of lower keys, and in the upper half, of equal ones
#pragma unroll
  for (const Key key : keys) counts += (key < cut.key) + ((key == cut.key) << 16);
  counts = __shfl_sync(kAllLanes, prefix_sum_block(counts).before, 0);
  if (!__any_sync(kAllLanes, own_present)) return;
  uint32_t lower_before = counts & 0xffff, equal_before = counts >> 16;
#pragma unroll
  for (int k = 0; k < kCount; ++k) {
    const unsigned lower = __ballot_sync(kAllLanes, keys[k] < cut.key);
    const unsigned equal = __ballot_sync(kAllLanes, keys[k] == cut.key);
    if (!lower && (!equal || equal_before >= cut.ties)) continue;
    const uint32_t ties = equal_before + bits_before(equal);
    if (keys[k] < cut.key || (keys[k] == cut.key && ties < cut.ties)) {
      const int64_t at = base + lower_before + bits_before(lower) + smaller(ties, cut.ties);
      const uint32_t index = warp_start + k * kWarp + own_lane();
      out.keys[at] = keys[k];
      out.origins[at] = thinning.origins
                            ? thinning.origins[thinning.items.offset(image, segment) + index]
                            : index;
    }
    lower_before += __popc(lower);
    equal_before += __popc(equal);
  }
}

template <class KeyOf, class Key = typename KeyOf::Key>
Survivors<Key> thin(Device& device, const Segments& items, const uint32_t* origins, int64_t limit,
                    const KeyOf& key_of) {
  limit = smaller<int64_t>(limit, kSlice<Key>);
  Segments slices = items, kept = items;
  for (int s = 0; s < items.count; ++s) {
    const int64_t whole = items.length(s) / kSlice<Key>, rest = items.length(s) % kSlice<Key>;
    slices.starts[s + 1] = slices.starts[s] + whole + (rest > 0);
    kept.starts[s + 1] = kept.starts[s] + whole * limit + smaller(rest, limit);
  }
  const int64_t total = kept.offset(kept.images, 0);
  const Survivors<Key> out = {kept, device.scratch<Key>(total), device.scratch<uint32_t>(total)};
  launch(device, thin_slices<KeyOf>, grid_size(slices.offset(slices.images, 0)), kThreads,
         Thinning{items, slices, origins, uint32_t(limit)}, key_of, out);
  return out;
}

}  // namespace selection

struct Selected {
  Segments segments;
  const uint32_t *origins, *places, *lengths;

  // The index of a segment's item of that rank, or -1 if fewer are present.
  __device__ __forceinline__ int64_t index(int64_t image, int segment, int64_t rank) const {
    if (rank >= lengths[image * segments.count + segment]) return -1;
    const int64_t base = segments.offset(image, segment);
    return origins[base + places[base + rank]];
  }
};

// Item i of a segment has the MaybeKey `key_of.of_segment(image, segment)(i)`, which is not all
// ones if present. Ties go to the lower index. `limit` and some segment's length are positive.
template <class KeyOf>
Selected select_best(Device& device, const Segments& segments, int64_t limit, const KeyOf& key_of) {
  using namespace selection;
  using Key = typename KeyOf::Key;
  Survivors<Key> left = thin(device, segments, nullptr, limit, key_of);
  while (left.segments.longest() > kFewEnough && 4 * limit <= kSlice<Key>)
    left = thin(device, left.segments, left.origins, limit, left);
  const Runs<Key> sorted = sort_segments(device, left.segments, limit, left);
  return {left.segments, left.origins, sorted.indices, sorted.lengths};
}

}  // namespace rcnn
