// NMS on upright boxes in tiles of shared memory, whose time is boxes times kept boxes. Candidates
// are sorted, then decided a chunk at a time. If few boxes can be kept, one block takes an image
// through all of its chunks. Otherwise one launch compares a chunk with itself and with the boxes
// kept so far, and a second resolves it.
#pragma once

#include "cuda/nms_order.cuh"
#include "cuda/nms_rivals.cuh"

namespace rcnn::tiled {

// This many threads look for each candidate's rivals, 32 at a time.
constexpr int kSearchers = 4;
constexpr int kSmallChunk = 256;
template <class T>
constexpr int kFewKept = 2048 / sizeof(T);
constexpr int kChunk = 4096, kTile = kQuadBits, kMostKeptBlocks = 32, kStep = 1024;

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
    uint32_t possible = 0, bits = 0;
#pragma unroll(sizeof(T) == 8 ? 4 : kWarp)
    for (int bit = 0; bit < kWarp; ++bit) {
      const Summary other = summaries[first + bit];
      const T common = intersection(boxes[first + bit], box);
      const bool near = may_exceed(threshold, common, other.area + summary.area);
      if (near & (other.group_hash == summary.group_hash)) possible |= 1u << bit;
    }
    for_each_bit(end - first < kWarp ? possible & ((1u << (end - first)) - 1) : possible,
                 [&](int bit) {
                   const SizedBox<T> other = {boxes[first + bit], summaries[first + bit].area};
                   const T overlap = iou(other, SizedBox<T>{box, summary.area});
                   if (overlap > threshold && groups[first + bit] == table.groups[own])
                     bits |= 1u << bit;
                 });
    return bits;
  }
};

struct Ranking {
  const uint32_t* indices;  // [batch, count]
  const uint32_t* lengths;  // [batch]
};

template <class T>
RCNN_KERNEL(kSmallChunk * kSearchers) keep_few(const NmsParams p, const Ranking ranking) {
  constexpr int kQuads = kSmallChunk / kQuadBits;
  RCNN_SHARED(winners, CandidateTable<T, kFewKept<T>>);
  RCNN_SHARED(chunk, CandidateTable<T, kSmallChunk>);
  RCNN_SHARED(rivals, BitQuad[kSmallChunk][kQuads]);
  RCNN_SHARED(beaten, bool[kSearchers][kSmallChunk]);
  RCNN_SHARED(kept_bits, BitQuad[kQuads]);
  const int64_t image = blockIdx.x, base = image * p.count;
  const int row = threadIdx.x % kSmallChunk, searcher = threadIdx.x / kSmallChunk;
  const uint32_t length = ranking.lengths[image];
  const T threshold = T(p.iou_threshold);
  int kept = 0;
  for (uint32_t first = 0; first < length && kept < p.max_output; first += kSmallChunk) {
    const bool present = first + row < length, speaks = present && searcher == 0;
    const uint32_t index = speaks ? ranking.indices[base + first + row] : 0;
    if (speaks) chunk.load(row, p, base + index);
    __syncthreads();
    bool lost = !present;
    for (int from = searcher * kWarp; from < kept && !lost; from += kSearchers * kWarp) {
      lost = winners.rivals(from, kept, chunk, row, threshold);
    }
    beaten[searcher][row] = lost;
    __syncthreads();
    lost = beaten[0][row] | beaten[1][row] | beaten[2][row] | beaten[3][row];
    for (int q = 0; q < kQuads && !lost; ++q) {
      rivals[row][q].words[searcher] =
          chunk.rivals(q * kQuadBits + searcher * kWarp, row, chunk, row, threshold);
    }
    __syncthreads();
    const Verdict verdict = settle(speaks && !lost, rivals[row], kept_bits);
    const int place = kept + verdict.kept_before;
    if (verdict.keep && place < p.max_output) {
      winners.set(place, chunk.boxes[row], chunk.groups[row]);
      p.kept[image * p.max_output + place] = index;
    }
    kept = smaller(int(p.max_output), kept + verdict.kept_in_all);
  }
  finish_output(p, image, kept);
}

struct Chunk {
  Ranking ranking;
  int64_t first;  // the rank of the chunk's first candidate
  int capacity;
  BitQuad* rivals;   // [batch, capacity / 128, capacity]
  uint32_t* beaten;  // [batch, capacity]: not 0 if a box of an earlier chunk suppresses it

  __device__ int size(int64_t image) const {
    return int(smaller<int64_t>(capacity, ranking.lengths[image] - first));
  }
  __device__ int64_t kept_before(const NmsParams& p, int64_t image) const {
    return first ? p.kept_counts[image] : 0;
  }
  __device__ BitQuad* rivals_of(int64_t image, int candidate) const {
    return rivals + image * (capacity / kQuadBits) * capacity + candidate;
  }
};

// blockIdx.x picks a tile of candidates. blockIdx.y picks a tile of better ones or, past those, a
// share of the kept boxes.
template <class T>
RCNN_KERNEL(kTile * kSearchers, sizeof(T) == 8 ? 1 : 2) find_rivals(const NmsParams p, const Chunk chunk, unsigned tiles) {
  RCNN_SHARED(own, CandidateTable<T, kTile>);
  RCNN_SHARED(others, CandidateTable<T, kTile>);
  const int64_t image = blockIdx.x / tiles, base = image * p.count;
  const unsigned tile = blockIdx.x % tiles;
  if (blockIdx.y > tile && blockIdx.y < tiles) return;
  const int64_t kept = chunk.kept_before(p, image);
  const int size = chunk.size(image);
  if (kept == p.max_output || int(tile * kTile) >= size) return;

  const int slot = threadIdx.x % kTile, searcher = threadIdx.x / kTile, row = tile * kTile + slot;
  const uint32_t* ranked = chunk.ranking.indices + base + chunk.first;
  const T threshold = T(p.iou_threshold);
  if (searcher == 0 && row < size) own.load(slot, p, base + ranked[row]);
  if (blockIdx.y < tiles) {
    const int first = blockIdx.y * kTile;
    if (searcher == 1 && first + slot < size) others.load(slot, p, base + ranked[first + slot]);
    __syncthreads();
    if (row >= size) return;
    chunk.rivals_of(image, row)[blockIdx.y * chunk.capacity].words[searcher] =
        others.rivals(searcher * kWarp, row - first, own, slot, threshold);
    return;
  }

  bool beaten = false;
  for (int64_t first = (blockIdx.y - tiles) * kTile; first < kept;
       first += (gridDim.y - tiles) * kTile) {
    const int count = int(smaller<int64_t>(kTile, kept - first));
    if (searcher == 1 && slot < count)
      others.load(slot, p, base + p.kept[image * p.max_output + first + slot]);
    __syncthreads();
    if (row < size && !beaten)
      beaten = others.rivals(searcher * kWarp, count, own, slot, threshold);
    __syncthreads();
  }
  if (beaten) atomicOr(chunk.beaten + image * chunk.capacity + row, 1u);
}

// One block per image.
RCNN_KERNEL(kStep) resolve(const NmsParams p, const Chunk chunk) {
  constexpr int kQuads = kStep / kQuadBits;
  RCNN_SHARED(kept_bits, BitQuad[kChunk / kQuadBits]);
  const int64_t image = blockIdx.x;
  const int thread = threadIdx.x, size = chunk.size(image);
  const unsigned first_flag = blockIdx.x * chunk.capacity;
  int kept = int(chunk.kept_before(p, image));

  for (int first = 0; first < size && kept < p.max_output; first += kStep) {
    const int row = first + thread, earlier = first / kQuadBits;
    bool alive = row < size && !(chunk.first && chunk.beaten[first_flag + row]);
    BitQuad near[kQuads] = {};
    uint32_t index = 0;
    if (alive) {
      index = chunk.ranking.indices[image * p.count + chunk.first + row];
      const BitQuad* rivals = chunk.rivals_of(image, row);
      uint32_t hits = 0;
      for (int done = 0; done < earlier && !hits; done += kQuads) {
#pragma unroll
        for (int q = 0; q < kQuads; ++q)
          hits |= kept_bits[done + q].meets(rivals[(done + q) * chunk.capacity]);
      }
      alive = !hits;
#pragma unroll
      for (int q = 0; q < kQuads; ++q) {
        if (alive && q * kQuadBits <= thread) near[q] = rivals[(earlier + q) * chunk.capacity];
      }
    }
    const Verdict verdict = settle(alive, near, kept_bits + earlier);
    const int place = kept + verdict.kept_before;
    if (verdict.keep && place < p.max_output) p.kept[image * p.max_output + place] = index;
    kept = int(smaller<int64_t>(p.max_output, kept + verdict.kept_in_all));
  }

  __syncthreads();  // every thread has read the old count
  if (chunk.first + chunk.capacity >= p.count) return finish_output(p, image, kept);
  if (thread == 0) p.kept_counts[image] = kept;
  for (int row = thread; row < chunk.capacity; row += kStep) chunk.beaten[first_flag + row] = 0;
}

template <class T>
void keep_many(const NmsParams& p, Ranking ranking, Device& device) {
  int64_t longest = kChunk;  // a chunk's rivals take a bit for each pair
  while (longest > kSmallChunk && p.batch * longest * longest / 8 > 64 << 20) longest /= 2;
  const int64_t chunks = ceil_div(p.count, longest);
  const int capacity = int(ceil_div(p.count, chunks * kTile) * kTile), tiles = capacity / kTile;
  const int64_t quads = p.batch * capacity * tiles;
  BitQuad* rivals = device.scratch<BitQuad>(quads + p.batch * capacity / 4);
  Chunk chunk = {ranking, 0, capacity, rivals, reinterpret_cast<uint32_t*>(rivals + quads)};
  for (; chunk.first < p.count; chunk.first += capacity) {
    const int64_t kept_blocks =
        smaller<int64_t>(kMostKeptBlocks, ceil_div(smaller(chunk.first, p.max_output), kTile));
    const dim3 grid(grid_size(p.batch * tiles), unsigned(tiles + kept_blocks));
    launch(device, find_rivals<T>, grid, kTile * kSearchers, p, chunk, unsigned(tiles));
    launch(device, resolve, grid_size(p.batch), kStep, p, chunk);
  }
}

template <class Score, class T>
void run(const NmsParams& p, Device& device) {
  const auto sorted = sort_candidates(p, device, ScoreKey<Score>{p});
  const Ranking ranking = {sorted.indices, sorted.lengths};
  if (p.max_output > kFewKept<T>) return keep_many<T>(p, ranking, device);
  launch(device, keep_few<T>, grid_size(p.batch), kSmallChunk * kSearchers, p, ranking);
}

}  // namespace rcnn::tiled
