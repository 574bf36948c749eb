// NMS that keeps few boxes. One block takes an image through its candidates, a chunk at a time,
// with the winners in shared memory, and stops at `max_output`.
#pragma once

#include "cuda/nms_order.cuh"
#include "cuda/nms_rivals.cuh"

namespace rcnn::few {

// This many threads look for each candidate's rivals, 32 at a time.
constexpr int kSearchers = 4;
constexpr int kChunk = 256;
template <class Rule>
constexpr int kMostKept = sizeof(typename Rule::Shape) <= 16 ? 2 * kChunk : kChunk;

// Shapes and their groups, in shared memory.
template <class Rule, int Size>
struct Table {
  typename Rule::Shape shapes[Size];
  uint32_t hashes[Size];  // of the groups, for the quick test
  int64_t groups[Size];

  __device__ __forceinline__ void set(int slot, const typename Rule::Shape& shape, int64_t group) {
    shapes[slot] = shape;
    hashes[slot] = group_hash(group);
    groups[slot] = group;
  }

  // Of the slots from `first` on, up to 32 and up to `end`, those that suppress slot `own` of
  // `table`.
  __device__ __forceinline__ uint32_t rivals(const Rule& rule, int first, int end,
                                             const Table<Rule, kChunk>& table, int own) const {
    const auto shape = table.shapes[own];
    const uint32_t hash = table.hashes[own];
    return sift<kTestsAtOnce<Rule>>(
        smaller(end - first, kWarp),
        [&](int i) {
          return rule.may_suppress(shapes[first + i], shape) & (hashes[first + i] == hash);
        },
        [&](int i) {
          return rule.suppresses(shapes[first + i], shape) &&
                 groups[first + i] == table.groups[own];
        });
  }
};

// An image's candidates, best first.
struct Ranking {
  const uint32_t* indices;
  uint32_t length;
};

struct SortedBefore {
  const uint32_t* indices;  // [batch, count]
  const uint32_t* lengths;  // [batch]

  __device__ Ranking operator()(const NmsParams& p, int64_t image) const {
    return {indices + image * p.count, lengths[image]};
  }
};

// The block ranks a single chunk by itself, which saves a launch.
template <class Score>
struct RankedByCounting {
  __device__ __forceinline__ Ranking operator()(const NmsParams& p, int64_t image) const {
    RCNN_SHARED(keys, Bits<Score>[kChunk]);
    RCNN_SHARED(indices, uint32_t[kChunk]);
    const int count = int(p.count), own = threadIdx.x / kSearchers, part = threadIdx.x % kSearchers;
    const auto item = own < count ? ScoreKey<Score>{p}(image, 0, own) : MaybeKey<Bits<Score>>{};
    if (part == 0) keys[own] = item.key;
    const uint32_t length = __syncthreads_count(item.present && part == 0);
    int rank = 0;
#pragma unroll 4
    for (int other = part; item.present && other < count; other += kSearchers) {
      rank += sorting::goes_first(keys[other], other < own, item.key);
    }
    for (int distance = 1; distance < kSearchers; distance *= 2) {
      rank += __shfl_xor_sync(kAllLanes, rank, distance);
    }
    if (item.present && part == 0) indices[rank] = own;
    __syncthreads();
    return {indices, length};
  }
};

template <class Rule, class Rank>
RCNN_KERNEL(kChunk * kSearchers) keep_few(const NmsParams p, const Rule rule, const Rank rank) {
  constexpr int kQuads = kChunk / kQuadBits;
  RCNN_SHARED(winners, Table<Rule, kMostKept<Rule>>);
  RCNN_SHARED(chunk, Table<Rule, kChunk>);
  RCNN_SHARED(rivals, BitQuad[kChunk][kQuads]);
  RCNN_SHARED(beaten, bool[kSearchers][kChunk]);
  RCNN_SHARED(kept_bits, BitQuad[kQuads]);
  const int64_t image = blockIdx.x, base = image * p.count;
  const int row = threadIdx.x % kChunk, searcher = threadIdx.x / kChunk;
  const Ranking ranking = rank(p, image);
  int kept = 0;
  for (uint32_t first = 0; first < ranking.length && kept < p.max_output; first += kChunk) {
    const bool present = first + row < ranking.length, speaks = present && searcher == 0;
    const uint32_t index = speaks ? ranking.indices[first + row] : 0;
    if (speaks) chunk.set(row, Rule::load(p, base + index), group_of(p.groups, base + index));
    __syncthreads();
    bool lost = !present;
    for (int from = searcher * kWarp; from < kept && !lost; from += kSearchers * kWarp) {
      lost = winners.rivals(rule, from, kept, chunk, row);
    }
    beaten[searcher][row] = lost;
    __syncthreads();
    lost = beaten[0][row] | beaten[1][row] | beaten[2][row] | beaten[3][row];
    for (int q = 0; q < kQuads && !lost; ++q) {
      rivals[row][q].words[searcher] =
          chunk.rivals(rule, q * kQuadBits + searcher * kWarp, row, chunk, row);
    }
    __syncthreads();
    const Verdict verdict = settle(speaks && !lost, rivals[row], kept_bits);
    const int place = kept + verdict.kept_before;
    if (verdict.keep && place < p.max_output) {
      winners.set(place, chunk.shapes[row], chunk.groups[row]);
      p.kept[image * p.max_output + place] = index;
    }
    kept = int(smaller<int64_t>(p.max_output, kept + verdict.kept_in_all));
  }
  finish_output(p, image, kept);
}

// `count` is at most `kChunk`, or `max_output` at most `kMostKept`.
template <class Score, class Rule>
void run(const NmsParams& p, const Rule& rule, Device& device) {
  const auto start = [&](auto rank) {
    launch(device, keep_few<Rule, decltype(rank)>, grid_size(p.batch), kChunk * kSearchers, p, rule,
           rank);
  };
  if (p.count <= kChunk) return start(RankedByCounting<Score>{});
  const auto sorted = sort_candidates(p, device, ScoreKey<Score>{p});
  start(SortedBefore{sorted.indices, sorted.lengths});
}

}  // namespace rcnn::few
