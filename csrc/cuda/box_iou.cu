#include "cuda/for_each.cuh"
#include "cuda/sum.cuh"
#include "kernels/box_iou.h"

namespace rcnn {
namespace {

constexpr int kThreads = 256;

// The most that a block takes on. A rotated box needs more registers and shared memory.
struct TileLimits {
  int threads, rows, columns;
};
constexpr TileLimits kUprightTile = {512, 512, 256}, kRotatedTile = {256, 256, 128};

// A thread keeps one column's box in registers and walks down the tile. A narrow matrix puts
// several rows side by side in a block, so that a warp's stores are consecutive either way.
struct Tiling {
  int rows, columns, side_by_side;
  unsigned down, across;

  Tiling(const BoxIouParams& p, TileLimits limits) {
    across = grid_size(ceil_div(p.columns, limits.columns));
    columns = int(ceil_div(p.columns, across));
    side_by_side = limits.threads / columns;
    // Long walks spread the cost of starting, but a small matrix is done sooner by more blocks.
    const int64_t walk = clamp_index<int64_t>(p.batch * p.rows * p.columns >> 17, 1, 64);
    rows = int(smaller<int64_t>(limits.rows, walk * side_by_side));
    down = grid_size(ceil_div(p.rows, rows));
  }

  int threads() const { return int(ceil_div(side_by_side * columns, kWarp) * kWarp); }
};

// This block's part of the matrix.
template <class Stored, class T>
struct Tile {
  const Stored *row_boxes, *column_boxes;
  T* corner;
  int height, width;

  __device__ __forceinline__ Tile(const BoxIouParams& p, const Tiling& tiling) {
    const int64_t image = blockIdx.x / tiling.across / tiling.down;
    const int64_t top = int64_t{blockIdx.x / tiling.across % tiling.down} * tiling.rows;
    const int64_t left = int64_t{blockIdx.x % tiling.across} * tiling.columns;
    row_boxes = static_cast<const Stored*>(p.row_boxes) + image * p.rows + top;
    column_boxes = static_cast<const Stored*>(p.column_boxes) + image * p.columns + left;
    corner = static_cast<T*>(p.overlaps) + (image * p.rows + top) * p.columns + left;
    height = int(smaller<int64_t>(tiling.rows, p.rows - top));
    width = int(smaller<int64_t>(tiling.columns, p.columns - left));
  }
};

template <class T, class Measure>
RCNN_KERNEL(kUprightTile.threads) fill_tiles(const BoxIouParams p, const Measure measure, const Tiling tiling) {
  RCNN_SHARED(rows, Shape<T>[kUprightTile.rows]);
  const Tile<Box<T>, T> tile(p, tiling);
  for (int i = threadIdx.x; i < tile.height; i += blockDim.x)
    rows[i] = measure.shape(tile.row_boxes[i]);
  __syncthreads();

  const int step = tiling.side_by_side, start = threadIdx.x / tiling.columns;
  const int column = threadIdx.x % tiling.columns;
  if (start >= step || column >= tile.width) return;
  const Shape<T> own = measure.shape(tile.column_boxes[column]);
  T* out = tile.corner + start * p.columns + column;
  const int64_t stride = step * p.columns;
#pragma unroll 4
  for (int i = start; i < tile.height; i += step, out += stride) {
    *out = measure.value(rows[i], own);
  }
}

// Most rotated boxes are far apart, but in most warps some lane's are not. So the walk writes zeros
// and queues the pairs whose enclosures meet, and a warp measures those 32 at a time.
template <class T>
RCNN_KERNEL(kRotatedTile.threads) fill_rotated_tiles(const BoxIouParams p, const RotatedOverlap measure, const Tiling tiling) {
  constexpr int kColumns = kRotatedTile.columns;
  RCNN_SHARED(shapes, SizedRotatedBox<T>[kColumns + kRotatedTile.rows]);  // columns, then rows
  RCNN_SHARED(queues, int[kRotatedTile.threads / kWarp][2 * kWarp]);
  const Tile<RotatedBox<T>, T> tile(p, tiling);
  for (int i = threadIdx.x; i < tile.width + tile.height; i += blockDim.x) {
    shapes[i] = sized(i < tile.width ? tile.column_boxes[i] : tile.row_boxes[i - tile.width]);
  }
  __syncthreads();

  const SizedRotatedBox<T>* rows = shapes + tile.width;
  const int step = tiling.side_by_side, start = threadIdx.x / tiling.columns;
  const int column = threadIdx.x % tiling.columns;
  const int end = start < step && column < tile.width ? tile.height : 0;
  const Box<T> own = shapes[end ? column : 0].box;
  int* queue = queues[threadIdx.x / kWarp];
  int queued = 0;
  for (int first = 0; first < tile.height || queued > 0;) {
    for (; first < tile.height && queued < kWarp; first += step) {
      const int row = first + start;
      bool near = false;
      if (row < end) {
        near = intersection(rows[row].box, own) > 0;
        tile.corner[row * p.columns + column] = 0;
      }
      const unsigned lanes = __ballot_sync(kAllLanes, near);
      if (near) queue[queued + bits_before(lanes)] = row * kColumns + column;
      queued += __popc(lanes);
    }
    __syncwarp();
    if (own_lane() < queued) {
      const unsigned pair = queue[queued - 1 - own_lane()], i = pair / kColumns,
                     j = pair % kColumns;
      tile.corner[i * p.columns + j] = measure.value(rows[i], shapes[j]);
    }
    queued = larger(queued - kWarp, 0);
    __syncwarp();
  }
}

// A thread sums the gradient of one box over one slice of the others.
template <class T, class Measure>
RCNN_KERNEL(kThreads, 2) sum_slices(const BoxIouGradientParams p, const Measure measure, int64_t slices,
                StoredBox<Measure, T>* sums) {
  using Stored = StoredBox<Measure, T>;
  const int64_t total = p.batch * p.own_count, item = global_thread();
  if (item >= slices * total) return;
  const int64_t own_at = item % total, image = own_at / p.own_count;
  const int64_t length = ceil_div(p.other_count, slices), begin = item / total * length;
  const auto own = measure.shape(static_cast<const Stored*>(p.own_boxes)[own_at]);
  const Stored* others = static_cast<const Stored*>(p.other_boxes) + image * p.other_count;
  const T* upstream = static_cast<const T*>(p.upstream) + image * p.batch_stride +
                      own_at % p.own_count * p.own_stride;
  Stored sum{};
  for (int64_t j = begin; j < smaller(p.other_count, begin + length); ++j) {
    sum = sum + measure.gradient(own, measure.shape(others[j]), upstream[j * p.other_stride]);
  }
  sums[item] = sum;
}

// Adds every `step`th sum, which leaves a slice for every 32 there were.
template <class Stored>
struct AddSlices {
  static constexpr int kAtOnce = 32;
  const Stored* sums;
  int64_t count, step;
  Stored* result;  // may be `sums`

  __device__ void operator()(int64_t item) const {
    Stored sum{};
#pragma unroll 8
    for (int64_t at = item; at < count; at += step) sum = sum + sums[at];
    result[item] = sum;
  }
};

template <class T, class Measure>
void sum_gradient(const BoxIouGradientParams& p, const Measure& measure, Device& device) {
  using Stored = StoredBox<Measure, T>;
  const int64_t slices = p.slices(1 << 18, 4), total = p.batch * p.own_count;
  Stored* gradient = static_cast<Stored*>(p.gradient);
  Stored* sums = slices == 1 ? gradient : device.scratch<Stored>(slices * total);
  launch(device, sum_slices<T, Measure>, grid_size(ceil_div(slices * total, kThreads)), kThreads, p,
         measure, slices, sums);
  for (int64_t left = slices, fewer; left > 1; left = fewer) {
    fewer = ceil_div(left, AddSlices<Stored>::kAtOnce);
    for_each_item(
        device, fewer * total,
        AddSlices<Stored>{sums, left * total, fewer * total, fewer > 1 ? sums : gradient});
  }
}

template <class T, class Measure>
RCNN_KERNEL(kThreads) measure_pairs(const PairedIouParams p, const Measure measure, const GridSum<T> total) {
  using Stored = StoredBox<Measure, T>;
  const int64_t i = global_thread();
  const T* upstream = static_cast<const T*>(p.upstream);
  T value = 0;
  if (i < p.count) {
    const auto a = measure.shape(static_cast<const Stored*>(p.boxes1)[i]);
    const auto b = measure.shape(static_cast<const Stored*>(p.boxes2)[i]);
    if (upstream) {
      const T own = p.reduction.sums ? p.reduction.shared_upstream(upstream) : upstream[i];
      static_cast<Stored*>(p.result)[i] = measure.gradient(a, b, own);
    } else {
      value = measure.value(a, b);
      if (!p.reduction.sums) static_cast<T*>(p.result)[i] = value;
    }
  }
  total.add(value);
}

}  // namespace

void box_iou(const BoxIouParams& p, Device& device) {
  const Tiling tiling(p, p.options.rotated ? kRotatedTile : kUprightTile);
  const unsigned blocks = grid_size(p.batch * tiling.down * tiling.across);
  with_compute_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    if (p.options.rotated) {
      return launch(device, fill_rotated_tiles<T>, blocks, tiling.threads(), p,
                    RotatedOverlap(p.options), tiling);
    }
    with_overlap<T>(p.options, [&](auto measure) {
      launch(device, fill_tiles<T, decltype(measure)>, blocks, tiling.threads(), p, measure,
             tiling);
    });
  });
}

void box_iou_gradient(const BoxIouGradientParams& p, Device& device) {
  with_compute_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    with_any_overlap<T>(p.options, [&](auto measure) { sum_gradient<T>(p, measure, device); });
  });
}

void paired_box_iou(const PairedIouParams& p, Device& device) {
  const int64_t blocks = ceil_div(p.count, kThreads);
  with_compute_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    const GridSum<T> total(device, p.reduction.sums && !p.upstream ? p.result : nullptr,
                           p.reduction.divisor, blocks);
    with_any_overlap<T>(p.options, [&](auto measure) {
      launch(device, measure_pairs<T, decltype(measure)>, grid_size(blocks), kThreads, p, measure,
             total);
    });
    total.finish(device);
  });
}

}  // namespace rcnn
