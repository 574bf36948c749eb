// A tile of a map's gradient, which a block sums in registers: a warp has a cell of 2 x 2 pixels,
// and a lane a few channels.
#pragma once

#include "cuda/roi_backward.cuh"

namespace rcnn::gather {

constexpr int kTileRows = 4, kTileColumns = 8, kTilePixels = kTileRows * kTileColumns;
constexpr int kCellPixels = 4, kCellsAcross = kTileColumns / 2, kCells = kTilePixels / kCellPixels;
constexpr int kTileThreads = kCells * kWarp;

// A lane has kPacks packs of channels, a warp's width apart. More of them spread the cost of
// finding a tile's bins, and take more registers.
constexpr int kPacks = 2;
template <class T>
constexpr int kPackStep = kWarp * kPackChannels<T>;
template <class T>
constexpr int kTileChannels = kPacks * kPackStep<T>;

// A job is a tile and a slab of channels. Tiles are numbered through all levels and images.
struct TileGrid {
  unsigned slabs, jobs;
  unsigned first_tiles[kMaxLevels + 1];
  unsigned down[kMaxLevels], across[kMaxLevels];

  TileGrid(const RoiParams& p, int slab) : first_tiles{}, down{}, across{} {
    int64_t tiles = 0;
    for (int level = 0; level < p.level_count; ++level) {
      down[level] = unsigned(ceil_div(p.maps[level].height, kTileRows));
      across[level] = unsigned(ceil_div(p.maps[level].width, kTileColumns));
      tiles += p.images * down[level] * across[level];
      first_tiles[level + 1] = grid_size(tiles);
    }
    slabs = grid_size(ceil_div(p.channels, slab));
    jobs = grid_size(tiles * slabs);
  }
};

struct Tile : TileCorner<kTileRows, kTileColumns> {
  unsigned slab;

  __device__ __forceinline__ Tile(const TileGrid& grid, unsigned job)
      : TileCorner(grid, job), slab(job % grid.slabs) {}

  __device__ PixelWindow window() const {
    return {{row, row + kTileRows}, {column, column + kTileColumns}};
  }
};

// Every scaled box that gives a weight to one of `pixels` meets this. A sample reaches a pixel's
// width, and the options may shift a box by half a pixel or stretch it by one along each side.
template <class T>
__device__ __forceinline__ Box<T> surroundings(PixelWindow pixels) {
  constexpr int kMargin = 3;
  return {T(pixels.columns.begin - kMargin), T(pixels.rows.begin - kMargin),
          T(pixels.columns.end - 1 + kMargin), T(pixels.rows.end - 1 + kMargin)};
}

// What each pixel of a cell contributes to a bin.
template <class T>
using CellWeights = Pack<T, kCellPixels>;

// A pixel of the tile, by its cell and its place in that.
struct TilePixel {
  int cell, place;

  static __device__ TilePixel at(unsigned y, unsigned x) {
    return {int(y / 2 * kCellsAcross + x / 2), int(y % 2 * 2 + x % 2)};
  }
  __device__ int y() const { return cell / kCellsAcross * 2 + place / 2; }
  __device__ int x() const { return cell % kCellsAcross * 2 + place % 2; }
};

template <class T>
class CellSums {
 public:
  static constexpr int kChannels = kPackChannels<T>;

  // Where lanes swap channels for pixels. The padding spreads a channel's pixels over the banks.
  using Exchange = Pack<T, kChannels>[kTilePixels][kWarp + 1];

  template <class Channels>
  __device__ __forceinline__ void add(const CellWeights<T> weights,
                                      const Channels (&upstream)[kPacks]) {
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        const T value = upstream[pack][c];
#pragma unroll
        for (int place = 0; place < kCellPixels; ++place) {
          T& sum = sums_[pack][place].values[c];
          const T weight = weights.values[place];
          if (weight != 0) sum = fma(weight, value, sum);  // 0 * inf would be NaN
        }
      }
    }
  }

  // The sums leave in the order of the map, which is dense. `array` is laid out as it.
  template <class S>
  __device__ __forceinline__ void write(const RoiParams& p, const Tile& tile, S* array,
                                        Exchange& exchange) const {
    const FeatureMap& map = p.maps[tile.level];
    const int64_t first_channel = int64_t{tile.slab} * kTileChannels<T>;
    const int channels = int(smaller<int64_t>(kTileChannels<T>, p.channels - first_channel));
    array += map.offset(tile.image, first_channel, tile.row, tile.column);
    const int rows = map.height - tile.row, columns = map.width - tile.column;
    if (map.channel_stride == 1) {
      write_along_channels(map, rows, columns, channels, array);
    } else {
      write_along_rows(map, rows, columns, channels, array, exchange);
    }
  }

 private:
  template <class S>
  __device__ __forceinline__ void write_along_channels(const FeatureMap& map, int rows, int columns,
                                                       int channels, S* corner) const {
    const bool in_packs = (map.column_stride | channels) % kChannels == 0;
#pragma unroll
    for (int place = 0; place < kCellPixels; ++place) {
      const TilePixel pixel = {int(threadIdx.x / kWarp), place};
      if (pixel.y() >= rows || pixel.x() >= columns) continue;
      S* to = corner + map.offset(0, 0, pixel.y(), pixel.x());
#pragma unroll
      for (int pack = 0; pack < kPacks; ++pack) {
        const int first = pack * kPackStep<T> + own_lane() * kChannels;
        Pack<S, kChannels> own;
        for (int c = 0; c < kChannels; ++c)
          own.values[c] = convert<S>(sums_[pack][place].values[c]);
        if (in_packs) {
          if (first < channels) *reinterpret_cast<Pack<S, kChannels>*>(to + first) = own;
          continue;
        }
        for (int c = 0; c < kChannels; ++c) {
          if (first + c < channels) to[first + c] = own.values[c];
        }
      }
    }
  }

  template <class S>
  __device__ __forceinline__ void write_along_rows(const FeatureMap& map, int rows, int columns,
                                                   int channels, S* corner,
                                                   Exchange& exchange) const {
    static_assert(kTilePixels == kWarp);
    const int warp = threadIdx.x / kWarp, y = own_lane() / kTileColumns,
              x = own_lane() % kTileColumns;
    if (y >= rows || x >= columns) channels = 0;
    S* to = corner + map.offset(0, warp * kChannels, y, x);
#pragma unroll
    for (int pack = 0; pack < kPacks; ++pack) {
      __syncthreads();  // others may still be reading this memory
#pragma unroll
      for (int place = 0; place < kCellPixels; ++place) {
        const TilePixel pixel = {warp, place};
        exchange[pixel.y() * kTileColumns + pixel.x()][own_lane()] = sums_[pack][place];
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kWarp; i += kCells, to += kCells * kChannels * map.channel_stride) {
        const Pack<T, kChannels> own = exchange[own_lane()][i + warp];
        for (int c = 0; c < kChannels; ++c) {
          if (pack * kPackStep<T> + (i + warp) * kChannels + c < channels)
            to[c * map.channel_stride] = convert<S>(own.values[c]);
        }
      }
    }
  }

  Pack<T, kChannels> sums_[kPacks][kCellPixels] = {};
};

}  // namespace rcnn::gather
