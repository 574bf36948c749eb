// The two steps of NMS: finding a candidate's rivals, the better boxes that overlap it too much,
// and settling from those who is kept.
#pragma once

#include "cuda/block.cuh"

namespace rcnn {

// A bit for each of `count` boxes, 32 at most, that passes both tests. The quick ones come `AtOnce`
// side by side, so that their loads overlap: `count` is rounded up to a multiple of that for them.
template <int AtOnce, class Quick, class Exact>
__device__ __forceinline__ uint32_t sift(int count, Quick quick, Exact exact) {
  if (count <= 0) return 0;
  uint32_t possible = 0, bits = 0;
#pragma unroll 1
  for (int first = 0; first < count; first += AtOnce) {
    uint32_t some = 0;
#pragma unroll
    for (int i = 0; i < AtOnce; ++i) {
      if (quick(first + i)) some |= 1u << i;
    }
    possible |= some << first;
  }
  for_each_bit(possible & ~0u >> (kWarp - count), [&](int bit) {
    if (exact(bit)) bits |= 1u << bit;
  });
  return bits;
}

// Their shapes then take 32 registers.
template <class Rule>
constexpr int kTestsAtOnce = sizeof(typename Rule::Shape) <= 16   ? 8
                             : sizeof(typename Rule::Shape) <= 32 ? 4
                                                                  : 2;

// A warp tests up to this many boxes in one go: box `32 * i + lane` is a lane's `i`th.
constexpr int kStretch = kWarp * kWarp;

__device__ __forceinline__ int lane_share(int boxes) {
  return (smaller(boxes, kStretch) - own_lane() + kWarp - 1) / kWarp;
}

// Lane `i` gets bit `i` of every lane. A stretch's bits are then in the order of its boxes.
__device__ __forceinline__ uint32_t transpose_bits(uint32_t bits) {
  if (!__any_sync(kAllLanes, bits)) return 0;
  uint32_t low = 0xffffu;  // the places that do not have the bit `distance`
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2, low ^= low << distance) {
    const uint32_t other = __shfl_xor_sync(kAllLanes, bits, distance);
    bits = own_lane() & distance ? (bits & ~low) | (other >> distance & low)
                                 : (bits & low) | (other << distance & ~low);
  }
  return bits;
}

// 128 candidates, a bit each.
struct alignas(16) BitQuad {
  uint32_t words[4];

  __device__ __forceinline__ uint32_t meets(const BitQuad other) const {
    return (words[0] & other.words[0]) | (words[1] & other.words[1]) | (words[2] & other.words[2]) |
           (words[3] & other.words[3]);
  }
};

constexpr int kQuadBits = 4 * kWarp, kStretchQuads = kStretch / kQuadBits;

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
  const int both = sum_warp(in_word << 16 | (lane < warp ? in_word : 0));
  return {keep, (both & 0xffff) + bits_before(bits), both >> 16};
}

}  // namespace rcnn
