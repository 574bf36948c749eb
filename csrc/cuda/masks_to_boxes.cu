#include "cuda/for_each.cuh"
#include "cuda/mask_tiles.cuh"

namespace rcnn {
namespace {

// Near corners are kept as their distance from here, so that all four start at 0 and only grow.
constexpr int kFar = INT32_MAX;

struct GrowBounds {
  Box<int>* bounds;

  __device__ void operator()(const TilePlace& tile, uint32_t bits) const {
    const uint32_t rows = __ballot_sync(kAllLanes, bits);
    const uint32_t columns = reduce_warp(bits, [](uint32_t a, uint32_t b) { return a | b; });
    if (own_lane() > 0) return;
    const int x = tile.column * kTileSide, y = tile.row * kTileSide;
    atomicMax(&bounds[tile.mask].x1, kFar - (x + __ffs(columns) - 1));
    atomicMax(&bounds[tile.mask].y1, kFar - (y + __ffs(rows) - 1));
    atomicMax(&bounds[tile.mask].x2, x + kTileSide - __clz(columns));
    atomicMax(&bounds[tile.mask].y2, y + kTileSide - __clz(rows));
  }
};

struct WriteBox {
  const Box<int>* bounds;
  Box<float>* boxes;
  bool transposed;

  __device__ void operator()(int64_t mask) const {
    const Box<int> own = bounds[mask];
    boxes[mask] = box_of_pixels({kFar - own.x1, kFar - own.y1, own.x2, own.y2}, transposed);
  }
};

}  // namespace

void masks_to_boxes(const Masks& masks, Box<float>* boxes, Device& device) {
  Box<int>* bounds = device.zeroed_scratch<Box<int>>(masks.count);
  for_each_occupied_tile(device, masks, GrowBounds{bounds});
  for_each_item(device, masks.count, WriteBox{bounds, boxes, masks.transposed});
}

}  // namespace rcnn
