// The backward pass of RoIAlign and RoIPool, as a gather: a block owns a strip of pixels and a slab
// of channels, and sums the RoIs that reach it. Its warps share those RoIs by index, so a crowded
// strip is split in a fixed way; there are no float atomics and the result is reproducible.
#pragma once

#include "cuda/transpose.cuh"
#include "kernels/roi.h"

namespace rcnn {

constexpr int kStrip = 8, kLaneChannels = 4, kSlab = kLaneChannels * kWarp;
constexpr int kGatherWarps = 4, kGatherThreads = kGatherWarps * kWarp;
constexpr int kBinsAtOnce = kWarp / kStrip;

// What a block needs in order to skip a RoI.
struct alignas(16) Footprint {
  int plane;  // level * images + image, or -1
  PixelRange rows;
  uint16_t first_strip, last_strip;  // saturated, so very wide maps only skip less
};

// Bounds the indices of an image's RoIs, which mostly come grouped by image. Zero means none.
struct RoiRange {
  unsigned from_the_end, end;
};

struct StripGrid {
  unsigned slabs;
  unsigned level_starts[kMaxLevels + 1];  // in strips
};

__device__ __forceinline__ uint16_t saturate_strip(int column) {
  return uint16_t(smaller(column / kStrip, 0xffff));
}

template <class Method, class T>
RCNN_KERNEL(kGatherThreads) find_footprints(const __grid_constant__ RoiParams p, Footprint* footprints,
                     Roi<typename Method::template Axis<T>>* rois, RoiRange* ranges) {
  const int64_t i = global_thread();
  if (i >= p.roi_count) return;
  const auto roi = read_roi<Method::template Axis, T>(p, i);
  RCNN_DEVICE_ASSERT(roi.state != RoiState::kBadIndex,
                     "a RoI's batch index is neither -1 (padding) nor below the batch size");
  footprints[i] = {-1, {0, 0}, 0, 0};
  if (roi.state != RoiState::kValid) return;
  const PixelRange columns = roi.x.footprint(p.bin_columns);
  rois[i] = roi;
  footprints[i] = {int(roi.level * p.images + roi.image), roi.y.footprint(p.bin_rows),
                   saturate_strip(columns.begin), saturate_strip(larger(columns.end - 1, 0))};
  atomicMax(&ranges[roi.image].from_the_end, unsigned(p.roi_count - i));
  atomicMax(&ranges[roi.image].end, unsigned(i + 1));
}

// One warp adds one RoI to its sums. A lane holds every 32nd channel from `channel` on.
template <class Method, class S, class Axis, class T>
__device__ __forceinline__ void gather_roi(const RoiParams& p, const Roi<Axis>& roi, int64_t index,
                                           int row, int first_column, int64_t channel,
                                           T (&sums)[kLaneChannels][kStrip]) {
  const int lane = threadIdx.x % kWarp;
  const int first_pixel = int(int64_t{row} * p.maps[roi.level].width + first_column);
  for (int first_i = 0; first_i < p.bin_rows; first_i += kWarp) {
    const T row_weight = first_i + lane < p.bin_rows ? roi.y.weight(first_i + lane, row) : 0;
    const unsigned bin_rows = __ballot_sync(kAllLanes, row_weight != 0);
    for (int first_j = 0; bin_rows && first_j < p.bin_columns; first_j += kBinsAtOnce) {
      // The lanes hold the weights of four bins on the strip's eight pixels.
      const int own_j = first_j + lane / kStrip;
      const T column_weight =
          own_j < p.bin_columns ? roi.x.weight(own_j, first_column + lane % kStrip) : 0;
      const unsigned touched = __ballot_sync(kAllLanes, column_weight != 0);
      for (unsigned left = touched ? bin_rows : 0; left; left &= left - 1) {
        const int i = __ffs(left) - 1;
        const T weight = column_weight * __shfl_sync(kAllLanes, row_weight, i);
        const int64_t base = p.pooled_offset(index, channel) +
                             ((first_i + i) * p.bin_columns + first_j) * p.bin_stride();
        T upstream[kBinsAtOnce][kLaneChannels];
        int argmax[kBinsAtOnce][kLaneChannels];
#pragma unroll
        for (int j = 0; j < kBinsAtOnce; ++j) {
          for (int c = 0; c < kLaneChannels; ++c) {
            const bool wanted = (touched >> j * kStrip & 0xff) && channel + c * kWarp < p.channels;
            const int64_t at = base + j * p.bin_stride() + c * kWarp * p.channel_stride();
            upstream[j][c] = wanted ? convert<T>(static_cast<const S*>(p.pooled)[at]) : 0;
            argmax[j][c] = Method::kHasArgmax && wanted ? p.argmax[at] : -1;
          }
        }
#pragma unroll
        for (int source = 0; source < kWarp; ++source) {
          if (!(touched >> source & 1)) continue;
          const int j = source / kStrip, x = source % kStrip;
          const T own_weight = __shfl_sync(kAllLanes, weight, source);
          for (int c = 0; c < kLaneChannels; ++c) {
            if (Method::kHasArgmax && argmax[j][c] - x != first_pixel) continue;
            sums[c][x] = fma(own_weight, upstream[j][c], sums[c][x]);
          }
        }
      }
    }
  }
}

template <class Method, class S>
RCNN_KERNEL(kGatherThreads, sizeof(S) == 8 ? 1 : 3) gather_strips(const __grid_constant__ RoiParams p, const __grid_constant__ StripGrid grid,
                   const Footprint* footprints,
                   const Roi<typename Method::template Axis<Compute<S>>>* rois,
                   const RoiRange* ranges) {
  using T = Compute<S>;
  RCNN_SHARED(per_warp, T[kGatherWarps][kSlab][kStrip + 1]);
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int64_t first_channel = int64_t{blockIdx.x % grid.slabs} * kSlab;
  unsigned strip = blockIdx.x / grid.slabs;
  int level = 0;
  while (strip >= grid.level_starts[level + 1]) ++level;
  strip -= grid.level_starts[level];
  const FeatureMap& map = p.maps[level];
  const unsigned across = (map.width + kStrip - 1) / kStrip;
  const int image = strip / across / map.height, row = strip / across % map.height;
  const int first_column = strip % across * kStrip, plane = int(level * p.images + image);
  const uint16_t own_strip = saturate_strip(first_column);

  T sums[kLaneChannels][kStrip] = {};
  const RoiRange range = ranges[image];
  for (int64_t first = p.roi_count - range.from_the_end + warp; first < range.end;
       first += kGatherThreads) {
    const int64_t own = first + lane * kGatherWarps;
    const Footprint f = own < range.end ? footprints[own] : Footprint{-1, {0, 0}, 0, 0};
    const bool reaches = f.plane == plane && row >= f.rows.begin && row < f.rows.end &&
                         own_strip >= f.first_strip && own_strip <= f.last_strip;
    for (unsigned left = __ballot_sync(kAllLanes, reaches); left; left &= left - 1) {
      const int64_t index = first + (__ffs(left) - 1) * kGatherWarps;
      const auto roi = rois[index];
      gather_roi<Method, S>(p, roi, index, row, first_column, first_channel + lane, sums);
    }
  }
#pragma unroll
  for (int c = 0; c < kLaneChannels; ++c) {
    for (int x = 0; x < kStrip; ++x) per_warp[warp][c * kWarp + lane][x] = sums[c][x];
  }
  __syncthreads();

  S* out = static_cast<S*>(map.data) + map.offset(image, first_channel, row, first_column);
  for (int item = threadIdx.x; item < kSlab * kStrip; item += kGatherThreads) {
    const int c = map.channel_stride == 1 ? item % kSlab : item / kStrip;
    const int x = map.channel_stride == 1 ? item / kSlab : item % kStrip;
    if (first_channel + c >= p.channels || first_column + x >= map.width) continue;
    T total = 0;
    for (int w = 0; w < kGatherWarps; ++w) total += per_warp[w][c][x];
    out[c * map.channel_stride + x * map.column_stride] = convert<S>(total);
  }
}

template <class Method>
void roi_backward(RoiParams p, Device& device) {
  StripGrid grid = {unsigned(ceil_div(p.channels, kSlab)), {0}};
  int64_t strips = 0;
  for (int level = 0; level < p.level_count; ++level) {
    strips += p.images * p.maps[level].height * ceil_div(p.maps[level].width, kStrip);
    grid.level_starts[level + 1] = grid_size(strips);
  }
  Footprint* footprints = device.scratch<Footprint>(p.roi_count);
  RoiRange* ranges = device.scratch<RoiRange>(p.images);
  device.zero(ranges, p.images * sizeof(RoiRange));

  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    using T = Compute<S>;
    auto* rois = device.scratch<Roi<typename Method::template Axis<T>>>(p.roi_count);
    launch(device, find_footprints<Method, T>, grid_size(ceil_div(p.roi_count, kGatherThreads)),
           kGatherThreads, p, footprints, rois, ranges);
    if (!p.pooled_channels_last && p.channels >= 16 && p.bins() > 1) {
      p.pooled = to_channels_last(device, static_cast<const S*>(p.pooled), p.roi_count, p.channels,
                                  p.bins());
      if (p.argmax)
        p.argmax = to_channels_last(device, p.argmax, p.roi_count, p.channels, p.bins());
      p.pooled_channels_last = true;
    }
    launch(device, gather_strips<Method, S>, grid_size(strips * grid.slabs), kGatherThreads, p,
           grid, footprints, rois, ranges);
  });
}

}  // namespace rcnn
