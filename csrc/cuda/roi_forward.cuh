// The forward pass of RoIAlign and RoIPool, for all levels in one launch. A block takes some bins
// and channels of one RoI; a thread pools four channels of a bin, so they share its geometry.
// Results pass through shared memory and leave in the order of the output, whatever its layout.
#pragma once

#include "cuda/transpose.cuh"
#include "kernels/roi.h"

namespace rcnn {

constexpr int kQuad = 4;
constexpr int kPoolThreads = 256, kTileBins = 56, kTileChannels = 64;

template <class T>
struct Quad {
  T values[kQuad];
  int32_t argmax[kQuad];
};

// Reads four channels of a pixel: in one instruction if `Packed`, that is adjacent and aligned.
template <class S, bool Packed>
struct QuadReader {
  const S* data;
  int64_t channel_stride, row_stride, column_stride;
  int width, channels_left;

  __device__ __forceinline__ void read(int row, int column, Compute<S> (&values)[kQuad]) const {
    const S* pixel = data + row * row_stride + column * column_stride;
    struct alignas(sizeof(S) == 2 ? 8 : 16) Stored {
      S channels[kQuad];
    } stored;
    if constexpr (Packed) {
      stored = *reinterpret_cast<const Stored*>(pixel);
    } else {
      for (int c = 0; c < kQuad; ++c) {
        stored.channels[c] = c < channels_left ? pixel[c * channel_stride] : S{};
      }
    }
    for (int c = 0; c < kQuad; ++c) values[c] = convert<Compute<S>>(stored.channels[c]);
  }
};

template <class Method, class S, bool Packed>
RCNN_KERNEL(kPoolThreads, sizeof(S) == 8 ? 1 : 2) pool_rois(const __grid_constant__ RoiParams p, unsigned slabs, unsigned bin_tiles) {
  using T = Compute<S>;
  RCNN_SHARED(values, T[kTileChannels][kTileBins + 1]);
  RCNN_SHARED(argmax, int32_t[Method::kHasArgmax ? kTileChannels : 1][kTileBins + 1]);
  const int64_t index = blockIdx.x / bin_tiles / slabs;
  const int64_t first_channel = int64_t{blockIdx.x / bin_tiles % slabs} * kTileChannels;
  const int first_bin = blockIdx.x % bin_tiles * kTileBins;
  const int channels = int(smaller<int64_t>(kTileChannels, p.channels - first_channel));
  const int bins = smaller(kTileBins, p.bins() - first_bin), quads = (channels + kQuad - 1) / kQuad;
  const auto roi = read_roi<Method::template Axis, T>(p, index);
  RCNN_DEVICE_ASSERT(roi.state != RoiState::kBadIndex,
                     "a RoI's batch index is neither -1 (padding) nor below the batch size");
  const bool valid = roi.state == RoiState::kValid;

  const FeatureMap& map = p.maps[roi.level];
  for (int item = threadIdx.x; valid && item < quads * bins; item += kPoolThreads) {
    // Neighbouring lanes take whichever is closer in memory: channels or bins.
    const int channel = (Packed ? item % quads : item / bins) * kQuad;
    const int bin = Packed ? item / quads : item % bins;
    const S* data =
        static_cast<const S*>(map.data) + map.offset(roi.image, first_channel + channel, 0, 0);
    const QuadReader<S, Packed> reader = {
        data, map.channel_stride, map.row_stride, map.column_stride, map.width, channels - channel};
    const Quad<T> quad = Method::pool(roi, (first_bin + bin) / p.bin_columns,
                                      (first_bin + bin) % p.bin_columns, reader);
    for (int c = 0; c < kQuad; ++c) {
      values[channel + c][bin] = quad.values[c];
      if constexpr (Method::kHasArgmax) argmax[channel + c][bin] = quad.argmax[c];
    }
  }
  __syncthreads();

  // Both sides of a tile fit 64 threads, which spares a division per element.
  const int fast = threadIdx.x % kTileChannels;
  const bool by_channel = p.pooled_channels_last;
  if (fast >= (by_channel ? channels : bins)) return;
  const int64_t base = p.pooled_offset(index, first_channel) + first_bin * p.bin_stride() + fast;
  const int64_t stride = by_channel ? p.channels : p.bins();
  for (int slow = threadIdx.x / kTileChannels; slow < (by_channel ? bins : channels);
       slow += kPoolThreads / kTileChannels) {
    const int channel = by_channel ? fast : slow, bin = by_channel ? slow : fast;
    static_cast<S*>(p.pooled)[base + slow * stride] =
        convert<S>(valid ? values[channel][bin] : filler<T>(roi.state));
    if constexpr (Method::kHasArgmax) {
      if (p.argmax) p.argmax[base + slow * stride] = valid ? argmax[channel][bin] : -1;
    }
  }
}

template <class S>
bool is_packed(const FeatureMap& map) {
  const auto aligned = [](int64_t elements) { return elements % kQuad == 0; };
  return map.channel_stride == 1 && aligned(map.image_stride) && aligned(map.row_stride) &&
         aligned(map.column_stride) && aligned(reinterpret_cast<uintptr_t>(map.data) / sizeof(S));
}

// Scattered reads cost several times more than a copy, if there are enough of them.
template <class S>
void transpose_if_it_pays(RoiParams& p, Device& device) {
  int64_t all_pixels = 0;
  for (int level = 0; level < p.level_count; ++level) {
    const FeatureMap& map = p.maps[level];
    const int64_t pixels = int64_t{map.height} * map.width;
    const bool dense = map.column_stride == 1 && map.row_stride == map.width &&
                       map.channel_stride == pixels && map.image_stride == pixels * p.channels;
    if (!dense) return;
    all_pixels += p.images * pixels;
  }
  if (p.channels < 16 || all_pixels == 0 || 4 * p.roi_count * p.bins() < all_pixels) return;
  for (int level = 0; level < p.level_count; ++level) {
    FeatureMap& map = p.maps[level];
    map.data = to_channels_last(device, static_cast<const S*>(map.data), p.images, p.channels,
                                map.channel_stride);
    map.channel_stride = 1;
    map.column_stride = p.channels;
    map.row_stride = map.width * p.channels;
  }
}

// `Method` is RoIAlign or RoIPool: it has an `Axis`, `kHasArgmax`, and `pool` for one bin.
template <class Method>
void roi_forward(RoiParams p, Device& device) {
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    bool packed = p.channels % kQuad == 0;
    if (packed) transpose_if_it_pays<S>(p, device);
    for (int level = 0; level < p.level_count; ++level) packed &= is_packed<S>(p.maps[level]);
    const int64_t slabs = ceil_div(p.channels, kTileChannels),
                  tiles = ceil_div(p.bins(), kTileBins);
    launch(device, packed ? pool_rois<Method, S, true> : pool_rois<Method, S, false>,
           grid_size(p.roi_count * slabs * tiles), kPoolThreads, p, unsigned(slabs),
           unsigned(tiles));
  });
}

}  // namespace rcnn
