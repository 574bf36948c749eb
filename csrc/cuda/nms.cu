// Candidates are sorted, then decided a chunk at a time, which bounds memory and lets the work stop
// at `max_output`. One launch compares a chunk with itself and with the boxes kept so far; a second
// resolves it. Nothing here waits for the host.
#include "cuda/sort.cuh"
#include "kernels/nms.h"

namespace rcnn {
namespace {

constexpr int kChunk = 4096, kTile = 128, kMostKeptBlocks = 32;
constexpr int kStep = 1024, kStepWords = kStep / kWarp;

template <class Score>
struct ScoreKey {
  NmsParams p;

  __device__ uint64_t operator()(int64_t image, int, int64_t i) const {
    const int64_t at = image * p.count + i;
    return p.is_candidate<Score>(at) ? rank_key(static_cast<const Score*>(p.scores)[at]) : kAbsent;
  }
};

struct Chunk {
  const Keyed* ranked;  // [batch, count]
  int64_t first;        // the rank of the chunk's first candidate
  int size, capacity;
  uint32_t* rivals;  // [batch, capacity / 32, capacity]: the better candidates that overlap each
  uint32_t* beaten;  // [batch, capacity]: not 0 if a box of an earlier chunk suppresses it

  __device__ int64_t kept_before(const NmsParams& p, int64_t image) const {
    return first ? p.kept_counts[image] : 0;
  }
  __device__ uint32_t* rivals_of(int64_t image, int candidate) const {
    return rivals + image * (capacity / kWarp) * capacity + candidate;
  }
};

template <class T>
struct Candidate {
  SizedBox<T> box;
  int64_t group;
};

template <class T>
__device__ Candidate<T> read_candidate(const NmsParams& p, int64_t at) {
  return {sized(static_cast<const Box<T>*>(p.boxes)[at]), p.groups ? p.groups[at] : 0};
}

// blockIdx.x picks a tile of candidates. blockIdx.y picks a tile of better ones or, past those, a
// share of the kept boxes.
template <class T>
RCNN_KERNEL(kTile) find_rivals(const NmsParams p, const Chunk chunk, unsigned tiles) {
  RCNN_SHARED(others, Candidate<T>[kTile]);
  const int64_t image = blockIdx.x / tiles, base = image * p.count;
  const unsigned tile = blockIdx.x % tiles;
  const int thread = threadIdx.x, row = tile * kTile + thread;
  const Keyed* ranked = chunk.ranked + base + chunk.first;
  if (blockIdx.y > tile && blockIdx.y < tiles) return;
  const int64_t kept = chunk.kept_before(p, image);
  if (kept == p.max_output || ranked[tile * kTile].key == kAbsent) return;

  const auto read_ranked = [&](int rank) {
    const bool present = rank < chunk.size && ranked[rank].key != kAbsent;
    return present ? read_candidate<T>(p, base + ranked[rank].index) : Candidate<T>{};
  };
  const Candidate<T> own = read_ranked(row);
  const auto overlaps = [&, threshold = T(p.iou_threshold)](int other) {
    return others[other].group == own.group && iou(others[other].box, own.box) > threshold;
  };

  if (blockIdx.y < tiles) {
    const int first = blockIdx.y * kTile;
    others[thread] = read_ranked(first + thread);
    __syncthreads();
    for (int word = 0; word < kTile / kWarp; ++word) {
      const int better = smaller(kWarp, row - first - word * kWarp);
      uint32_t bits = 0;
      for (int bit = 0; bit < better; ++bit) bits |= uint32_t(overlaps(word * kWarp + bit)) << bit;
      chunk.rivals_of(image, row)[(first / kWarp + word) * chunk.capacity] = bits;
    }
    return;
  }

  bool beaten = false;
  for (int64_t first = (blockIdx.y - tiles) * kTile; first < kept;
       first += (gridDim.y - tiles) * kTile) {
    const int count = int(smaller<int64_t>(kTile, kept - first));
    __syncthreads();
    if (thread < count) {
      others[thread] = read_candidate<T>(p, base + p.kept[image * p.max_output + first + thread]);
    }
    __syncthreads();
    for (int i = 0; i < count && !beaten; ++i) beaten = overlaps(i);
  }
  if (beaten) atomicOr(chunk.beaten + image * chunk.capacity + row, 1u);
}

// One block per image. "Keep me unless a kept rival exists" has one fixed point, greedy NMS, and
// all threads iterating it together reach that in as many rounds as the longest chain of rivals.
RCNN_KERNEL(kStep) resolve(const NmsParams p, const Chunk chunk) {
  RCNN_SHARED(kept_bits, uint32_t[kChunk / kWarp]);
  const int64_t image = blockIdx.x;
  const int thread = threadIdx.x, lane = thread % kWarp, warp = thread / kWarp;
  const Keyed* ranked = chunk.ranked + image * p.count + chunk.first;
  uint32_t* beaten = chunk.beaten + image * chunk.capacity;
  int64_t* out = p.kept + image * p.max_output;
  int64_t kept = chunk.kept_before(p, image);

  for (int first = 0; first < chunk.size; first += kStep) {
    if (kept == p.max_output || ranked[first].key == kAbsent) break;
    const int row = first + thread, earlier_words = first / kWarp;
    bool alive = row < chunk.size && ranked[row].key != kAbsent && !(chunk.first && beaten[row]);
    uint32_t near[kStepWords] = {};
    if (alive) {
      const uint32_t* rivals = chunk.rivals_of(image, row);
      uint32_t hits = 0;
#pragma unroll 16
      for (int w = 0; w < earlier_words; ++w) hits |= rivals[w * chunk.capacity] & kept_bits[w];
      alive = !hits;
#pragma unroll
      for (int w = 0; w < kStepWords; ++w) {
        if (w <= warp) near[w] = rivals[(earlier_words + w) * chunk.capacity];
      }
    }

    uint32_t* step_bits = kept_bits + earlier_words;
    bool keep = alive, changed;
    do {
      const uint32_t bits = __ballot_sync(kAllLanes, keep);
      if (lane == 0) step_bits[warp] = bits;
      __syncthreads();
      uint32_t hits = 0;
#pragma unroll
      for (int w = 0; w < kStepWords; ++w) hits |= near[w] & step_bits[w];
      changed = keep != (alive && !hits);
      keep = alive && !hits;
    } while (__syncthreads_or(changed));

    const auto add = [](int a, int b) { return a + b; };
    const int in_word = __popc(step_bits[lane]);
    const int64_t place = kept + reduce_warp(lane < warp ? in_word : 0, add) +
                          __popc(step_bits[warp] & ((1u << lane) - 1));
    if (keep && place < p.max_output) out[place] = ranked[row].index;
    kept = smaller(p.max_output, kept + reduce_warp(in_word, add));
  }

  __syncthreads();  // every thread has read the old count
  if (thread == 0) p.kept_counts[image] = kept;
  if (chunk.first + chunk.size < p.count) {
    for (int row = thread; row < chunk.size; row += kStep) beaten[row] = 0;
  } else {
    for (int64_t i = kept + thread; i < p.max_output; i += kStep) out[i] = -1;
  }
}

}  // namespace

void nms(const NmsParams& p, Device& device) {
  Chunk chunk{};
  with_compute_type(p.score_dtype, [&](auto type) {
    chunk.ranked =
        sort_segments(device, {p.batch, 1, {0, p.count}}, p.count, ScoreKey<decltype(type)>{p});
  });
  chunk.capacity = int(smaller<int64_t>(kChunk, ceil_div(p.count, kTile) * kTile));
  chunk.beaten = device.scratch<uint32_t>(p.batch * chunk.capacity * (1 + chunk.capacity / kWarp));
  chunk.rivals = chunk.beaten + p.batch * chunk.capacity;
  for (; chunk.first < p.count; chunk.first += kChunk) {
    chunk.size = int(smaller<int64_t>(kChunk, p.count - chunk.first));
    const int64_t tiles = ceil_div(chunk.size, kTile);
    const int64_t kept_blocks =
        smaller<int64_t>(kMostKeptBlocks, ceil_div(smaller(chunk.first, p.max_output), kTile));
    const dim3 grid(grid_size(p.batch * tiles), unsigned(tiles + kept_blocks));
    with_compute_type(p.box_dtype, [&](auto type) {
      launch(device, find_rivals<decltype(type)>, grid, kTile, p, chunk, unsigned(tiles));
    });
    launch(device, resolve, grid_size(p.batch), kStep, p, chunk);
  }
}

}  // namespace rcnn
