// Copies between strided matrices, converting the element type and transposing in registers.
#pragma once

#include "cpu/quads.h"

namespace rcnn {

template <class S>
struct Matrix {
  S* data;
  int64_t row_stride, column_stride;

  S* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Matrix starting_at(int64_t row, int64_t column) const {
    return {at(row, column), row_stride, column_stride};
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

// Each step moves lanes within stretches of four, or whole stretches, which takes one instruction.
template <int Width = 1, class V>
RCNN_INLINE void transpose(V (&rows)[kLanes<V>]) {
  constexpr int L = kLanes<V>;
  if constexpr (Width < L) {
#pragma GCC unroll 16
    for (int i = 0; i < L; ++i) {
      if (i & Width) continue;
      const V a = rows[i], b = rows[i + Width];
      if constexpr (Width < 4) {
        rows[i] = shuffle<Unzip<L, 0>>(a, b);
        rows[i + Width] = shuffle<Unzip<L, 1>>(a, b);
      } else {
        rows[i] = shuffle<SwapBlocks<L, Width, false>>(a, b);
        rows[i + Width] = shuffle<SwapBlocks<L, Width, true>>(a, b);
      }
    }
    transpose<2 * Width>(rows);
  }
}

// Hides how a pointer was reached. Else the compiler steps a pointer of its own for each row of a
// block, and runs out of registers.
template <class S>
RCNN_INLINE S* opaque(S* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

template <class V, class To, class From>
RCNN_INLINE void transpose_block(To* to, int64_t to_stride, const From* from, int64_t from_stride) {
  constexpr int L = kLanes<V>;
  V block[L];
#pragma GCC unroll 16
  for (int k = 0; k < L; ++k, from = opaque(from + from_stride)) block[k] = load<V>(from);
  transpose(block);
#pragma GCC unroll 16
  for (int k = 0; k < L; ++k, to = opaque(to + to_stride)) store(to, block[k]);
}

template <class V, class To, class From>
RCNN_INLINE void copy_one_by_one(Matrix<To> to, Matrix<const From> from, int64_t rows,
                                 int64_t columns) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) store(to.at(i, j), load<Lane<V>>(from.at(i, j)));
  }
}

// A strip that is less than a block high or wide.
template <class V, class To, class From>
void transpose_strip(Matrix<To> to, Matrix<const From> from, int64_t rows, int64_t columns) {
  constexpr int L = kLanes<V>;
  if (rows <= 3) return copy_one_by_one<V>(to, from, rows, columns);
  if (columns <= 3) return copy_one_by_one<V>(to.transposed(), from.transposed(), columns, rows);
  for (int64_t i = 0; i < rows; i += L) {
    for (int64_t j = 0; j < columns; j += L) {
      V block[L];
      for (int k = 0; k < L; ++k) {
        block[k] = i + k < rows ? load_first<V>(from.at(i + k, j), columns - j) : V{};
      }
      transpose(block);
      for (int k = 0; k < smaller<int64_t>(L, columns - j); ++k) {
        store_first(to.at(i, j + k), block[k], rows - i);
      }
    }
  }
}

// `from` is dense along its rows, and `to` along its columns.
template <class V, class To, class From>
void copy_transposing(Matrix<To> to, Matrix<const From> from, int64_t rows, int64_t columns) {
  constexpr int L = kLanes<V>, kStretch = 8 * L;
  const int64_t height = rows / L * L, width = columns / L * L;
  // Within a stretch of rows, `to` is written in order while `from` stays in cache.
  for (int64_t first = 0; first < height; first += kStretch) {
    const int64_t end = smaller(height, first + kStretch);
    for (int64_t j = 0; j < width; j += L) {
      for (int64_t i = first; i < end; i += L) {
        transpose_block<V>(to.data + j * to.column_stride + i, to.column_stride,
                           from.data + i * from.row_stride + j, from.row_stride);
      }
    }
  }
  if (width < columns) {
    transpose_strip<V>(to.starting_at(0, width), from.starting_at(0, width), height,
                       columns - width);
  }
  if (height < rows) {
    transpose_strip<V>(to.starting_at(height, 0), from.starting_at(height, 0), rows - height,
                       columns);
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
    copy_one_by_one<V>(to, from, rows, columns);
  }
}

}  // namespace rcnn
