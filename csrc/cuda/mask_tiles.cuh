// Reading masks of bytes as tiles of 32 x 32 bits, of which a warp holds one, a row to each lane.
// Most tiles are usually empty, and the ops do little for those.
#pragma once

#include "cuda/block.cuh"
#include "kernels/masks.h"

namespace rcnn {

constexpr int kTileSide = kWarp, kTilesPerBlock = 8, kTileThreads = kTilesPerBlock * kWarp;

// How masks are cut into tiles, which are numbered row by row.
struct Tiling {
  unsigned across, down;

  explicit Tiling(const Masks& masks)
      : across(unsigned(ceil_div(masks.width, kTileSide))),
        down(unsigned(ceil_div(masks.height, kTileSide))) {}

  RCNN_INLINE unsigned per_mask() const { return across * down; }
};

struct TilePlace {
  unsigned mask, number, row, column;  // the last two count tiles

  __device__ __forceinline__ TilePlace(const Tiling& tiling, unsigned among_all)
      : mask(among_all / tiling.per_mask()),
        number(among_all % tiling.per_mask()),
        row(number / tiling.across),
        column(number % tiling.across) {}
};

namespace tiles {

struct alignas(16) Bytes16 {
  uint32_t words[4];

  __device__ __forceinline__ uint32_t any() const {
    return words[0] | words[1] | words[2] | words[3];
  }

  // Bit i is set where byte i is not 0.
  __device__ __forceinline__ uint32_t bits() const {
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t top_bits = (((words[i] & 0x7f7f7f7fu) + 0x7f7f7f7fu) | words[i]) & 0x80808080u;
      bits |= top_bits * 0x00204081u >> 28 << 4 * i;  // the product has the four side by side
    }
    return bits;
  }
};

// `count` pixels from the `first` of all masks on, up to 32. Rows start at any address, so this
// loads the aligned pieces that cover them.
__device__ __forceinline__ uint32_t read_word(const Masks& masks, int64_t first, int count) {
  const int skipped = int(first & 15);
  if (first - skipped + 48 > masks.count * masks.size()) {
    uint32_t bits = 0;
    for (int i = 0; i < count; ++i) bits |= uint32_t{masks.pixels[first + i] != 0} << i;
    return bits;
  }
  const Bytes16* pieces = reinterpret_cast<const Bytes16*>(masks.pixels + (first - skipped));
  const Bytes16 a = pieces[0], b = pieces[1], c = skipped ? pieces[2] : Bytes16{};
  if (!(a.any() | b.any() | c.any())) return 0;
  const uint64_t bits = uint64_t{c.bits()} << 32 | b.bits() << 16 | a.bits();
  return uint32_t(bits >> skipped) & kAllLanes >> (kTileSide - count);
}

// Neighbouring threads load from neighbouring tiles, which are side by side in memory.
template <class Use>
RCNN_KERNEL(kTileThreads) read_tiles(const Masks masks, const Tiling tiling, const Use use) {
  RCNN_SHARED(rows, uint32_t[kTilesPerBlock][kTileSide + 4]);  // padded to spread over the banks
  const unsigned first_tile = blockIdx.x * kTilesPerBlock;
  const unsigned slot = threadIdx.x % kTilesPerBlock, row = threadIdx.x / kTilesPerBlock;
  const TilePlace loaded(tiling, first_tile + slot);
  const int x = loaded.column * kTileSide, y = loaded.row * kTileSide + row;
  rows[slot][row] = loaded.mask < masks.count && y < masks.height
                        ? read_word(masks, loaded.mask * masks.size() + (y * masks.width + x),
                                    smaller(kTileSide, masks.width - x))
                        : 0;
  __syncthreads();
  const unsigned warp = threadIdx.x / kWarp;
  const uint32_t bits = rows[warp][own_lane()];
  if (__any_sync(kAllLanes, bits)) use(TilePlace(tiling, first_tile + warp), bits);
}

}  // namespace tiles

// A warp calls `use(place, its lanes' rows)` for each tile that has a set pixel.
template <class Use>
void for_each_occupied_tile(Device& device, const Masks& masks, const Use& use) {
  const Tiling tiling(masks);
  const unsigned all_tiles = grid_size(masks.count * tiling.per_mask());
  launch(device, tiles::read_tiles<Use>, unsigned(ceil_div(all_tiles, kTilesPerBlock)),
         kTileThreads, masks, tiling, use);
}

}  // namespace rcnn
