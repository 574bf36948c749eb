#include "cuda/for_each.cuh"
#include "cuda/sum.cuh"
#include "kernels/box_iou.h"

namespace rcnn {
namespace {

constexpr int kThreads = 256, kMostTileThreads = 512, kMostTileRows = 512;

// A thread keeps one column's box in registers and walks down the tile. A narrow matrix puts
// several rows side by side in a block, so that a warp's stores are consecutive either way.
template <class T, class Measure>
RCNN_KERNEL(kMostTileThreads) fill_tiles(const BoxIouParams p, const Measure measure, int tile_rows, int tile_columns,
                unsigned down, unsigned across) {
  RCNN_SHARED(rows, Shape<T>[kMostTileRows]);
  const int64_t image = blockIdx.x / across / down;
  const int64_t top = int64_t{blockIdx.x / across % down} * tile_rows, first = image * p.rows + top;
  const int height = int(smaller<int64_t>(tile_rows, p.rows - top));
  for (int i = threadIdx.x; i < height; i += blockDim.x) {
    rows[i] = measure.shape(static_cast<const Box<T>*>(p.row_boxes)[first + i]);
  }
  __syncthreads();

  const int step = blockDim.x / tile_columns, start = threadIdx.x / tile_columns;
  const int64_t column = int64_t{blockIdx.x % across} * tile_columns + threadIdx.x % tile_columns;
  if (start >= step || column >= p.columns) return;
  const Shape<T> own =
      measure.shape(static_cast<const Box<T>*>(p.column_boxes)[image * p.columns + column]);
  T* out = static_cast<T*>(p.overlaps) + (first + start) * p.columns + column;
  const int64_t stride = step * p.columns;
#pragma unroll 4
  for (int i = start; i < height; i += step, out += stride) {
    *out = measure.value(rows[i], own);
  }
}

// A thread sums the gradient of one box over one slice of the others.
template <class T, class Measure>
RCNN_KERNEL(kThreads) sum_slices(const BoxIouGradientParams p, const Measure measure, int64_t slices, Box<T>* sums) {
  const int64_t total = p.batch * p.own_count, item = global_thread();
  if (item >= slices * total) return;
  const int64_t own_at = item % total, image = own_at / p.own_count;
  const int64_t length = ceil_div(p.other_count, slices), begin = item / total * length;
  const Shape<T> own = measure.shape(static_cast<const Box<T>*>(p.own_boxes)[own_at]);
  const Box<T>* others = static_cast<const Box<T>*>(p.other_boxes) + image * p.other_count;
  const T* upstream = static_cast<const T*>(p.upstream) + image * p.batch_stride +
                      own_at % p.own_count * p.own_stride;
  Box<T> sum{};
  for (int64_t j = begin; j < smaller(p.other_count, begin + length); ++j) {
    sum = sum + measure.gradient(own, measure.shape(others[j]), upstream[j * p.other_stride]);
  }
  sums[item] = sum;
}

// Adds every `step`th sum, which leaves a slice for every 32 there were.
template <class T>
struct AddSlices {
  static constexpr int kAtOnce = 32;
  const Box<T>* sums;
  int64_t count, step;
  Box<T>* result;  // may be `sums`

  __device__ void operator()(int64_t item) const {
    Box<T> sum{};
#pragma unroll 8
    for (int64_t at = item; at < count; at += step) sum = sum + sums[at];
    result[item] = sum;
  }
};

template <class T, class Measure>
RCNN_KERNEL(kThreads) measure_pairs(const PairedIouParams p, const Measure measure, const GridSum<T> total) {
  const int64_t i = global_thread();
  const T* upstream = static_cast<const T*>(p.upstream);
  T value = 0;
  if (i < p.count) {
    const Shape<T> a = measure.shape(static_cast<const Box<T>*>(p.boxes1)[i]);
    const Shape<T> b = measure.shape(static_cast<const Box<T>*>(p.boxes2)[i]);
    if (upstream) {
      const T own = p.reduction.sums ? p.reduction.shared_upstream(upstream) : upstream[i];
      static_cast<Box<T>*>(p.result)[i] = measure.gradient(a, b, own);
    } else {
      value = measure.value(a, b);
      if (!p.reduction.sums) static_cast<T*>(p.result)[i] = value;
    }
  }
  total.add(value);
}

}  // namespace

void box_iou(const BoxIouParams& p, Device& device) {
  const int64_t across = ceil_div(p.columns, kThreads);
  const int tile_columns = int(ceil_div(p.columns, across));
  const int side_by_side = kMostTileThreads / tile_columns;
  const int threads = int(ceil_div(side_by_side * tile_columns, kWarp) * kWarp);
  // Long walks spread the cost of starting, but a small matrix is done sooner by more blocks.
  const int64_t walk = clamp_index<int64_t>(p.batch * p.rows * p.columns >> 17, 1, 64);
  const int tile_rows = int(smaller<int64_t>(kMostTileRows, walk * side_by_side));
  const int64_t down = ceil_div(p.rows, tile_rows);
  with_compute_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    with_overlap<T>(p.options, [&](auto measure) {
      launch(device, fill_tiles<T, decltype(measure)>, grid_size(p.batch * down * across), threads,
             p, measure, tile_rows, tile_columns, unsigned(down), unsigned(across));
    });
  });
}

void box_iou_gradient(const BoxIouGradientParams& p, Device& device) {
  const int64_t slices = p.slices(1 << 18, 4), total = p.batch * p.own_count;
  with_compute_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    Box<T>* gradient = static_cast<Box<T>*>(p.gradient);
    Box<T>* sums = slices == 1 ? gradient : device.scratch<Box<T>>(slices * total);
    with_overlap<T>(p.options, [&](auto measure) {
      launch(device, sum_slices<T, decltype(measure)>,
             grid_size(ceil_div(slices * total, kThreads)), kThreads, p, measure, slices, sums);
    });
    for (int64_t left = slices, fewer; left > 1; left = fewer) {
      fewer = ceil_div(left, AddSlices<T>::kAtOnce);
      for_each_item(device, fewer * total,
                    AddSlices<T>{sums, left * total, fewer * total, fewer > 1 ? sums : gradient});
    }
  });
}

void paired_box_iou(const PairedIouParams& p, Device& device) {
  const int64_t blocks = ceil_div(p.count, kThreads);
  with_compute_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    const GridSum<T> total(device, p.reduction.sums && !p.upstream ? p.result : nullptr,
                           p.reduction.divisor, blocks);
    with_overlap<T>(p.options, [&](auto measure) {
      launch(device, measure_pairs<T, decltype(measure)>, grid_size(blocks), kThreads, p, measure,
             total);
    });
    total.finish(device);
  });
}

}  // namespace rcnn
