// RoIPool's backward pass. A block owns a band of one channel's pixels. Its warps take the RoIs in
// turns, a bin to a lane, and add them to bands of their own in shared memory, so there are no
// float atomics and the result is reproducible.
//
// Lanes must not add to one pixel at once. In a row of bins, those with the same maximum are
// neighbours, since a bin between two others holds no pixel that they lack: they are summed first.
// Rows that may share a pixel take turns.
#include "cuda/roi_backward.cuh"
#include "cuda/transpose.cuh"
#include "kernels/roi_pool.h"

namespace rcnn {
namespace {

constexpr int kWarps = 3, kThreads = kWarps * kWarp;
constexpr int kRoisAtOnce = 4;  // more hide the wait for memory, and take registers

// A warp takes a square of bins as two sets, its even and its odd rows.
constexpr int kSide = 8, kSets = 2;

// A block then has under 32 KB, so that two fit a multiprocessor with 64 KB.
template <class T>
constexpr int kLongestBand = 32640 / kWarps / sizeof(T);

// The rows of a RoI's bins that can have their maximum in a band.
struct BinRows {
  PixelRange range;
  int turns;  // that a set's rows must take: 1, 2 or 4
};

template <class T>
__device__ __forceinline__ BinRows rows_reaching(const RoiParams& p, int64_t index, int64_t image,
                                                 PixelRange rows) {
  const auto roi = read_roi<PoolAxis, T>(p, index);
  if (roi.state != RoiState::kValid || roi.image != image) return {};
  int above = 0, below = 0;
#pragma unroll 1
  for (int bin = 0; bin < p.bin_rows; ++bin) {
    const PixelRange window = roi.y.window(bin);
    above += window.end <= rows.begin;
    below += window.begin >= rows.end;
  }
  const int turns = roi.y.are_disjoint(kSets) ? 1 : roi.y.are_disjoint(2 * kSets) ? 2 : 4;
  if (above + below >= p.bin_rows) return {};
  return {{above, p.bin_rows - below}, turns};
}

// The RoIs that a warp has yet to add, a bit for each, and which of them take how many turns.
struct Waiting {
  unsigned all, two_turns, four_turns;
};

// Adds one square of bins of each of some evenly spaced RoIs to a warp's band.
template <class S, class T = Compute<S>>
class SquareAdder {
 public:
  // `first` is the offset of the first RoI's bins, and `step` that from one RoI to the next.
  __device__ __forceinline__ SquareAdder(const RoiParams& p, int64_t first, int64_t step,
                                         int first_row, int first_column, T* band,
                                         unsigned first_pixel, unsigned length)
      : step_(step), band_(band), first_pixel_(first_pixel) {
    const int column = first_column + own_lane() % kSide;
    fixed_starts_ = __ballot_sync(kAllLanes, column == first_column || column >= p.bin_columns);
    for (int set = 0; set < kSets; ++set) {
      const int row = first_row + own_lane() / kSide * kSets + set;
      lengths_[set] = row < p.bin_rows && column < p.bin_columns ? length : 0;
      // Spare lanes read another's bin: a load with a condition would be waited for at once.
      const int bin =
          smaller(row, p.bin_rows - 1) * p.bin_columns + smaller(column, p.bin_columns - 1);
      argmax_[set] = p.argmax + first + bin * p.bin_stride();
      upstream_[set] = static_cast<const S*>(p.pooled) + first + bin * p.bin_stride();
    }
  }

  // Each batch is read while the one before it is added.
  __device__ __forceinline__ void add(Waiting waiting) const {
    for (Batch batch = read(waiting);;) {
      if (!waiting.all) return add(batch);
      const Batch later = read(waiting);
      add(batch);
      batch = later;
    }
  }

 private:
  struct Batch {
    int32_t argmax[kRoisAtOnce][kSets];
    S upstream[kRoisAtOnce][kSets];
    int turns[kRoisAtOnce];  // 0 for no RoI
  };

  __device__ __forceinline__ Batch read(Waiting& waiting) const {
    Batch batch;
#pragma unroll
    for (int i = 0; i < kRoisAtOnce; ++i) {
      const unsigned roi = kWarp - 1 - __clz(waiting.all | 1), bit = waiting.all & 1u << roi;
      batch.turns[i] = waiting.four_turns & bit ? 4 : waiting.two_turns & bit ? 2 : bit != 0;
      waiting.all ^= bit;
      for (int set = 0; set < kSets; ++set) {
        batch.argmax[i][set] = *bytes_on(argmax_[set], roi * (step_ * sizeof(int32_t)));
        batch.upstream[i][set] = *bytes_on(upstream_[set], roi * (step_ * sizeof(S)));
      }
    }
    return batch;
  }

  // Sums each run of one pixel in a row into its last lane, and says whether this is such a lane.
  __device__ __forceinline__ bool sum_runs(int32_t pixel, T& value) const {
    const unsigned starts =
        __ballot_sync(kAllLanes, __shfl_up_sync(kAllLanes, pixel, 1) != pixel) | fixed_starts_;
#pragma unroll
    for (int distance = 1; distance < kSide; distance *= 2) {
      const unsigned last_lanes = ~0u << (kWarp - distance) >> (kWarp - 1 - own_lane());
      const T earlier = __shfl_up_sync(kAllLanes, value, distance);
      if (!(starts & last_lanes)) value += earlier;
    }
    return starts & 1u << (own_lane() + 1) % kWarp;
  }

  __device__ __forceinline__ void add(const Batch& batch) const {
    T values[kRoisAtOnce][kSets];
    int own_turns[kRoisAtOnce][kSets];  // -1: none
    // The sets go side by side here, so that their waits overlap.
#pragma unroll
    for (int i = 0; i < kRoisAtOnce; ++i) {
#pragma unroll
      for (int set = 0; set < kSets; ++set) {
        values[i][set] = convert<T>(batch.upstream[i][set]);
        const bool adds = sum_runs(batch.argmax[i][set], values[i][set]) &
                          (batch.argmax[i][set] - first_pixel_ < lengths_[set]);
        own_turns[i][set] = adds ? own_lane() / kSide & (batch.turns[i] - 1) : -1;
      }
    }
#pragma unroll
    for (int i = 0; i < kRoisAtOnce; ++i) {
      const auto take_turn = [&](int turn) {
#pragma unroll
        for (int set = 0; set < kSets; ++set) {
          // Apart, so that the emulator too would lose a sum if two lanes had one pixel.
          const bool adds = turn == own_turns[i][set];
          const unsigned pixel = batch.argmax[i][set] - first_pixel_;
          if (adds) values[i][set] += band_[pixel];
          __syncwarp();
          if (adds) band_[pixel] = values[i][set];
          __syncwarp();
        }
      };
      if (batch.turns[i] == 0) return;
      take_turn(0);
      if (batch.turns[i] == 1) continue;
      take_turn(1);
      if (batch.turns[i] == 2) continue;
      take_turn(2);
      take_turn(3);
    }
  }

  const int32_t* argmax_[kSets];
  const S* upstream_[kSets];
  int64_t step_;
  T* band_;
  unsigned first_pixel_, lengths_[kSets];  // 0 for a spare lane
  unsigned fixed_starts_;                  // lanes that continue no run
};

template <class S, class T = Compute<S>>
RCNN_KERNEL(kThreads, 4) scatter_to_bands(const __grid_constant__ RoiParams p, unsigned bands, unsigned band_length,
                      const RoiRanges ranges, const MapParts<S> parts) {
  RCNN_SHARED(per_warp, T[kWarps][kLongestBand<T>]);
  RCNN_SHARED(has_sums, bool[kWarps]);
  const FeatureMap& map = p.maps[0];
  const int lane = own_lane(), warp = own_warp();
  const unsigned width = map.width, plane = blockIdx.x / bands,
                 first_pixel = blockIdx.x % bands * band_length;
  const unsigned image = plane / unsigned(p.channels), channel = plane % unsigned(p.channels);
  const unsigned length = smaller(band_length, map.height * width - first_pixel);
  const PixelRange rows = {int(first_pixel / width), int((first_pixel + length - 1) / width + 1)};
  bool started = false;  // most bands of a large map are never reached

  const auto [begin, end] = ranges.own_part(p, image);
  for (int64_t first = begin + warp; first < end; first += kThreads) {
    const int64_t index = first + lane * kWarps;
    const BinRows own = index < end ? rows_reaching<T>(p, index, image, rows) : BinRows{};
    for (int row = 0; row < p.bin_rows; row += kSide) {
      const Waiting waiting = {
          __ballot_sync(kAllLanes, own.range.begin < row + kSide && own.range.end > row),
          __ballot_sync(kAllLanes, own.turns == 2), __ballot_sync(kAllLanes, own.turns == 4)};
      if (!waiting.all) continue;
      for (unsigned i = lane; !started && i < length; i += kWarp) per_warp[warp][i] = 0;
      started = true;
      __syncwarp();
      for (int column = 0; column < p.bin_columns; column += kSide) {
        SquareAdder<S>(p, p.pooled_offset(first, channel), p.pooled_offset(kWarps, 0), row, column,
                       per_warp[warp], first_pixel, length)
            .add(waiting);
      }
    }
  }
  if (lane == 0) has_sums[warp] = started;
  __syncthreads();

  parts.with_array(map, [&](auto* array) {
    // The map is dense, so its pixels are evenly spaced in either layout.
    array += map.offset(image, channel, 0, first_pixel);
    for (unsigned i = threadIdx.x; i < length; i += kThreads) {
      T total = 0;
      for (int w = 0; w < kWarps; ++w) {
        if (has_sums[w]) total += per_warp[w][i];
      }
      array[i * map.column_stride] = convert<std::decay_t<decltype(*array)>>(total);
    }
  });
  check_batch_indices<PoolAxis, T>(p);
}

template <class S, class T = Compute<S>>
void scatter(RoiParams p, Device& device) {
  // A warp reads along bins. Copies in which they are adjacent pay unless the call is so short that
  // the launches would cost more.
  if (p.bin_stride() > 1 && p.bins() > 1 && p.pooled_offset(p.roi_count, 0) > 1 << 19) {
    const Matrices shape = Matrices::dense(p.roi_count, p.bins(), p.channels);
    p.pooled = transposed(device, static_cast<const S*>(p.pooled), shape, p.bins());
    p.argmax = transposed(device, p.argmax, shape, p.bins());
    p.pooled_channels_last = false;
  }
  // Among fewer images, to skip the others' RoIs is quicker than two more launches.
  const RoiRanges ranges = p.images > 8 ? RoiRanges::find<PoolAxis, T>(p, device) : RoiRanges{};
  const int64_t pixels = int64_t{p.maps[0].height} * p.maps[0].width;
  const int64_t length = ceil_div(pixels, ceil_div(pixels, kLongestBand<T>)),
                bands = ceil_div(pixels, length);
  const unsigned blocks = grid_size(p.images * p.channels * bands);
  // Parts fill the GPU, but cost a launch, so each has at least some dozens of squares.
  const int64_t squares =
      p.roi_count * ceil_div(p.bin_rows, kSide) * ceil_div(p.bin_columns, kSide);
  const MapParts<S> parts(p, smaller<int64_t>(768 / blocks, squares / p.images / 64), device);
  launch(device, scatter_to_bands<S>, dim3(blocks, parts.count), kThreads, p, unsigned(bands),
         unsigned(length), ranges, parts);
  parts.finish(device);
}

}  // namespace

void roi_pool_backward(const RoiParams& p, Device& device) {
  with_storage_type(p.dtype, [&](auto type) { scatter<decltype(type)>(p, device); });
}

}  // namespace rcnn
