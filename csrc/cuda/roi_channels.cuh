// Whether a forward pass can read several of a map's channels in one instruction.
#pragma once

#include <algorithm>

#include "cuda/roi.cuh"
#include "cuda/transpose.cuh"

namespace rcnn {

constexpr int kQuad = 4;

// Whether offsets along a row fit 32 bits.
template <class S>
bool is_short(int width, int64_t column_stride) {
  return column_stride <= int64_t{UINT32_MAX / sizeof(S)} / width;
}

template <class S>
bool has_channel_packs(const RoiParams& p) {
  const auto aligned = [](int64_t elements) { return elements % kQuad == 0; };
  return aligned(p.channels) &&
         std::all_of(p.maps, p.maps + p.level_count, [&](const FeatureMap& map) {
           return map.channel_stride == 1 && aligned(map.image_stride) && aligned(map.row_stride) &&
                  aligned(map.column_stride) && is_short<S>(map.width, map.column_stride) &&
                  aligned(reinterpret_cast<uintptr_t>(map.data) / sizeof(S));
         });
}

// Reading along channels is quicker, by enough to pay for a copy if there are many bins for each
// pixel. This says whether the maps of `p` can now be read so.
template <class S>
bool make_channel_packs(RoiParams& p, double least_bins_per_pixel, Device& device) {
  if (has_channel_packs<S>(p)) return true;
  const int64_t padded = ceil_div(p.channels, kQuad) * kQuad;
  int64_t all_pixels = 0;
  for (int level = 0; level < p.level_count; ++level) {
    const FeatureMap& map = p.maps[level];
    if (map.row_stride != map.width * map.column_stride || !is_short<S>(map.width, padded))
      return false;
    all_pixels += p.images * map.height * map.width;
  }
  if (p.channels < 32 || all_pixels == 0 ||
      p.roi_count * p.bins() < least_bins_per_pixel * all_pixels) {
    return false;
  }
  for (int level = 0; level < p.level_count; ++level) {
    FeatureMap& map = p.maps[level];
    const int64_t pixels = int64_t{map.height} * map.width;
    S* copy = transposed(
        device, static_cast<const S*>(map.data),
        {p.images, p.channels, pixels, map.image_stride, map.channel_stride, map.column_stride},
        padded);
    map = {copy, map.height, map.width, pixels * padded, 1, map.width * padded, padded};
  }
  return true;
}

}  // namespace rcnn
