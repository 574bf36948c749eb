// Copies between strided matrices, converting the element type and transposing in registers.
#pragma once

#include "cpu/simd.h"

namespace rcnn {

template <class S>
struct Matrix {
  S* data;
  int64_t row_stride, column_stride;

  S* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// Of two rows, swaps the off-diagonal blocks that are `Width` lanes wide.
template <int Lanes, int Width, bool Second>
struct SwapBlocks {
  static constexpr int source(int lane) {
    return (lane & Width ? Lanes + lane - Width : lane) + (Second ? Width : 0);
  }
};

template <int Width = 1, class V>
RCNN_INLINE void transpose(V (&rows)[kLanes<V>]) {
  constexpr int L = kLanes<V>;
  if constexpr (Width < L) {
#pragma GCC unroll 16
    for (int i = 0; i < L; ++i) {
      if (i & Width) continue;
      const V a = rows[i], b = rows[i + Width];
      rows[i] = shuffle<SwapBlocks<L, Width, false>>(a, b);
      rows[i + Width] = shuffle<SwapBlocks<L, Width, true>>(a, b);
    }
    transpose<2 * Width>(rows);
  }
}

// `from` is dense along its rows, and `to` along its columns.
template <class V, class To, class From>
void copy_transposing(Matrix<To> to, Matrix<const From> from, int64_t rows, int64_t columns) {
  constexpr int L = kLanes<V>;
  for (int64_t i = 0; i < rows; i += L) {
    for (int64_t j = 0; j < columns; j += L) {
      const int64_t height = smaller<int64_t>(L, rows - i),
                    width = smaller<int64_t>(L, columns - j);
      const From* source = from.at(i, j);
      To* target = to.at(i, j);
      if (height == L && width == L) {
        V block[L];
#pragma GCC unroll 16
        for (int k = 0; k < L; ++k) block[k] = load<V>(source + k * from.row_stride);
        transpose(block);
#pragma GCC unroll 16
        for (int k = 0; k < L; ++k) store(target + k * to.column_stride, block[k]);
      } else if (height * width <= 3 * L) {
        for (int64_t y = 0; y < height; ++y) {
          for (int64_t x = 0; x < width; ++x) {
            store(target + x * to.column_stride + y,
                  load<Lane<V>>(source + y * from.row_stride + x));
          }
        }
      } else {
        V block[L];
        for (int k = 0; k < L; ++k) {
          block[k] = k < height ? load_first<V>(source + k * from.row_stride, width) : V{};
        }
        transpose(block);
        for (int k = 0; k < width; ++k)
          store_first(target + k * to.column_stride, block[k], height);
      }
    }
  }
}

// Values pass through V.
template <class V, class To, class From>
void copy_matrix(Matrix<To> to, Matrix<const From> from, int64_t rows, int64_t columns) {
  if (columns == 1 || (from.column_stride != 1 && from.row_stride == 1 && rows > 1)) {
    to = to.transposed();
    from = from.transposed();
    std::swap(rows, columns);
  }
  if (from.column_stride == 1 && to.column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; j += kLanes<V>) {
        store_first(to.at(i, j), load_first<V>(from.at(i, j), columns - j), columns - j);
      }
    }
  } else if (from.column_stride == 1 && to.row_stride == 1) {
    copy_transposing<V>(to, from, rows, columns);
  } else {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) store(to.at(i, j), load<Lane<V>>(from.at(i, j)));
    }
  }
}

}  // namespace rcnn
