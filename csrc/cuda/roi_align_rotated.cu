// The forward pass of rotated RoIAlign. Where channels are adjacent, a warp works out the taps of
// some bins together and then reads along channels. Otherwise each thread pools a bin by itself.
#include "cuda/for_each.cuh"
#include "cuda/roi_channels.cuh"
#include "kernels/roi_align_rotated.h"

namespace rcnn {
namespace {

constexpr int kWarps = 7, kBinsOfAWarp = 8, kBinsOfABlock = kWarps * kBinsOfAWarp;
constexpr int kSamplesAtOnce = kWarp / kBinsOfAWarp;  // of each bin
constexpr int kSamplesInFlight = 2;  // more hide the wait for memory, and take registers
constexpr double kBinsPerPixelToTranspose = 0.25;

template <class T>
struct SampleTaps {
  Pack<int64_t, kTapsOfASample> offsets;  // in bytes
  Pack<T, kTapsOfASample> weights;
};

template <class T>
struct BlockMemory {
  SampleTaps<T> taps[kWarps][kWarp];
  T sums[kWarp * kPackChannels<T>][kBinsOfABlock + 1];  // the padding spreads rows over the banks
};

// A warp adds the samples of `count` bins, from `first` on, to `sum(lane's channel, bin of those)`.
template <class S, class T, class Sum>
__device__ __forceinline__ void pool_bins(const RoiParams& p, const Roi<RotatedAxis<T>>& roi,
                                          int first, int count, const S* channels,
                                          SampleTaps<T>* taps, Sum sum) {
  constexpr int kChannels = kPackChannels<T>;
  using Channels = StoredPack<S, kChannels>;
  const int lane = own_lane(), bin = first + smaller(lane / kSamplesAtOnce, count - 1);
  const int row = bin / p.bin_columns, column = bin % p.bin_columns;
  const SampleRange<T> down = roi.y.samples_reaching(roi.y.map(), row),
                       across = roi.x.samples_reaching(roi.x.map(), column);
  int i = across.count ? 0 : down.count, j = lane % kSamplesAtOnce;
  for (;; j += kSamplesAtOnce) {
    for (; j >= across.count && i < down.count; j -= across.count) ++i;
    if (!__any_sync(kAllLanes, i < down.count)) return;
    SampleTaps<T> own;
    RotatedSample<T>(roi.y, roi.x, roi.y.offset(row, down.first + T(i)),
                     roi.x.offset(column, across.first + T(j)))
        .for_each_tap([&](int tap, int y, int x, T weight) {
          own.offsets.values[tap] = p.maps[0].offset(0, 0, y, x) * sizeof(S);
          own.weights.values[tap] = i < down.count ? weight : 0;
        });
    __syncwarp();
    taps[lane] = own;
    __syncwarp();
#pragma unroll 1
    for (int b = 0; b < count; ++b) {
      T sums[kChannels];
      for (int c = 0; c < kChannels; ++c) sums[c] = sum(c, b);
#pragma unroll 1
      for (int sample = 0; sample < kSamplesAtOnce; sample += kSamplesInFlight) {
        const SampleTaps<T>* next = taps + b * kSamplesAtOnce + sample;
        Channels pixels[kSamplesInFlight][kTapsOfASample];
#pragma unroll
        for (int s = 0; s < kSamplesInFlight; ++s) {
          const auto offsets = next[s].offsets;
          for (int tap = 0; tap < kTapsOfASample; ++tap) {
            pixels[s][tap] = Channels::at(bytes_on(channels, offsets.values[tap]));
          }
        }
#pragma unroll
        for (int s = 0; s < kSamplesInFlight; ++s) {
          const auto weights = next[s].weights;
          for (int tap = 0; tap < kTapsOfASample; ++tap) {
            for (int c = 0; c < kChannels; ++c) {
              const T weight = weights.values[tap], pixel = pixels[s][tap][c];
              if (weight != 0) sums[c] = fma(weight, pixel, sums[c]);  // 0 * inf would be NaN
            }
          }
        }
      }
      for (int c = 0; c < kChannels; ++c) sum(c, b) = sums[c];
    }
  }
}

// A block takes a run of one RoI's bins and a slab of channels. Slabs come last, so that the slab
// of the map that is being read stays in the L2 cache.
template <class S, class T = Compute<S>>
RCNN_KERNEL(kWarps* kWarp, sizeof(S) == 8 ? 2 : 3) pool_rotated_rois(const __grid_constant__ RoiParams p, unsigned runs) {
  constexpr int kChannels = kPackChannels<T>, kSlab = kWarp * kChannels;
  RCNN_SHARED(memory, BlockMemory<T>);
  const int lane = own_lane(), warp = own_warp();
  const unsigned index = blockIdx.x / runs % unsigned(p.roi_count);
  const int64_t first_channel = int64_t{blockIdx.x / runs / unsigned(p.roi_count)} * kSlab;
  const int channels = int(smaller<int64_t>(kSlab, p.channels - first_channel));
  const int first_bin = blockIdx.x % runs * kBinsOfABlock,
            bins = smaller(kBinsOfABlock, p.bins() - first_bin);
  const int share = (bins + kWarps - 1) / kWarps, count = smaller(share, bins - warp * share);
  // A lane's channels are a warp's width of rows apart, so that lanes fall in different banks.
  const auto row_of = [](int channel) { return channel % kChannels * kWarp + channel / kChannels; };
  const auto sum = [&](int c, int bin) -> T& {
    return memory.sums[c * kWarp + lane][warp * share + bin];
  };

  const auto roi = read_roi<RotatedAxis, T>(p, index);
  const T start = roi.state == RoiState::kValid ? 0 : filler<T>(roi.state);
#pragma unroll 1
  for (int bin = 0; bin < count; ++bin) {
    for (int c = 0; c < kChannels; ++c) sum(c, bin) = start;
  }
  if (roi.state == RoiState::kValid && count > 0) {
    // Spare lanes read the first channels: a load with a condition would be waited for at once.
    const int channel = lane * kChannels < channels ? lane * kChannels : 0;
    const FeatureMap& map = p.maps[0];
    pool_bins(
        p, roi, first_bin + warp * share, count,
        static_cast<const S*>(map.data) + roi.image * map.image_stride + first_channel + channel,
        memory.taps[warp], sum);
  }
  __syncthreads();

  S* out = static_cast<S*>(p.pooled) + p.pooled_offset(index, first_channel) +
           first_bin * p.bin_stride();
  if (p.pooled_channels_last) {
#pragma unroll 1
    for (int c = lane; c < channels; c += kWarp) {
#pragma unroll 1
      for (int bin = warp; bin < bins; bin += kWarps)
        out[bin * p.channels + c] = convert<S>(memory.sums[row_of(c)][bin]);
    }
  } else {
#pragma unroll 1
    for (int c = warp; c < channels; c += kWarps) {
      S* to = out + int64_t{c} * p.bins();
#pragma unroll
      for (int bin = lane; bin < lane + kBinsOfABlock; bin += kWarp) {
        if (bin < bins) to[bin] = convert<S>(memory.sums[row_of(c)][bin]);
      }
    }
  }
  check_batch_indices<RotatedAxis, T>(p);
}

// An item is a bin of a few channels.
template <class S, class T = Compute<S>>
struct PoolBin {
  static constexpr int kChannels = 4;  // more spread the cost of the taps, but leave fewer threads

  RoiParams p;

  static int64_t count(const RoiParams& p) {
    return p.roi_count * ceil_div(p.channels, kChannels) * p.bins();
  }

  __device__ void operator()(int64_t item) const {
    const int64_t groups = ceil_div(p.channels, kChannels), index = item / p.bins() / groups,
                  first = item / p.bins() % groups * kChannels;
    const int bin = int(item % p.bins()),
              channels = int(smaller<int64_t>(kChannels, p.channels - first));
    const auto roi = read_roi<RotatedAxis, T>(p, index);
    T sums[kChannels] = {};
    if (roi.state == RoiState::kValid) {
      const FeatureMap& map = p.maps[0];
      const S* plane = static_cast<const S*>(map.data) + map.offset(roi.image, first, 0, 0);
      for_each_tap(roi.y, roi.x, bin / p.bin_columns, bin % p.bin_columns, roi.y.map(),
                   [&](int y, int x, T weight) {
#pragma unroll
                     for (int c = 0; c < kChannels; ++c) {
                       const T pixel =
                           convert<T>(plane[map.offset(0, smaller(c, channels - 1), y, x)]);
                       if (weight != 0) sums[c] = fma(weight, pixel, sums[c]);
                     }
                   });
    }
    S* out = static_cast<S*>(p.pooled) + p.pooled_offset(index, first) + bin * p.bin_stride();
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const T value = roi.state == RoiState::kValid ? sums[c] : filler<T>(roi.state);
      if (c < channels) out[c * p.channel_stride()] = convert<S>(value);
    }
    check_batch_index(roi.state);
  }
};

template <class S>
void pool(RoiParams p, Device& device) {
  if (!make_channel_packs<S>(p, kBinsPerPixelToTranspose, device)) {
    return for_each_item(device, PoolBin<S>::count(p), PoolBin<S>{p});
  }
  const int64_t runs = ceil_div(p.bins(), kBinsOfABlock),
                slabs = ceil_div(p.channels, kWarp * kPackChannels<Compute<S>>);
  launch(device, pool_rotated_rois<S>, grid_size(slabs * p.roi_count * runs), kWarps * kWarp, p,
         unsigned(runs));
}

}  // namespace

void roi_align_rotated(const RoiParams& p, Device& device) {
  with_storage_type(p.dtype, [&](auto type) { pool<decltype(type)>(p, device); });
}

}  // namespace rcnn
