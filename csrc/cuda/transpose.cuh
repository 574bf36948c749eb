// Swaps the last two dimensions, such as channels and pixels, so that a warp reads consecutive
// addresses along the other one.
#pragma once

#include "cuda/block.cuh"

namespace rcnn {

constexpr int kTransposeTile = 64, kTransposeThreads = 256;

struct Matrices {
  int64_t count, rows, columns;
  int64_t matrix_stride, row_stride, column_stride;

  static Matrices dense(int64_t count, int64_t rows, int64_t columns) {
    return {count, rows, columns, rows * columns, columns, 1};
  }
};

template <class S>
RCNN_KERNEL(kTransposeThreads) transpose_tiles(const S* from, const Matrices shape, S* to, int64_t padded_rows, unsigned down,
                     unsigned across) {
  constexpr int kTile = kTransposeTile, kStep = kTransposeThreads / kTile;
  RCNN_SHARED(tile, S[kTile][kTile + 1]);  // the odd width spreads a column over the banks
  const int64_t matrix = blockIdx.x / across / down;
  const int64_t top = int64_t{blockIdx.x / across % down} * kTile,
                left = int64_t{blockIdx.x % across} * kTile;
  const int rows = int(smaller<int64_t>(kTile, shape.rows - top));
  const int columns = int(smaller<int64_t>(kTile, shape.columns - left));
  const int fast = threadIdx.x % kTile, slow = threadIdx.x / kTile;
  from += matrix * shape.matrix_stride + (top + slow) * shape.row_stride +
          (left + fast) * shape.column_stride;
#pragma unroll
  for (int i = 0; i < kTile; i += kStep, from += kStep * shape.row_stride) {
    tile[slow + i][fast] = slow + i < rows && fast < columns ? *from : S{};
  }
  __syncthreads();
  if (top + fast >= padded_rows) return;
  to += (matrix * shape.columns + left + slow) * padded_rows + top + fast;
#pragma unroll
  for (int i = 0; i < kTile; i += kStep, to += kStep * padded_rows) {
    if (slow + i < columns) *to = tile[fast][slow + i];
  }
}

// A dense [count, columns, padded_rows] copy, padded with zeros.
template <class S>
S* transposed(Device& device, const S* from, const Matrices& shape, int64_t padded_rows) {
  S* to = device.scratch<S>(shape.count * shape.columns * padded_rows);
  const int64_t down = ceil_div(padded_rows, kTransposeTile),
                across = ceil_div(shape.columns, kTransposeTile);
  launch(device, transpose_tiles<S>, grid_size(shape.count * down * across), kTransposeThreads,
         from, shape, to, padded_rows, unsigned(down), unsigned(across));
  return to;
}

}  // namespace rcnn
