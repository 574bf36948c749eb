// RoIAlign's backward pass, as a gather: a block owns a tile of pixels and a slab of channels, and
// sums the RoIs that reach it. Its warps take those RoIs in turns, each into sums of its own, so
// there are no float atomics and the result is reproducible.
#include "cuda/roi_backward.cuh"
#include "cuda/transpose.cuh"
#include "kernels/roi_align.h"

namespace rcnn {
namespace {

constexpr int kTileRows = 2, kTileColumns = 8, kTilePixels = kTileRows * kTileColumns;
constexpr int kWarps = 4, kThreads = kWarps * kWarp;
constexpr int kListedWeights = 16;

// A lane holds every 32nd channel of the slab.
template <class T>
struct alignas(16) LaneChannels {
  static constexpr int kCount = 16 / sizeof(T);
  T values[kCount];

  __device__ __forceinline__ void add(T weight, const LaneChannels& other) {
    for (int c = 0; c < kCount; ++c) values[c] = fma(weight, other.values[c], values[c]);
  }
};

template <class T>
constexpr int kSlab = LaneChannels<T>::kCount * kWarp;

// The padding spreads a channel's pixels over the banks.
template <class T>
using TileSums = LaneChannels<T>[kTilePixels][kWarp + 1];

// Tiles' rows are numbered through all levels and images.
struct TileGrid {
  unsigned slabs, jobs;  // a job is a slab of a tile
  unsigned first_tiles[kMaxLevels + 1], first_rows[kMaxLevels];
  unsigned down[kMaxLevels], across[kMaxLevels];

  __device__ unsigned row_number(int level, unsigned image, int row) const {
    return first_rows[level] + image * down[level] + row / kTileRows;
  }
};

struct Tile : TileCorner<kTileRows, kTileColumns> {
  int64_t first_channel;

  __device__ __forceinline__ Tile(const TileGrid& grid, unsigned job, int slab)
      : TileCorner(grid, job), first_channel(int64_t{job % grid.slabs} * slab) {}
};

// The tiles that a RoI may reach.
struct alignas(16) Footprint {
  unsigned first_row, rows, first_column, columns;
};

// One bin along one axis.
template <class T>
struct alignas(8) BinWeights {
  PixelRange window;
  T listed[kListedWeights];  // of the window's first pixels, which are mostly all
};

// What is worked out once for all tiles.
template <class T>
struct Plan {
  Footprint* footprints;
  AlignAxis<T>* axes;   // [RoIs, 2]: down, then across
  BinWeights<T>* bins;  // [RoIs, bin_rows + bin_columns]
  RoiRange* ranges;     // [images]
  unsigned* reached;    // a bit for each tile; null unless the RoIs are few
};

// A block takes a RoI.
template <class T>
RCNN_KERNEL(kThreads) make_plan(const __grid_constant__ RoiParams p, const __grid_constant__ TileGrid grid,
               const Plan<T> plan) {
  const int64_t index = blockIdx.x;
  const auto roi = read_checked_roi<AlignAxis, T>(p, index);
  if (roi.state != RoiState::kValid) {
    if (threadIdx.x == 0) plan.footprints[index] = {};
    return;
  }
  const int bins = p.bin_rows + p.bin_columns;
  for (int item = threadIdx.x; item < bins * kListedWeights; item += kThreads) {
    const int slot = item % bins, number = item / bins,
              bin = slot < p.bin_rows ? slot : slot - p.bin_rows;
    const AlignAxis<T> axis = slot < p.bin_rows ? roi.y : roi.x;
    BinWeights<T>& own = plan.bins[index * bins + slot];
    const PixelRange window = axis.window(bin);
    if (number == 0) own.window = window;
    if (number < window.length()) own.listed[number] = axis.weight(bin, window.begin + number);
  }
  const PixelRange rows = roi.y.footprint(p.bin_rows), columns = roi.x.footprint(p.bin_columns);
  const auto tiles = [](PixelRange range, int side) {
    return unsigned((range.end - 1) / side - range.begin / side + 1);
  };
  const Footprint own = {grid.row_number(roi.level, unsigned(roi.image), rows.begin),
                         tiles(rows, kTileRows), unsigned(columns.begin / kTileColumns),
                         tiles(columns, kTileColumns)};
  for (unsigned y = threadIdx.x; plan.reached && y < own.rows; y += kThreads) {
    const unsigned first =
        grid.first_tiles[roi.level] + own.first_column +
        (own.first_row + y - grid.first_rows[roi.level]) * grid.across[roi.level];
    for (unsigned tile = first, end = first + own.columns; tile < end; tile = (tile | 31) + 1) {
      atomicOr(plan.reached + tile / 32, ~0u >> (32 - smaller(end - tile, 32u)) << tile % 32);
    }
  }
  if (threadIdx.x != kThreads - 1) return;
  plan.footprints[index] = own;
  plan.axes[2 * index] = roi.y;
  plan.axes[2 * index + 1] = roi.x;
  plan.ranges[roi.image].include(p, index);
}

// Half of the warp tries the rows of bins, and half the columns.
template <class T>
__device__ __forceinline__ void find_bins(const RoiParams& p, const BinWeights<T>* bins,
                                          const Tile& tile, PixelRange& rows, PixelRange& columns) {
  constexpr int kHalf = kWarp / 2;
  const bool down = own_lane() < kHalf;
  const int begin = down ? tile.row : tile.column, end = begin + (down ? kTileRows : kTileColumns);
  rows = columns = {INT32_MAX, 0};
#pragma unroll 1
  for (int first = 0; first < larger(p.bin_rows, p.bin_columns); first += kHalf) {
    const int bin = first + own_lane() % kHalf;
    PixelRange window{};
    if (bin < (down ? p.bin_rows : p.bin_columns))
      window = bins[down ? bin : p.bin_rows + bin].window;
    const unsigned reach = __ballot_sync(kAllLanes, (window.begin < end) & (window.end > begin));
    const auto widen = [&](PixelRange& range, unsigned bits) {
      if (bits)
        range = {smaller(range.begin, first + __ffs(bits) - 1), first + kWarp - __clz(bits)};
    };
    widen(rows, reach & 0xffffu);
    widen(columns, reach >> kHalf);
  }
}

template <class T>
__device__ __forceinline__ T weight_of(const BinWeights<T>* bins, const AlignAxis<T>* axis, int bin,
                                       int end, int pixel) {
  if (bin >= end) return 0;
  const PixelRange window = bins[bin].window;
  const unsigned number = pixel - window.begin;
  if (number >= unsigned(window.length())) return 0;
  return number < kListedWeights ? bins[bin].listed[number] : axis->weight(bin, pixel);
}

// One warp adds one RoI to its sums. The weights are separable: rows of bins are summed for each
// row of the tile, and those sums go to its columns. Weights of 0 are skipped: 0 * inf is NaN.
template <class S, class T>
__device__ __forceinline__ void add_roi(const RoiParams& p, const Plan<T>& plan, unsigned index,
                                        const Tile& tile, TileSums<T>& sums) {
  constexpr int kBins = kWarp / kTileColumns, kChannels = LaneChannels<T>::kCount;
  const int lane = own_lane(),
            channels_left = int(smaller<int64_t>(kSlab<T>, p.channels - tile.first_channel)) - lane;
  const BinWeights<T>* bins = plan.bins + int64_t{index} * (p.bin_rows + p.bin_columns);
  const AlignAxis<T>* axes = plan.axes + 2 * int64_t{index};
  const S* upstream = static_cast<const S*>(p.pooled) + int64_t{index} * p.bins() * p.channels +
                      tile.first_channel + lane;
  PixelRange rows, columns;
  find_bins(p, bins, tile, rows, columns);
  for (int first_i = rows.begin; first_i < rows.end; first_i += kWarp / kTileRows) {
    const T row_weight =
        weight_of(bins, axes, first_i + lane / kTileRows, rows.end, tile.row + lane % kTileRows);
    for (int first_j = columns.begin; first_j < columns.end; first_j += kBins) {
      const T column_weight = weight_of(bins + p.bin_rows, axes + 1, first_j + lane / kTileColumns,
                                        columns.end, tile.column + lane % kTileColumns);
      LaneChannels<T> by_row[kBins][kTileRows] = {};
#pragma unroll 1
      for (int i = 0; i < smaller(kWarp / kTileRows, rows.end - first_i); ++i) {
        S stored[kBins][kChannels] = {};
        const S* from = upstream + ((first_i + i) * p.bin_columns + first_j) * p.channels;
#pragma unroll
        for (int j = 0; j < kBins; ++j) {
          for (int c = 0; c < kChannels; ++c) {
            if (c * kWarp < channels_left) stored[j][c] = from[c * kWarp];
          }
          if (first_j + j + 1 < columns.end) from += p.channels;  // else it stands in for the next
        }
#pragma unroll
        for (int y = 0; y < kTileRows; ++y) {
          const T weight = __shfl_sync(kAllLanes, row_weight, i * kTileRows + y);
          if (weight == 0) continue;
          for (int j = 0; j < kBins; ++j) {
            LaneChannels<T> own;
            for (int c = 0; c < kChannels; ++c) own.values[c] = convert<T>(stored[j][c]);
            by_row[j][y].add(weight, own);
          }
        }
      }
      const unsigned touched = __ballot_sync(kAllLanes, column_weight != 0);
#pragma unroll
      for (int j = 0; j < kBins; ++j) {
        for_each_bit(touched >> j * kTileColumns & 0xff, [&](int x) {
          const T weight = __shfl_sync(kAllLanes, column_weight, j * kTileColumns + x);
          LaneChannels<T> own[kTileRows];
          for (int y = 0; y < kTileRows; ++y) own[y] = sums[y * kTileColumns + x][lane];
          for (int y = 0; y < kTileRows; ++y) {
            own[y].add(weight, by_row[j][y]);
            sums[y * kTileColumns + x][lane] = own[y];
          }
        });
      }
    }
  }
}

// The sums of the first `warps` warps leave in the order of the map, whatever its layout.
template <class S, class T>
__device__ __forceinline__ void write_tile(const RoiParams& p, const Tile& tile,
                                           const TileSums<T>* sums, unsigned warps,
                                           const MapParts<S>& parts) {
  const FeatureMap& map = p.maps[tile.level];
  const bool by_channel = map.channel_stride == 1;
  const int channels = int(smaller<int64_t>(kSlab<T>, p.channels - tile.first_channel));
  const int64_t corner = map.offset(tile.image, tile.first_channel, tile.row, tile.column),
                step = kWarp * map.channel_stride;
  for (unsigned item = threadIdx.x; item < kTilePixels * kWarp; item += kThreads) {
    const unsigned pixel = by_channel ? item / kWarp : item % kTilePixels,
                   lane = by_channel ? item % kWarp : item / kTilePixels;
    const int y = pixel / kTileColumns, x = pixel % kTileColumns;
    if (tile.row + y >= map.height || tile.column + x >= map.width) continue;
    LaneChannels<T> total{};
#pragma unroll 1
    for (unsigned warp = 0; warp < warps; ++warp) total.add(1, sums[warp][pixel][lane]);
    int64_t at = corner + lane * map.channel_stride + y * map.row_stride + x * map.column_stride;
#pragma unroll
    for (int c = 0; c < LaneChannels<T>::kCount; ++c, at += step) {
      if (c * kWarp + int(lane) < channels) parts.write(map, at, total.values[c]);
    }
  }
}

template <class S, class T>
__device__ __forceinline__ void gather_tile(const RoiParams& p, const TileGrid& grid,
                                            const Plan<T>& plan, const MapParts<S>& parts,
                                            unsigned job) {
  constexpr int kPerThread = kWarp / kWarps;
  RCNN_SHARED(per_warp, TileSums<T>[kWarps]);
  RCNN_SHARED(reaching, unsigned[kWarp]);
  const int lane = own_lane();
  const unsigned warp = threadIdx.x / kWarp;
  const Tile tile(grid, job, kSlab<T>);
  const unsigned row = grid.row_number(tile.level, tile.image, tile.row),
                 column = tile.column / kTileColumns;
  const RoiIndices own_rois = plan.ranges[tile.image].own_part(p);
  const unsigned begin = own_rois.begin, end = own_rois.end;

  unsigned turn = 0;
  for (unsigned first = begin; first < end; first += kPerThread * kThreads) {
    Footprint own[kPerThread] = {};
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      if (first + threadIdx.x + i * kThreads < end)
        own[i] = (plan.footprints + first + threadIdx.x)[i * kThreads];
    }
    __syncthreads();  // the last round may still be reading
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const unsigned bits =
          __ballot_sync(kAllLanes, (row - own[i].first_row < own[i].rows) &
                                       (column - own[i].first_column < own[i].columns));
      if (lane == 0) reaching[i * kWarps + warp] = bits;
    }
    __syncthreads();
    for_each_bit(__ballot_sync(kAllLanes, reaching[lane]), [&](int word) {
      const unsigned bits = reaching[word], lane_turn = turn + __popc(bits & ((1u << lane) - 1));
      bool fresh = turn <= warp;
      for_each_bit(__ballot_sync(kAllLanes, lane_turn % kWarps == warp) & bits, [&](int bit) {
        if (fresh) {
          for (auto& pixel : per_warp[warp]) pixel[lane] = {};
        }
        fresh = false;
        add_roi<S>(p, plan, first + word * kWarp + bit, tile, per_warp[warp]);
      });
      turn += __popc(bits);
    });
  }
  __syncthreads();
  write_tile(p, tile, per_warp, smaller<unsigned>(turn, kWarps), parts);
}

// Coarse levels go first: their tiles have the most RoIs, and would otherwise finish last.
template <class S, class T = Compute<S>>
RCNN_KERNEL(kThreads, sizeof(S) == 8 ? 2 : 6) gather_all_tiles(const __grid_constant__ RoiParams p, const __grid_constant__ TileGrid grid,
                      const Plan<T> plan, const MapParts<S> parts) {
  gather_tile(p, grid, plan, parts, grid.jobs - 1 - blockIdx.x);
}

// The maps are zero already. A block looks at 32 jobs, far apart so that a RoI's are spread out.
template <class S, class T = Compute<S>>
RCNN_KERNEL(kThreads, sizeof(S) == 8 ? 2 : 4) gather_reached_tiles(const __grid_constant__ RoiParams p,
                          const __grid_constant__ TileGrid grid, const Plan<T> plan,
                          const MapParts<S> parts) {
  const unsigned job = blockIdx.x + own_lane() * gridDim.x, tile = job / grid.slabs;
  const bool reached = job < grid.jobs && plan.reached[tile / 32] >> tile % 32 & 1;
  for_each_bit(__ballot_sync(kAllLanes, reached),
               [&](int lane) { gather_tile(p, grid, plan, parts, blockIdx.x + lane * gridDim.x); });
}

template <class S, class T = Compute<S>>
void gather(RoiParams p, Device& device) {
  TileGrid grid{};
  int64_t tiles = 0, rows = 0;
  for (int level = 0; level < p.level_count; ++level) {
    grid.down[level] = unsigned(ceil_div(p.maps[level].height, kTileRows));
    grid.across[level] = unsigned(ceil_div(p.maps[level].width, kTileColumns));
    grid.first_rows[level] = unsigned(rows);
    rows += p.images * grid.down[level];
    tiles += p.images * grid.down[level] * grid.across[level];
    grid.first_tiles[level + 1] = grid_size(tiles);
  }
  grid.slabs = grid_size(ceil_div(p.channels, kSlab<T>));
  grid.jobs = grid_size(tiles * grid.slabs);
  const bool few_rois = grid.jobs > 4096 && tiles > 128 * p.roi_count;

  const int64_t zeroed = p.images + (few_rois ? ceil_div(tiles, 64) : 0);
  RoiRange* ranges = device.zeroed_scratch<RoiRange>(zeroed);
  const Plan<T> plan = {
      device.scratch<Footprint>(p.roi_count), device.scratch<AlignAxis<T>>(2 * p.roi_count),
      device.scratch<BinWeights<T>>(p.roi_count * (p.bin_rows + p.bin_columns)), ranges,
      few_rois ? reinterpret_cast<unsigned*>(ranges + p.images) : nullptr};
  launch(device, make_plan<T>, grid_size(p.roi_count), kThreads, p, grid, plan);
  if (!p.pooled_channels_last && p.channels > 1 && p.bins() > 1) {
    p.pooled = transposed(device, static_cast<const S*>(p.pooled),
                          Matrices::dense(p.roi_count, p.channels, p.bins()), p.channels);
  }
  const MapParts<S> parts(p, 2048 / grid.jobs, device);
  if (!few_rois) {
    launch(device, gather_all_tiles<S>, dim3(grid.jobs, parts.count), kThreads, p, grid, plan,
           parts);
    return parts.finish(device);
  }
  zero_maps<S>(p, device);
  // An odd count keeps a block's jobs from lining up in a column of tiles.
  launch(device, gather_reached_tiles<S>, unsigned(ceil_div(grid.jobs, kWarp)) | 1, kThreads, p,
         grid, plan, parts);
}

}  // namespace

void roi_align_backward(const RoiParams& p, Device& device) {
  with_storage_type(p.dtype, [&](auto type) { gather<decltype(type)>(p, device); });
}

}  // namespace rcnn
