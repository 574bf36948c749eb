// The pixels that each pair of masks has in common: a matrix product on bits, which skips the tiles
// that either mask leaves empty.
#pragma once

#include "cuda/mask_tiles.cuh"

namespace rcnn {

struct PackedMasks {
  int64_t count;
  unsigned tiles;     // of one mask
  uint32_t* areas;    // [count]
  uint8_t* occupied;  // [tiles, count]
  uint32_t* words;    // [tiles, count, 32]; only occupied tiles are written

  __device__ void operator()(const TilePlace& tile, uint32_t bits) const {
    const int64_t at = tile.number * count + tile.mask;
    words[at * kTileSide + own_lane()] = bits;
    const uint32_t area = sum_warp(__popc(bits));
    if (own_lane() > 0) return;
    occupied[at] = 1;
    atomicAdd(areas + tile.mask, area);
  }
};

inline PackedMasks pack(Device& device, const Masks& masks) {
  const unsigned tiles = Tiling(masks).per_mask();
  const int64_t all_tiles = masks.count * tiles;
  uint32_t* areas = device.zeroed_scratch<uint32_t>(masks.count + ceil_div(all_tiles, 4));
  const PackedMasks packed = {masks.count, tiles, areas,
                              reinterpret_cast<uint8_t*>(areas + masks.count),
                              device.scratch<uint32_t>(all_tiles * kTileSide)};
  for_each_occupied_tile(device, masks, packed);
  return packed;
}

// The rows or the columns of the product: `count` masks, in the order of `indices` if it is given.
struct MaskList {
  PackedMasks masks;
  const uint32_t* indices;
  int64_t count;

  __device__ __forceinline__ int64_t operator[](int64_t i) const {
    return indices ? indices[i] : i;
  }
};

namespace intersections {

// A block takes a group of rows, a group of columns, and a share of the tiles.
constexpr int kGroup = 64, kThreads = 256;
// More blocks share the tiles more evenly, but each adds its sums to the result.
constexpr int64_t kEnoughBlocks = 2048;

struct alignas(16) Words4 {
  uint32_t words[4];
};
constexpr int kPieces = kTileSide / 4;

// The masks of a group that occupy one tile, and their bits there.
struct Occupants {
  Words4 bits[kGroup][kPieces + 1];  // padded to spread over the banks
  uint32_t masks[kGroup];
  uint8_t members[kGroup];  // places in the group
  int count;

  // One warp lists them.
  __device__ __forceinline__ void list(const MaskList& from, int64_t first, unsigned tile) {
    int listed = 0;
#pragma unroll
    for (int member = own_lane(); member < kGroup; member += kWarp) {
      const bool exists = first + member < from.count;
      const int64_t mask = exists ? from[first + member] : 0;
      const bool occupies = exists && from.masks.occupied[tile * from.masks.count + mask];
      const unsigned others = __ballot_sync(kAllLanes, occupies);
      if (occupies) {
        masks[listed + bits_before(others)] = uint32_t(mask);
        members[listed + bits_before(others)] = uint8_t(member);
      }
      listed += __popc(others);
    }
    if (own_lane() == 0) count = listed;
  }

  __device__ __forceinline__ void load(const PackedMasks& from, unsigned tile) {
    const Words4* all = reinterpret_cast<const Words4*>(from.words) + tile * from.count * kPieces;
    for (int i = threadIdx.x; i < count * kPieces; i += kThreads)
      bits[i / kPieces][i % kPieces] = all[int64_t{masks[i / kPieces]} * kPieces + i % kPieces];
  }
};

RCNN_KERNEL(kThreads) count_common(const MaskList rows, const MaskList columns, unsigned column_groups,
                  uint32_t* common) {
  RCNN_SHARED(of_rows, Occupants);
  RCNN_SHARED(of_columns, Occupants);
  RCNN_SHARED(sums, uint32_t[kGroup * kGroup]);
  const int64_t first_row = int64_t{blockIdx.x / column_groups} * kGroup;
  const int64_t first_column = int64_t{blockIdx.x % column_groups} * kGroup;
  for (int i = threadIdx.x; i < kGroup * kGroup; i += kThreads) sums[i] = 0;

  for (unsigned tile = blockIdx.y; tile < rows.masks.tiles; tile += gridDim.y) {
    if (threadIdx.x / kWarp == 0) of_rows.list(rows, first_row, tile);
    if (threadIdx.x / kWarp == 1) of_columns.list(columns, first_column, tile);
    __syncthreads();
    const int width = of_columns.count, pairs = of_rows.count * width;
    if (pairs) {
      of_rows.load(rows.masks, tile);
      of_columns.load(columns.masks, tile);
      __syncthreads();
    }
    for (int pair = threadIdx.x; pair < pairs; pair += kThreads) {
      const int row = pair / width, column = pair % width;
      int sum = 0;
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        const Words4 a = of_rows.bits[row][piece], b = of_columns.bits[column][piece];
#pragma unroll
        for (int i = 0; i < 4; ++i) sum += __popc(a.words[i] & b.words[i]);
      }
      sums[of_rows.members[row] * kGroup + of_columns.members[column]] += sum;
    }
    __syncthreads();
  }

  for (int i = threadIdx.x; i < kGroup * kGroup; i += kThreads) {
    const int64_t row = first_row + i / kGroup, column = first_column + i % kGroup;
    if (sums[i]) atomicAdd(common + row * columns.count + column, sums[i]);
  }
}

}  // namespace intersections

// `common` is [rows.count, columns.count].
inline void count_common_pixels(Device& device, const MaskList& rows, const MaskList& columns,
                                uint32_t* common) {
  using namespace intersections;
  const int64_t column_groups = ceil_div(columns.count, kGroup);
  const int64_t groups = ceil_div(rows.count, kGroup) * column_groups;
  const int64_t shares = smaller<int64_t>(rows.masks.tiles, ceil_div(kEnoughBlocks, groups));
  device.zero(common, rows.count * columns.count * sizeof(uint32_t));
  launch(device, count_common, dim3(grid_size(groups), unsigned(shares)), kThreads, rows, columns,
         unsigned(column_groups), common);
}

}  // namespace rcnn
