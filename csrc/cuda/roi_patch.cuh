// The two ways in which a block pools a patch of a RoI's bins from their taps. Either way, a warp's
// lanes read what is adjacent in memory.
//
// `Method` is RoIAlign or RoIPool. It supplies
//   Axis                       its class of geometry/roi_bins.h
//   Cell                       takes in a bin's pixels, and merges with other cells
//   take_row(...)              gives a row of a bin's pixels to the cells of four channels
//   kHasArgmax                 whether a cell has a `pixel`
//   kBinsPerPixelToTranspose   from how many on a channels-last copy of the maps pays
#pragma once

#include "cuda/roi_channels.cuh"

namespace rcnn {

constexpr int kPatchRows = 7, kPatchColumns = 8;
constexpr int kPassTaps = 16;  // a bin with more taps along an axis takes several passes

// A block's part of the output, and what it is pooled from.
struct PatchPlace {
  int64_t output;  // the offset of its first value
  int rows, columns, channels;
  RoiState state;
  int level;
  int64_t input;  // the offset of the slab's first channel in the map
};

struct TapCounts {
  int down, across;
};

// A block's shared memory. The paddings spread rows over the banks.
template <class Method, class Stored, bool AlongChannels>
struct Patch : PatchPlace {
  using S = Stored;
  using T = Compute<S>;
  using Cell = typename Method::template Cell<T>;
  static constexpr int kSlab = (AlongChannels ? 512 : 256) / sizeof(Cell);
  static constexpr int kChannelsAtOnce = 64 / sizeof(Cell);

  static constexpr int kWarps = AlongChannels ? kPatchRows : kSlab / kChannelsAtOnce;

  TapCounts most;                // of any bin, in all passes
  int counts[2][kPatchColumns];  // down, then across: those of this pass and later ones
  alignas(16) Tap<T> taps[2][kPatchColumns][kPassTaps + 2];
  Cell cells[kSlab][kPatchRows * kPatchColumns + 1];

  // The warps share out `parts` of the work. If those are fewer, several take turns on each.
  struct Share {
    int part, turn, turns;
  };
  static __device__ Share own_share(int parts) {
    const int warp = threadIdx.x / kWarp;
    return parts == kWarps ? Share{warp, 0, 1} : Share{warp % parts, warp / parts, kWarps / parts};
  }

  __device__ int count(int axis, int bin) const { return smaller(kPassTaps, counts[axis][bin]); }

  // Whether a bin is empty is settled in the first pass.
  __device__ Cell start(int row, int column, bool first_pass) const {
    return Cell::start(first_pass & (!counts[0][row] | !counts[1][column]));
  }

  template <int Count>
  __device__ void put(int channel, int row, int column, Cell* own, bool first_pass) {
    const int bin = row * columns + column;
    if (!first_pass) {
      for (int c = 0; c < Count; ++c) own[c].merge(cells[channel + c][bin]);
    }
    for (int c = 0; c < Count; ++c) cells[channel + c][bin] = own[c];
  }
};

// Two lanes that are `distance` apart merge their first `2 * Half` cells, and keep half each.
template <int Half, class Cell>
__device__ __forceinline__ void merge_and_split(Cell* cells, int distance) {
  const bool upper = own_lane() & distance;
#pragma unroll
  for (int c = 0; c < Half; ++c) {
    const Cell low = cells[c], high = cells[c + Half];
    cells[c] = upper ? high : low;
    cells[c].merge(exchange(upper ? low : high, distance));
  }
}

// A warp takes several channels, and a lane one tap of one bin, down its rows. The lanes of a bin
// then merge.
template <class Patch>
__device__ __forceinline__ void pool_along_rows(Patch& patch, const FeatureMap& map,
                                                int taps_across, bool first_pass) {
  using S = typename Patch::S;
  using T = typename Patch::T;
  constexpr int kChannels = Patch::kChannelsAtOnce, kKept = kChannels / kQuad;
  const auto share = patch.own_share((patch.channels + kChannels - 1) / kChannels);
  if (share.turn >= share.turns) return;
  const int channel = share.part * kChannels, present = patch.channels - channel;
  const int shift = taps_across <= 4   ? 2
                    : taps_across <= 8 ? 3
                                       : 4,
            lanes = 1 << shift, tap = own_lane() & (lanes - 1);
  const int64_t row_bytes = map.row_stride * sizeof(S),
                channel_bytes = map.channel_stride * sizeof(S);
#pragma unroll 1
  for (int first_column = 0; first_column < patch.columns; first_column += kWarp >> shift) {
    const int column = first_column + (own_lane() >> shift);
    const Tap<T> x = tap < patch.count(1, column) ? patch.taps[1][column][tap] : Tap<T>{};
    const S* top =
        static_cast<const S*>(map.data) + patch.input + map.offset(0, channel, 0, x.pixel);
#pragma unroll 1
    for (int row = share.turn; row < patch.rows; row += share.turns) {
      const int taps_down = patch.count(0, row);
      typename Patch::Cell cells[kChannels];
      for (auto& cell : cells) cell = patch.start(row, column, first_pass);
      const auto go_down = [&](auto is_present) {
#pragma unroll 1
        for (int i = 0; i < taps_down; ++i) {
          const Tap<T> y = patch.taps[0][row][i];
          const T weight = y.weight * x.weight;
          if (weight == 0) continue;  // 0 * inf would be NaN
          const S* from = bytes_on(top, unsigned(y.pixel) * row_bytes);
          S pixels[kChannels];
#pragma unroll
          for (int c = 0; c < kChannels; ++c, from = bytes_on(from, channel_bytes)) {
            pixels[c] = is_present(c) ? *from : S{};
          }
#pragma unroll
          for (int c = 0; c < kChannels; ++c) {
            cells[c].take(convert<T>(pixels[c]), weight, unsigned(y.pixel) * map.width + x.pixel);
          }
        }
      };
      if (present >= kChannels) {
        go_down([](int) { return true; });
      } else {
        go_down([&](int c) { return c < present; });
      }

      merge_and_split<2 * kKept>(cells, 2);
      merge_and_split<kKept>(cells, 1);
      for (int distance = kQuad; distance < lanes; distance *= 2) {
#pragma unroll
        for (int c = 0; c < kKept; ++c) cells[c].merge(exchange(cells[c], distance));
      }
      if (tap < kQuad && column < patch.columns) {
        patch.template put<kKept>(channel + tap * kKept, row, column, cells, first_pass);
      }
    }
  }
}

// A warp takes a row of bins, and a lane four channels. The bytes between columns fit 32 bits.
template <class Method, class Patch>
__device__ __forceinline__ void pool_along_channels(Patch& patch, const FeatureMap& map,
                                                    bool first_pass) {
  using S = typename Patch::S;
  constexpr int kLanes = Patch::kSlab / kQuad, kColumns = kWarp / kLanes;
  const auto [row, turn, turns] = patch.own_share(patch.rows);
  const int taps_down = patch.count(0, row), channel = own_lane() % kLanes * kQuad;
  if (turn >= turns || channel >= patch.channels) return;
  const auto* corner = reinterpret_cast<const Pack<S, kQuad>*>(static_cast<const S*>(map.data) +
                                                               patch.input + channel);
  const int64_t row_bytes = map.row_stride * sizeof(S);
  const unsigned column_bytes = unsigned(map.column_stride) * unsigned(sizeof(S)),
                 width = map.width;
  for (int column = turn * kColumns + own_lane() / kLanes; column < patch.columns;
       column += turns * kColumns) {
    typename Patch::Cell cells[kQuad];
    for (auto& cell : cells) cell = patch.start(row, column, first_pass);
    const int taps_across = patch.count(1, column);
#pragma unroll 1
    for (int i = 0; i < taps_down; ++i) {
      const auto y = patch.taps[0][row][i];
      const auto* left = bytes_on(corner, unsigned(y.pixel) * row_bytes);
      Method::take_row(cells, patch.taps[1][column], taps_across, y.weight, y.pixel * width,
                       [&](unsigned x) { return *bytes_on(left, uint64_t{x} * column_bytes); });
    }
    patch.template put<kQuad>(channel, row, column, cells, first_pass);
  }
}

}  // namespace rcnn
