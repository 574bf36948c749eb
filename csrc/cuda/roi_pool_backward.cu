// RoIPool's backward pass. A block owns a band of one channel's pixels. Its warps take the RoIs in
// turns, a bin to a lane, and add them to bands of their own in shared memory, so there are no
// float atomics and the result is reproducible.
#include "cuda/roi_backward.cuh"
#include "cuda/transpose.cuh"
#include "kernels/roi_pool.h"

namespace rcnn {
namespace {

constexpr int kWarps = 4, kThreads = kWarps * kWarp, kRoisAtOnce = 2;
constexpr int kSetsOfARoi = 2, kSets = kRoisAtOnce * kSetsOfARoi, kStep = kSetsOfARoi * kWarp;
template <class T>
constexpr int kLongestBand = 11264 / sizeof(T);

// The bins of a RoI, counted row by row, that can have their maximum in `rows` of `image`.
template <class T>
__device__ __forceinline__ PixelRange bins_reaching(const RoiParams& p, int64_t index,
                                                    int64_t image, PixelRange rows) {
  const auto roi = read_checked_roi<PoolAxis, T>(p, index);
  if (roi.state != RoiState::kValid || roi.image != image) return {};
  int above = 0, below = 0;
  for (int bin = 0; bin < p.bin_rows; ++bin) {
    const PixelRange window = roi.y.window(bin);
    above += window.end <= rows.begin;
    below += window.begin >= rows.end;
  }
  return {above * p.bin_columns, (p.bin_rows - below) * p.bin_columns};
}

// A few RoIs' bins, in sets of one for each lane.
template <class S>
struct Batch {
  int32_t argmax[kSets];
  S upstream[kSets];
  int counts[kRoisAtOnce];
};

// Each lane offers the `left` bins from offset `next` on. This serves a few of the `waiting` lanes.
template <class S>
__device__ __forceinline__ Batch<S> read_batch(const RoiParams& p, unsigned& waiting, int64_t next,
                                               int left) {
  Batch<S> batch;
#pragma unroll
  for (int i = 0, source = 0; i < kRoisAtOnce; ++i) {
    if (waiting) source = kWarp - 1 - __clz(waiting);
    const int64_t at = __shfl_sync(kAllLanes, next, source);
    const int count = __shfl_sync(kAllLanes, left, source);
    batch.counts[i] = waiting ? count : 0;
    waiting &= ~(1u << source);
    for (int j = 0; j < kSetsOfARoi; ++j) {
      // Spare lanes read the last bin again: a load with a condition would be waited for at once.
      const int64_t own = at + smaller(j * kWarp + own_lane(), count - 1);
      batch.argmax[i * kSetsOfARoi + j] = p.argmax[own];
      batch.upstream[i * kSetsOfARoi + j] = static_cast<const S*>(p.pooled)[own];
    }
  }
  return batch;
}

// Lanes with the same pixel form a chain, which pointer jumping adds up into its last lane. The
// sets go side by side, so that their waits overlap.
template <class S, class T>
__device__ __forceinline__ void add_to_band(const Batch<S>& batch, T* band, unsigned first_pixel,
                                            unsigned length) {
  const int lane = own_lane();
  unsigned pixels[kSets];  // `length` for none
  T values[kSets];
  int previous[kSets], none_left = -1;  // -1: no lane
  bool is_last[kSets];
#pragma unroll
  for (int i = 0; i < kSets; ++i) {
    const bool present = i % kSetsOfARoi * kWarp + lane < batch.counts[i / kSetsOfARoi];
    pixels[i] = present ? smaller(batch.argmax[i] - first_pixel, length) : length;
    values[i] = convert<T>(batch.upstream[i]);
    const unsigned all = __match_any_sync(kAllLanes, pixels[i]);
    const unsigned same = pixels[i] < length ? all : 0;
    none_left &= previous[i] = kWarp - 1 - __clz(same & ((1u << lane) - 1));
    is_last[i] = same >> lane == 1;
  }
  while (__ballot_sync(kAllLanes, none_left >= 0)) {
    none_left = -1;
#pragma unroll
    for (int i = 0; i < kSets; ++i) {
      const int source = previous[i] < 0 ? lane : previous[i];
      const T value = __shfl_sync(kAllLanes, values[i], source);
      if (previous[i] >= 0) values[i] += value;
      none_left &= previous[i] = __shfl_sync(kAllLanes, previous[i], source);
    }
  }
#pragma unroll
  for (int i = 0; i < kSets; ++i) {
    if (is_last[i]) band[pixels[i]] += values[i];
    __syncwarp();
  }
}

template <class S, class T = Compute<S>>
RCNN_KERNEL(kThreads, 4) scatter_to_bands(const __grid_constant__ RoiParams p, unsigned bands, unsigned band_length,
                      const RoiRanges ranges, const MapParts<S> parts) {
  RCNN_SHARED(per_warp, T[kWarps][kLongestBand<T>]);
  RCNN_SHARED(has_sums, bool[kWarps]);
  const FeatureMap& map = p.maps[0];
  const int lane = own_lane(), warp = threadIdx.x / kWarp;
  const unsigned width = map.width, channel = blockIdx.x % unsigned(p.channels),
                 place = blockIdx.x / unsigned(p.channels);
  const unsigned image = place / bands, first_pixel = place % bands * band_length;
  const unsigned length = smaller(band_length, map.height * width - first_pixel);
  const PixelRange rows = {int(first_pixel / width), int((first_pixel + length - 1) / width + 1)};
  bool started = false;  // most bands of a large map are never reached

  const auto [begin, end] = ranges.own_part(p, image);
  for (int64_t first = begin + warp; first < end; first += kThreads) {
    const int64_t index = first + lane * kWarps;
    const PixelRange bins = index < end ? bins_reaching<T>(p, index, image, rows) : PixelRange{};
    int64_t next = p.pooled_offset(index, channel) + bins.begin;
    int left = bins.length();
    for (unsigned waiting; (waiting = __ballot_sync(kAllLanes, left > 0));
         left -= kStep, next += kStep) {
      for (unsigned i = lane; !started && i < length; i += kWarp) per_warp[warp][i] = 0;
      started = true;
      __syncwarp();
      // Each batch is read while the one before it is added.
      Batch<S> batch = read_batch<S>(p, waiting, next, left);
      while (waiting) {
        const Batch<S> later = read_batch<S>(p, waiting, next, left);
        add_to_band(batch, per_warp[warp], first_pixel, length);
        batch = later;
      }
      add_to_band(batch, per_warp[warp], first_pixel, length);
    }
  }
  if (lane == 0) has_sums[warp] = started;
  __syncthreads();

  // The map is dense, so its pixels are evenly spaced in either layout.
  const int64_t start = map.offset(image, channel, 0, first_pixel);
  for (unsigned i = threadIdx.x; i < length; i += kThreads) {
    T total = 0;
    for (int w = 0; w < kWarps; ++w) {
      if (has_sums[w]) total += per_warp[w][i];
    }
    parts.write(map, start + i * map.column_stride, total);
  }
}

template <class S>
void scatter(RoiParams p, Device& device) {
  if (p.channels > 1 && p.bins() > 1) {
    const Matrices shape = Matrices::dense(p.roi_count, p.bins(), p.channels);
    if (p.pooled_channels_last) {
      p.pooled = transposed(device, static_cast<const S*>(p.pooled), shape, p.bins());
    }
    if (p.argmax_channels_last) p.argmax = transposed(device, p.argmax, shape, p.bins());
  }
  p.pooled_channels_last = p.argmax_channels_last = false;
  // Among fewer images, to skip the others' RoIs is quicker than two more launches.
  const RoiRanges ranges =
      p.images > 8 ? RoiRanges::find<PoolAxis, Compute<S>>(p, device) : RoiRanges{};
  const int64_t pixels = int64_t{p.maps[0].height} * p.maps[0].width;
  const int64_t length = ceil_div(pixels, ceil_div(pixels, kLongestBand<Compute<S>>)),
                bands = ceil_div(pixels, length);
  const unsigned blocks = grid_size(p.images * p.channels * bands);
  const MapParts<S> parts(p, 512 / blocks, device);
  launch(device, scatter_to_bands<S>, dim3(blocks, parts.count), kThreads, p, unsigned(bands),
         unsigned(length), ranges, parts);
  parts.finish(device);
}

}  // namespace

void roi_pool_backward(const RoiParams& p, Device& device) {
  with_storage_type(p.dtype, [&](auto type) { scatter<decltype(type)>(p, device); });
}

}  // namespace rcnn
