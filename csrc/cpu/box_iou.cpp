#include "kernels/box_iou.h"

#include "cpu/rotated_lanes.h"
#include "cpu/sum.h"

namespace rcnn {
namespace {

constexpr int kTileColumns = 512;  // their shapes stay in the first-level cache

// In vector instructions.
double pair_cost(const OverlapOptions& options) { return options.rotated ? 120 : 16; }
double gradient_cost(const OverlapOptions& options) { return options.rotated ? 250 : 80; }

template <class T>
RCNN_INLINE Shape<Vec<T>> broadcast(const Shape<T>& shape) {
  return {broadcast(shape.sized), splat<Vec<T>>(shape.angle)};
}

template <class V>
RCNN_INLINE Shape<Lane<V>> box_in_lane(const Shape<V>& shapes, int lane) {
  return {box_in_lane(shapes.sized, lane), shapes.angle[lane]};
}

template <class T, class Measure>
void fill_tile(const Measure measure, const StoredBox<Measure, T>* row_boxes, int64_t rows,
               const StoredBox<Measure, T>* column_boxes, int64_t columns, T* out,
               int64_t row_stride) {
  using V = Vec<T>;
  constexpr int L = kLanes<V>;
  ShapeOf<Measure, V> shapes[kTileColumns / L];
  for (int64_t j = 0; j < columns; j += L) {
    shapes[j / L] = measure.shape(load_boxes(column_boxes + j, columns - j));
  }
  const int64_t whole = columns / L, rest = columns % L;
  ShapeOf<Measure, V> row_shapes{};
  for (int64_t i = 0; i < rows; ++i, out += row_stride) {
    if (!Measure::kShapeIsCheap && i % L == 0)
      row_shapes = measure.shape(load_boxes(row_boxes + i, rows - i));
    const auto row = broadcast(Measure::kShapeIsCheap ? measure.shape(row_boxes[i])
                                                      : box_in_lane(row_shapes, i % L));
    for (int64_t v = 0; v < whole; ++v) store(out + v * L, measure.value(row, shapes[v]));
    if (rest) store_first(out + whole * L, measure.value(row, shapes[whole]), rest);
  }
}

template <class T, class Measure>
void fill_matrix(const BoxIouParams& p, const Measure& measure) {
  using Stored = StoredBox<Measure, T>;
  const int64_t pairs = p.batch * p.rows * p.columns;
  const int64_t task_pairs = clamp_index<int64_t>(pairs / 16, 1 << 13, 1 << 20);
  const int64_t task_rows = smaller(p.rows, larger<int64_t>(32, task_pairs / p.columns));
  const int64_t task_columns = larger<int64_t>(kTileColumns, task_pairs / task_rows);
  const int64_t down = ceil_div(p.rows, task_rows), across = ceil_div(p.columns, task_columns);
  const double cost = pair_cost(p.options) * p.batch * p.rows * ceil_div(p.columns, kLanes<Vec<T>>);
  parallel_tasks(p.batch * down * across, cost, [&](int64_t task) {
    const int64_t image = task / (down * across), i = task % down * task_rows;
    const int64_t begin = task / down % across * task_columns;
    const int64_t end = smaller(p.columns, begin + task_columns), row = image * p.rows + i;
    for (int64_t j = begin; j < end; j += kTileColumns) {
      fill_tile(measure, static_cast<const Stored*>(p.row_boxes) + row,
                smaller(task_rows, p.rows - i),
                static_cast<const Stored*>(p.column_boxes) + image * p.columns + j,
                smaller<int64_t>(kTileColumns, end - j),
                static_cast<T*>(p.overlaps) + row * p.columns + j, p.columns);
    }
  });
}

// Each lane sums the gradient of one own box over a slice of the others.
template <class T, class Measure>
void sum_gradient(const BoxIouGradientParams& p, const Measure measure, Device& device) {
  using V = Vec<T>;
  using Stored = StoredBox<Measure, T>;
  constexpr int L = kLanes<V>;
  const int64_t slices = p.slices(4096, 512), slice_length = ceil_div(p.other_count, slices);
  const int64_t total = p.batch * p.own_count, vectors = ceil_div(p.own_count, L);
  Stored* gradient = static_cast<Stored*>(p.gradient);
  Stored* sums = slices == 1 ? gradient : device.scratch<Stored>(slices * total);

  const auto sum_one = [&](int64_t item) {
    const int64_t i = item % vectors * L, image = item / vectors % p.batch;
    const int64_t slice = item / vectors / p.batch, own_at = image * p.own_count + i;
    const int64_t lanes = smaller<int64_t>(L, p.own_count - i);
    const auto own =
        measure.shape(load_boxes(static_cast<const Stored*>(p.own_boxes) + own_at, lanes));
    const Stored* others = static_cast<const Stored*>(p.other_boxes) + image * p.other_count;
    const T* upstream =
        static_cast<const T*>(p.upstream) + image * p.batch_stride + i * p.own_stride;
    const int64_t end = smaller(p.other_count, (slice + 1) * slice_length);
    StoredBox<Measure, V> sum{};
    for (int64_t first = slice * slice_length; first < end; first += L) {
      const int count = int(smaller<int64_t>(L, end - first));
      const auto shapes = measure.shape(load_boxes(others + first, count));
      V weights[L];
      for (int j = 0; j < count; ++j) {
        const T* from = upstream + (first + j) * p.other_stride;
        weights[j] = load_first<V>(from, p.own_stride == 1 ? lanes : 1);
        if (p.own_stride == 1) continue;
        for (int lane = 1; lane < lanes; ++lane) weights[j][lane] = from[lane * p.own_stride];
      }
      for (int j = 0; j < count; ++j) {
        const auto other = box_in_lane(shapes, j);
        sum = sum + measure.gradient(own, broadcast(other), weights[j]);
      }
    }
    store_boxes(sums + slice * total + own_at, sum, lanes);
  };
  const int64_t items = slices * p.batch * vectors;
  parallel_pieces(items, ceil_div(512, slice_length),
                  gradient_cost(p.options) * items * slice_length, [&](int64_t begin, int64_t end) {
                    for (int64_t item = begin; item < end; ++item) sum_one(item);
                  });
  for (int64_t i = 0; slices > 1 && i < total; ++i) {
    gradient[i] = sums[i];
    for (int64_t s = 1; s < slices; ++s) gradient[i] = gradient[i] + sums[s * total + i];
  }
}

template <class T, class Measure>
void measure_pairs(const PairedIouParams& p, const Measure measure, Device& device) {
  using V = Vec<T>;
  using Stored = StoredBox<Measure, T>;
  const T* upstream = static_cast<const T*>(p.upstream);
  const V shared = splat<V>(p.reduction.shared_upstream(upstream));
  const bool sums = p.reduction.sums;
  const auto run_block = [&](int64_t begin, int64_t end) {
    V sum{};
    for (int64_t i = begin; i < end; i += kLanes<V>) {
      const auto a = measure.shape(load_boxes(static_cast<const Stored*>(p.boxes1) + i, end - i));
      const auto b = measure.shape(load_boxes(static_cast<const Stored*>(p.boxes2) + i, end - i));
      if (upstream) {
        const V own = sums ? shared : load_first<V>(upstream + i, end - i);
        store_boxes(static_cast<Stored*>(p.result) + i, measure.gradient(a, b, own), end - i);
      } else if (sums) {
        T values[kLanes<V>];
        store(values, measure.value(a, b));
        sum += load_first<V>(values, end - i);
      } else {
        store_first(static_cast<T*>(p.result) + i, measure.value(a, b), end - i);
      }
    }
    return fold_lanes(sum, [](T a, T b) { return a + b; });
  };
  const double total =
      sum_blocks(device, p.count, 512, gradient_cost(p.options) * p.count / kLanes<V>, run_block);
  if (sums && !upstream) *static_cast<T*>(p.result) = T(total / double(p.reduction.divisor));
}

}  // namespace

void box_iou(const BoxIouParams& p, Device&) {
  with_compute_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    with_any_overlap<T>(p.options, [&](auto measure) { fill_matrix<T>(p, measure); });
  });
}

void box_iou_gradient(const BoxIouGradientParams& p, Device& device) {
  with_compute_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    with_any_overlap<T>(p.options, [&](auto measure) { sum_gradient<T>(p, measure, device); });
  });
}

void paired_box_iou(const PairedIouParams& p, Device& device) {
  with_compute_type(p.dtype, [&](auto type) {
    using T = decltype(type);
    with_any_overlap<T>(p.options, [&](auto measure) { measure_pairs<T>(p, measure, device); });
  });
}

}  // namespace rcnn
