#include "cuda/block.cuh"
#include "kernels/box_iou.h"

namespace rcnn {
namespace {

constexpr int kThreads = 256, kMostTileRows = 512;

// A thread keeps one column's box in registers and walks down the tile. A narrow matrix puts
// several rows side by side in a block, so that a warp's stores are consecutive either way.
template <class T, class Measure>
RCNN_KERNEL(kThreads) fill_tiles(const BoxIouParams p, const Measure measure, int tile_rows, int tile_columns,
                unsigned down, unsigned across) {
  RCNN_SHARED(rows, Shape<T>[kMostTileRows]);
  const int64_t image = blockIdx.x / across / down;
  const int64_t top = int64_t{blockIdx.x / across % down} * tile_rows, first = image * p.rows + top;
  const int height = int(smaller<int64_t>(tile_rows, p.rows - top));
  for (int i = threadIdx.x; i < height; i += kThreads) {
    rows[i] = measure.shape(static_cast<const Box<T>*>(p.row_boxes)[first + i]);
  }
  __syncthreads();

  const int step = kThreads / tile_columns, start = threadIdx.x / tile_columns;
  const int64_t column = int64_t{blockIdx.x % across} * tile_columns + threadIdx.x % tile_columns;
  if (start >= step || column >= p.columns) return;
  const Shape<T> own =
      measure.shape(static_cast<const Box<T>*>(p.column_boxes)[image * p.columns + column]);
  T* out = static_cast<T*>(p.overlaps) + (first + start) * p.columns + column;
  for (int i = start; i < height; i += step, out += step * p.columns) {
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

// A warp adds up the slices of one box.
template <class T>
RCNN_KERNEL(kThreads) add_slices(const Box<T>* sums, int64_t slices, int64_t total, Box<T>* gradient) {
  const int64_t box = global_thread() / kWarp;
  if (box >= total) return;
  Box<T> sum{};
  for (int64_t s = threadIdx.x % kWarp; s < slices; s += kWarp) sum = sum + sums[s * total + box];
  const auto add = [](T a, T b) { return a + b; };
  sum = {reduce_warp(sum.x1, add), reduce_warp(sum.y1, add), reduce_warp(sum.x2, add),
         reduce_warp(sum.y2, add)};
  if (threadIdx.x % kWarp == 0) gradient[box] = sum;
}

template <class T, class Measure>
RCNN_KERNEL(kThreads) measure_pairs(const PairedIouParams p, const Measure measure) {
  const int64_t i = global_thread();
  if (i >= p.count) return;
  const Shape<T> a = measure.shape(static_cast<const Box<T>*>(p.boxes1)[i]);
  const Shape<T> b = measure.shape(static_cast<const Box<T>*>(p.boxes2)[i]);
  if (p.upstream) {
    static_cast<Box<T>*>(p.result)[i] =
        measure.gradient(a, b, static_cast<const T*>(p.upstream)[i]);
  } else {
    static_cast<T*>(p.result)[i] = measure.value(a, b);
  }
}

}  // namespace

void box_iou(const BoxIouParams& p, Device& device) {
  const int64_t across = ceil_div(p.columns, kThreads);
  const int tile_columns = int(ceil_div(p.columns, across));
  const int tile_rows = smaller(kMostTileRows, 16 * (kThreads / tile_columns));
  const int64_t down = ceil_div(p.rows, tile_rows);
  with_compute_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    with_overlap<T>(p.options, [&](auto measure) {
      launch(device, fill_tiles<T, decltype(measure)>, grid_size(p.batch * down * across), kThreads,
             p, measure, tile_rows, tile_columns, unsigned(down), unsigned(across));
    });
  });
}

void box_iou_gradient(const BoxIouGradientParams& p, Device& device) {
  const int64_t slices = p.slices(1 << 18, 32), total = p.batch * p.own_count;
  with_compute_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    Box<T>* gradient = static_cast<Box<T>*>(p.gradient);
    Box<T>* sums = slices == 1 ? gradient : device.scratch<Box<T>>(slices * total);
    with_overlap<T>(p.options, [&](auto measure) {
      launch(device, sum_slices<T, decltype(measure)>,
             grid_size(ceil_div(slices * total, kThreads)), kThreads, p, measure, slices, sums);
    });
    if (slices == 1) return;
    launch(device, add_slices<T>, grid_size(ceil_div(total * kWarp, kThreads)), kThreads, sums,
           slices, total, gradient);
  });
}

void paired_box_iou(const PairedIouParams& p, Device& device) {
  with_compute_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    with_overlap<T>(p.options, [&](auto measure) {
      launch(device, measure_pairs<T, decltype(measure)>, grid_size(ceil_div(p.count, kThreads)),
             kThreads, p, measure);
    });
  });
}

}  // namespace rcnn
