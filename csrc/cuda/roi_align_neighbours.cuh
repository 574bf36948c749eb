// RoIAlign's forward pass for many RoIs with up to two samples a side, on maps whose rows are
// dense. Such RoIs overlap, and reading each one's pixels from the L2 cache would take most of the
// time. So they are sorted by place, and a block takes a few neighbours through the channels
// together, which then find each other's pixels in the L1 cache.
#pragma once

#include "cuda/roi_patch.cuh"

namespace rcnn::neighbours {

constexpr int kSortedAtOnce = 1024;
constexpr int kRois = 4;  // more share more pixels, but a block has at most 1,024 threads
constexpr int kSide = 7;  // of a square of bins: a warp has a row, and a lane one tap of a bin
constexpr int kThreads = kRois * kSide * kWarp;
constexpr int kChannelsAtOnce = 8;  // more hide the wait for memory, and take registers
constexpr int kSlab = 256;          // more spread the cost of the taps, but leave fewer blocks

// Sorts each run of kSortedAtOnce RoIs. A warp counts those that go before one of them.
template <class T>
RCNN_KERNEL(kSortedAtOnce) order_by_place(const __grid_constant__ RoiParams p, unsigned* order) {
  RCNN_SHARED(places, unsigned[kSortedAtOnce]);
  const int64_t first = int64_t{blockIdx.x / kWarp} * kSortedAtOnce;
  const int count = int(smaller<int64_t>(kSortedAtOnce, p.roi_count - first));
  if (int(threadIdx.x) < count) {
    const auto roi = read_roi<AlignAxis, T>(p, first + threadIdx.x);
    unsigned place = ~0u;
    if (roi.state == RoiState::kValid) {
      // Fields that overflow cost only speed.
      const auto [row, column] = middle_of(p, roi);
      place = (unsigned(roi.image * kMaxLevels + roi.level) << 22) + (unsigned(row / 16) << 13) +
              column;
    }
    places[threadIdx.x] = place;
  }
  __syncthreads();
  const int own = blockIdx.x % kWarp * kWarp + threadIdx.x / kWarp;
  if (own >= count) return;
  int before = 0;
  for (int i = own_lane(); i < count; i += kWarp) {
    before += (places[i] < places[own]) | ((places[i] == places[own]) & (i < own));
  }
  before = sum_warp(before);
  if (own_lane() == 0) order[first + before] = unsigned(first + own);
}

template <class Method, class S, class T = Compute<S>>
__device__ __forceinline__ void pool_row(const RoiParams& p, unsigned index, int row,
                                         int first_column, int64_t first_channel) {
  const auto roi = read_roi<AlignAxis, T>(p, index);
  const FeatureMap& map = p.maps[roi.level];
  const int lane = own_lane(), number = lane % kQuad, column = first_column + lane / kQuad;
  // The last four lanes have no bin, so they work out the taps down.
  const bool down = lane / kQuad == kSide, has_bin = !down && column < p.bin_columns;
  const AlignAxis<T> axis = down ? roi.y : roi.x;
  const int bin = down ? row : column;
  Tap<T> own{};
  if (roi.state == RoiState::kValid && (down || has_bin) && number < axis.tap_count(bin)) {
    own = axis.tap(bin, number);
  }
  // A lane with no tap reads what another does: loads with conditions take many more instructions.
  const int stand_in = __shfl_sync(kAllLanes, own.pixel, 0);
  const Tap<T> x = has_bin && own.weight != 0 ? own : Tap<T>{stand_in, 0};
  const S* from[kQuad];
  T weights[kQuad];
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    const int source = kSide * kQuad + i, y = __shfl_sync(kAllLanes, own.pixel, source);
    from[i] = static_cast<const S*>(map.data) + map.offset(roi.image, first_channel, y, x.pixel);
    weights[i] = __shfl_sync(kAllLanes, own.weight, source) * x.weight;
  }
  const unsigned rows_to_read = __ballot_sync(kAllLanes, own.weight != 0) >> kSide * kQuad;

  constexpr int kKept = kChannelsAtOnce / kQuad;
  S* to = static_cast<S*>(p.pooled) + p.pooled_offset(index, first_channel + number * kKept) +
          (row * p.bin_columns + column) * p.bin_stride();
  const int64_t channel_bytes = map.channel_stride * sizeof(S), output_stride = p.channel_stride();
  const T start = roi.state == RoiState::kValid ? 0 : filler<T>(roi.state);
  S pixels[kChannelsAtOnce][kQuad] = {};
#pragma unroll 1
  for (int left = int(smaller<int64_t>(kSlab, p.channels - first_channel)); left > 0;
       left -= kChannelsAtOnce, to += kChannelsAtOnce * output_stride) {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      if (!(rows_to_read >> i & 1)) continue;
#pragma unroll
      for (int c = 0; c < kChannelsAtOnce; ++c) {
        pixels[c][i] = *from[i];
        from[i] = bytes_on(from[i], channel_bytes);
      }
    }
    typename Method::template Cell<T> cells[kChannelsAtOnce];
#pragma unroll
    for (int c = 0; c < kChannelsAtOnce; ++c) {
      cells[c] = {start};
      for (int i = 0; i < kQuad; ++i) {
        const T pixel = convert<T>(pixels[c][i]);
        if (weights[i] != 0) cells[c].take(pixel, weights[i], 0);  // 0 * inf would be NaN
      }
    }
    merge_and_split<2 * kKept>(cells, 2);
    merge_and_split<kKept>(cells, 1);
#pragma unroll
    for (int c = 0; c < kKept; ++c) {
      if (has_bin) to[c * output_stride] = convert<S>(cells[c].value);
    }
  }
}

// Slabs come last, so that the slab of the maps that is being read stays in the L2 cache.
template <class Method, class S>
RCNN_KERNEL(kThreads, 4 / kRois) pool_neighbours(const __grid_constant__ RoiParams p, const unsigned* order, unsigned groups,
                     unsigned down, unsigned across) {
  const unsigned warp = own_warp(), group = blockIdx.x / across / down;
  const unsigned rank = group % groups * kRois + warp / kSide;
  const int row = blockIdx.x / across % down * kSide + warp % kSide;
  if (rank < p.roi_count && row < p.bin_rows) {
    pool_row<Method, S>(p, order[rank], row, blockIdx.x % across * kSide,
                        int64_t{group / groups} * kSlab);
  }
  check_batch_indices<AlignAxis, Compute<S>>(p);
}

inline bool pays(const RoiParams& p) {
  int64_t pixels = 0;
  for (int level = 0; level < p.level_count; ++level) {
    const FeatureMap& map = p.maps[level];
    if (map.column_stride != 1) return false;
    pixels += p.images * map.height * map.width;
  }
  const int ratio = p.options.sampling_ratio;
  return p.dtype != DType::kFloat64 && ratio > 0 && 2 * ratio <= kQuad &&
         p.channels % kChannelsAtOnce == 0 && p.channels >= 64 && p.roi_count >= 256 &&
         4 * p.roi_count * p.bins() >= pixels;
}

template <class Method, class S>
void pool(const RoiParams& p, Device& device) {
  unsigned* order = device.scratch<unsigned>(p.roi_count);
  launch(device, order_by_place<Compute<S>>, grid_size(ceil_div(p.roi_count, kWarp)), kSortedAtOnce,
         p, order);
  const int64_t groups = ceil_div(p.roi_count, kRois), down = ceil_div(p.bin_rows, kSide),
                across = ceil_div(p.bin_columns, kSide);
  launch(device, pool_neighbours<Method, S>,
         grid_size(ceil_div(p.channels, kSlab) * groups * down * across), kThreads, p, order,
         unsigned(groups), unsigned(down), unsigned(across));
}

}  // namespace rcnn::neighbours
