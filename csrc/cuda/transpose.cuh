// From [batch, channels, pixels] to [batch, pixels, channels], so that a warp whose lanes are
// channels reads consecutive addresses.
#pragma once

#include "cuda/block.cuh"

namespace rcnn {

constexpr int kTransposeTile = 64, kTransposeThreads = 256;

template <class S>
RCNN_KERNEL(kTransposeThreads) transpose_tiles(const S* from, S* to, int64_t channels, int64_t pixels, unsigned down,
                     unsigned across) {
  constexpr int kTile = kTransposeTile, kStep = kTransposeThreads / kTile;
  RCNN_SHARED(tile, S[kTile][kTile + 1]);  // the odd width spreads a column over the banks
  const int64_t base = blockIdx.x / across / down * channels * pixels;
  const int64_t channel = int64_t{blockIdx.x / across % down} * kTile;
  const int64_t pixel = int64_t{blockIdx.x % across} * kTile;
  const int fast = threadIdx.x % kTile, slow = threadIdx.x / kTile;
#pragma unroll
  for (int i = 0; i < kTile; i += kStep) {
    if (channel + slow + i < channels && pixel + fast < pixels) {
      tile[slow + i][fast] = from[base + (channel + slow + i) * pixels + pixel + fast];
    }
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kTile; i += kStep) {
    if (pixel + slow + i < pixels && channel + fast < channels) {
      to[base + (pixel + slow + i) * channels + channel + fast] = tile[fast][slow + i];
    }
  }
}

template <class S>
S* to_channels_last(Device& device, const S* from, int64_t batch, int64_t channels,
                    int64_t pixels) {
  S* to = device.scratch<S>(batch * channels * pixels);
  const int64_t down = ceil_div(channels, kTransposeTile),
                across = ceil_div(pixels, kTransposeTile);
  launch(device, transpose_tiles<S>, grid_size(batch * down * across), kTransposeThreads, from, to,
         channels, pixels, unsigned(down), unsigned(across));
  return to;
}

}  // namespace rcnn
