// The forward pass of RoIAlign and RoIPool, for all levels in one launch. A block takes a patch of
// one RoI's bins and a slab of channels, and works out the bins' taps once. Results pass through
// shared memory and leave in the order of the output, whatever its layout.
#pragma once

#include "cuda/roi_patch.cuh"

namespace rcnn {

// How the output is cut up.
struct Patches {
  int rows, columns, slab;
  unsigned down, across;
};

// The work of the block's first `kQuad` half-warps, each of which has a lane for every row and
// column of the patch. They fill in the taps that follow those `done`.
template <class Method, class Patch>
__device__ __forceinline__ void prepare_pass(const RoiParams& p, const Patches& cut, TapCounts done,
                                             Patch& patch) {
  using T = typename Patch::T;
  constexpr int kBins = 2 * kPatchColumns;
  if (threadIdx.x >= kQuad * kBins) return;
  // Slabs come last, so that the slab of the maps that is being read stays in the L2 cache.
  const unsigned regions = blockIdx.x / cut.across / cut.down,
                 index = regions % unsigned(p.roi_count);
  const int64_t first_channel = int64_t{regions / unsigned(p.roi_count)} * cut.slab;
  const int first_row = blockIdx.x / cut.across % cut.down * cut.rows,
            first_column = blockIdx.x % cut.across * cut.columns;
  const int rows = smaller(cut.rows, p.bin_rows - first_row),
            columns = smaller(cut.columns, p.bin_columns - first_column);
  const auto roi = read_checked_roi<Method::template Axis, T>(p, index);

  const bool across = threadIdx.x / kPatchColumns % 2;
  const int slot = threadIdx.x % kPatchColumns, bin = slot + (across ? first_column : first_row);
  const auto axis = across ? roi.x : roi.y;
  const int skipped = across ? done.across : done.down;
  const int count =
      roi.state == RoiState::kValid && slot < (across ? columns : rows) ? axis.tap_count(bin) : 0;
#pragma unroll 1
  for (int first = 0; first < smaller(kPassTaps, larger(count - skipped, 1)); first += kQuad) {
    const int i = first + threadIdx.x / kBins;
    patch.taps[across][slot][i] = skipped + i < count ? axis.tap(bin, skipped + i) : Tap<T>{};
  }
  if (threadIdx.x >= kWarp) return;

  int most = count;
  for (int distance = 1; distance < kPatchColumns; distance *= 2) {
    most = larger(most, __shfl_xor_sync(kAllLanes, most, distance));
  }
  if (threadIdx.x < kBins) patch.counts[across][slot] = count - skipped;
  if (threadIdx.x == kPatchColumns) patch.most.across = most;
  if (threadIdx.x > 0) return;
  patch.most.down = most;
  const FeatureMap& map = p.maps[roi.level];
  static_cast<PatchPlace&>(patch) = {
      p.pooled_offset(index, first_channel) +
          (first_row * p.bin_columns + first_column) * p.bin_stride(),
      rows,
      columns,
      int(smaller<int64_t>(cut.slab, p.channels - first_channel)),
      roi.state,
      roi.level,
      map.offset(roi.image, first_channel, 0, 0)};
}

// `array` is laid out as `p.pooled`, and gets `value(channel, bin of the patch)`.
template <class Patch, class S, class Value>
__device__ __forceinline__ void write_patch(const RoiParams& p, const Patch& patch, S* array,
                                            Value value) {
  const PatchPlace place = patch;
  const int lane = own_lane(), warp = threadIdx.x / kWarp;
  array += place.output;
  if (p.pooled_channels_last) {
#pragma unroll 1
    for (int row = warp; row < place.rows; row += Patch::kWarps) {
#pragma unroll 1
      for (int c = lane; c < place.channels; c += kWarp) {
        S* to = array + row * p.bin_columns * p.channels + c;
#pragma unroll
        for (int column = 0; column < kPatchColumns; ++column, to += p.channels) {
          if (column < place.columns) *to = value(c, row * place.columns + column);
        }
      }
    }
    return;
  }
#pragma unroll 1
  for (int bin = lane; bin < place.rows * place.columns; bin += kWarp) {
    const int skipped =
        place.columns == p.bin_columns ? 0 : bin / place.columns * (p.bin_columns - place.columns);
    S* to = array + (warp * p.bins() + bin + skipped);
#pragma unroll 4
    for (int c = warp; c < place.channels; c += Patch::kWarps, to += Patch::kWarps * p.bins())
      *to = value(c, bin);
  }
}

// With fewer registers, the reads of a row would not all be in flight together.
template <class Method, class S, bool AlongChannels>
RCNN_KERNEL(Patch<Method, S, AlongChannels>::kWarps* kWarp, sizeof(S) == 8  ? 2
                                                            : AlongChannels ? 4
                                                                            : 5)
pool_rois(const __grid_constant__ RoiParams p, const Patches cut) {
  RCNN_SHARED(patch, Patch<Method, S, AlongChannels>);
  for (TapCounts done{};;) {
    prepare_pass<Method>(p, cut, done, patch);
    __syncthreads();
    if (patch.state != RoiState::kValid) {
      const S filling = convert<S>(filler<Compute<S>>(patch.state));
      write_patch(p, patch, static_cast<S*>(p.pooled), [&](int, int) { return filling; });
      if (Method::kHasArgmax && p.argmax)
        write_patch(p, patch, p.argmax, [](int, int) { return -1; });
      return;
    }
    const bool first_pass = !done.down && !done.across;
    if constexpr (AlongChannels) {
      pool_along_channels<Method>(patch, p.maps[patch.level], first_pass);
    } else {
      pool_along_rows(patch, p.maps[patch.level], patch.most.across - done.across, first_pass);
    }
    done.across += kPassTaps;
    if (done.across >= patch.most.across) done = {done.down + kPassTaps, 0};
    const bool finished = done.across == 0 && done.down >= patch.most.down;
    __syncthreads();
    if (finished) break;
  }

  write_patch(p, patch, static_cast<S*>(p.pooled),
              [&](int c, int bin) { return convert<S>(patch.cells[c][bin].value); });
  if constexpr (Method::kHasArgmax) {
    if (p.argmax)
      write_patch(p, patch, p.argmax, [&](int c, int bin) { return patch.cells[c][bin].pixel; });
  }
}

template <class Method, class S, bool AlongChannels>
void pool_in_patches(const RoiParams& p, Device& device) {
  using Memory = Patch<Method, S, AlongChannels>;
  Patches cut = {kPatchRows, kPatchColumns, Memory::kSlab, 0, 0};
  const auto blocks = [&] {
    cut.down = unsigned(ceil_div(p.bin_rows, cut.rows));
    cut.across = unsigned(ceil_div(p.bin_columns, cut.columns));
    return ceil_div(p.channels, cut.slab) * p.roi_count * cut.down * cut.across;
  };
  // Large blocks spread the cost of the taps, but there must be enough to fill the GPU.
  while (!AlongChannels && cut.slab > Memory::kChannelsAtOnce && blocks() < 512) cut.slab /= 2;
  while (cut.columns > 2 && blocks() < 128) cut.columns /= 2;
  const unsigned grid = grid_size(blocks());
  launch(device, pool_rois<Method, S, AlongChannels>, grid, Memory::kWarps * kWarp, p, cut);
}

template <class Method>
void roi_forward(RoiParams p, Device& device) {
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    if (make_channel_packs<S>(p, Method::kBinsPerPixelToTranspose, device)) {
      pool_in_patches<Method, S, true>(p, device);
    } else {
      pool_in_patches<Method, S, false>(p, device);
    }
  });
}

}  // namespace rcnn
