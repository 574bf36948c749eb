// The two steps of NMS: finding a candidate's rivals, the better boxes that overlap it too much,
// and settling from those who is kept.
#pragma once

#include "cuda/block.cuh"
#include "kernels/nms.h"

namespace rcnn {

// Boxes and their groups, in shared memory.
template <class T, int Size>
struct CandidateTable {
  // The quick test reads a box and one of these.
  struct alignas(2 * sizeof(T)) Summary {
    T area;
    uint32_t group_hash;
  };

  Box<T> boxes[Size];
  Summary summaries[Size];
  int64_t groups[Size];

  __device__ __forceinline__ void set(int slot, const Box<T>& box, int64_t group) {
    boxes[slot] = box;
    summaries[slot] = {box.area(), uint32_t(group ^ group >> 32)};
    groups[slot] = group;
  }

  __device__ __forceinline__ void load(int slot, const NmsParams& p, int64_t at) {
    set(slot, static_cast<const Box<T>*>(p.boxes)[at], p.groups ? p.groups[at] : 0);
  }

  // Of the slots from `first` on, up to 32 and up to `end`, those that overlap slot `own` of
  // `table`.
  template <class Table>
  __device__ __forceinline__ uint32_t rivals(int first, int end, const Table& table, int own,
                                             T threshold) const {
    if (end <= first) return 0;
    const Box<T> box = table.boxes[own];
    const auto summary = table.summaries[own];
    // Rounding is monotonic, so no rival fails this test, which has no division and no branch.
    const T floor = larger(threshold, T(0));
    uint32_t possible = 0, bits = 0;
#pragma unroll(sizeof(T) == 8 ? 4 : kWarp)
    for (int bit = 0; bit < kWarp; ++bit) {
      const Summary other = summaries[first + bit];
      const T common = intersection(boxes[first + bit], box);
      const bool apart = common < floor * (other.area + summary.area - common);
      if (!apart & (other.group_hash == summary.group_hash)) possible |= 1u << bit;
    }
    for_each_bit(
        end - first < kWarp ? possible & ((1u << (end - first)) - 1) : possible, [&](int bit) {
          const T overlap =
              iou<T>({boxes[first + bit], summaries[first + bit].area}, {box, summary.area});
          if (overlap > threshold && groups[first + bit] == table.groups[own]) bits |= 1u << bit;
        });
    return bits;
  }
};

// 128 candidates, a bit each.
struct alignas(16) BitQuad {
  uint32_t words[4];

  __device__ __forceinline__ uint32_t meets(const BitQuad other) const {
    return (words[0] & other.words[0]) | (words[1] & other.words[1]) | (words[2] & other.words[2]) |
           (words[3] & other.words[3]);
  }
};

constexpr int kQuadBits = 4 * kWarp;

struct Verdict {
  bool keep;
  int kept_before, kept_in_all;
};

// The block's first `128 * Quads` threads each speak for a candidate; `kept` gets their bits.
// "Keep me unless a kept rival exists" has one fixed point, greedy NMS, and all threads iterating
// it together reach that in as many rounds as the longest chain of rivals.
template <int Quads>
__device__ __forceinline__ Verdict settle(bool alive, const BitQuad (&rivals)[Quads],
                                          BitQuad* kept) {
  const int lane = own_lane(), warp = threadIdx.x / kWarp;
  bool keep = alive, changed;
  uint32_t bits;
  do {
    bits = __ballot_sync(kAllLanes, keep);
    if (lane == 0 && warp < 4 * Quads) kept[warp / 4].words[warp % 4] = bits;
    __syncthreads();
    uint32_t hits = 0;
    if (alive) {
#pragma unroll
      for (int q = 0; q < Quads; ++q) hits |= rivals[q].meets(kept[q]);
    }
    changed = keep != (alive && !hits);
    keep = alive && !hits;
  } while (__syncthreads_or(changed));

  const int in_word = lane < 4 * Quads ? __popc(kept[lane / 4].words[lane % 4]) : 0;
  const int both =
      reduce_warp(in_word << 16 | (lane < warp ? in_word : 0), [](int a, int b) { return a + b; });
  return {keep, (both & 0xffff) + __popc(bits & ((1u << lane) - 1)), both >> 16};
}

}  // namespace rcnn
