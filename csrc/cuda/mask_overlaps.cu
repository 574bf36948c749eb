// The IoU of masks, and NMS by it.
#include "cuda/for_each.cuh"
#include "cuda/mask_intersections.cuh"
#include "cuda/nms_rivals.cuh"
#include "cuda/sort.cuh"
#include "geometry/ranking.h"

namespace rcnn {
namespace {

// Works in place, so that the result is the only matrix.
struct CountsToIous {
  const uint32_t *row_areas, *column_areas;
  int64_t columns;
  uint32_t* matrix;

  __device__ void operator()(int64_t at) const {
    const float iou =
        iou_of_pixels(matrix[at], row_areas[at / columns], column_areas[at % columns]);
    matrix[at] = bit_cast<uint32_t>(iou);
  }
};

// NMS decides this many masks at a time, which keeps its memory linear.
constexpr int kChunk = 1024, kChunkQuads = kChunk / kQuadBits, kRivalThreads = 256;

template <class Score>
struct ScoreKey {
  using Key = Bits<Score>;
  const Score* scores;

  __device__ MaybeKey<Key> operator()(int64_t, int, int64_t i) const {
    return {rank_key(scores[i]), true};
  }
};

struct Chunk {
  MaskList ranked;  // up to the chunk's end
  int64_t first;
  int64_t* kept_so_far;
  uint32_t* common;  // [size, ranked.count]
  uint8_t* is_kept;  // by rank
  uint8_t* beaten;   // [kChunk]: whether a mask of an earlier chunk suppresses it
  BitQuad* rivals;   // [kChunkQuads, kChunk]

  RCNN_INLINE int size() const { return int(ranked.count - first); }

  __device__ __forceinline__ bool overlaps(const MaskNmsParams& p, int row, int64_t rank) const {
    const int64_t own = ranked[first + row], other = ranked[rank];
    if (p.groups && p.groups[own] != p.groups[other]) return false;
    const uint32_t* areas = ranked.masks.areas;
    return iou_of_pixels(common[row * ranked.count + rank], areas[own], areas[other]) >
           p.iou_threshold;
  }
};

// One block for each mask of the chunk.
RCNN_KERNEL(kRivalThreads) find_rivals(const MaskNmsParams p, const Chunk chunk) {
  const int row = blockIdx.x;
  for (int better = threadIdx.x; better < kChunk; better += kRivalThreads) {
    const bool is_rival = better < row && chunk.overlaps(p, row, chunk.first + better);
    const uint32_t bits = __ballot_sync(kAllLanes, is_rival);
    if (own_lane() == 0)
      chunk.rivals[better / kQuadBits * kChunk + row].words[better % kQuadBits / kWarp] = bits;
  }
  bool beaten = false;
  for (int64_t rank = threadIdx.x; rank < chunk.first && !beaten; rank += kRivalThreads)
    beaten = chunk.is_kept[rank] && chunk.overlaps(p, row, rank);
  beaten = __syncthreads_or(beaten);
  if (threadIdx.x == 0) chunk.beaten[row] = beaten;
}

// One block.
RCNN_KERNEL(kChunk) resolve(const MaskNmsParams p, const Chunk chunk) {
  RCNN_SHARED(kept_bits, BitQuad[kChunkQuads]);
  const int row = threadIdx.x;
  const int64_t kept = chunk.first ? *chunk.kept_so_far : 0;
  const bool alive = row < chunk.size() && !chunk.beaten[row];
  BitQuad rivals[kChunkQuads] = {};
#pragma unroll
  for (int q = 0; q < kChunkQuads; ++q) {
    if (alive) rivals[q] = chunk.rivals[q * kChunk + row];
  }
  const Verdict verdict = settle(alive, rivals, kept_bits);
  if (row < chunk.size()) chunk.is_kept[chunk.first + row] = verdict.keep;
  if (verdict.keep) p.kept[kept + verdict.kept_before] = chunk.ranked[chunk.first + row];
  const bool is_last = chunk.ranked.count == p.masks.count;
  if (row == 0) *(is_last ? p.kept_count : chunk.kept_so_far) = kept + verdict.kept_in_all;
}

}  // namespace

void mask_iou(const Masks& first, const Masks& second, float* ious, Device& device) {
  const PackedMasks rows = pack(device, first);
  const PackedMasks columns = first.is_same_as(second) ? rows : pack(device, second);
  uint32_t* matrix = reinterpret_cast<uint32_t*>(ious);
  count_common_pixels(device, {rows, nullptr, rows.count}, {columns, nullptr, columns.count},
                      matrix);
  for_each_item(device, rows.count * columns.count,
                CountsToIous{rows.areas, columns.areas, columns.count, matrix});
}

void mask_nms(const MaskNmsParams& p, Device& device) {
  const int64_t count = p.masks.count;
  const PackedMasks packed = pack(device, p.masks);
  const uint32_t* ranking = nullptr;
  with_compute_type(p.score_dtype, [&](auto type) {
    using Score = decltype(type);
    const ScoreKey<Score> key = {static_cast<const Score*>(p.scores)};
    ranking = sort_segments(device, {1, 1, {0, count}}, count, key).indices;
  });
  Chunk chunk = {{packed, ranking, 0},
                 0,
                 device.scratch<int64_t>(1),
                 device.scratch<uint32_t>(smaller<int64_t>(kChunk, count) * count),
                 device.scratch<uint8_t>(count),
                 device.scratch<uint8_t>(kChunk),
                 device.scratch<BitQuad>(kChunkQuads * kChunk)};
  for (; chunk.first < count; chunk.first += kChunk) {
    chunk.ranked.count = smaller(chunk.first + kChunk, count);
    count_common_pixels(device, {packed, ranking + chunk.first, chunk.size()}, chunk.ranked,
                        chunk.common);
    launch(device, find_rivals, chunk.size(), kRivalThreads, p, chunk);
    launch(device, resolve, 1, kChunk, p, chunk);
  }
}

}  // namespace rcnn
