#include "cuda/roi_backward.cuh"
#include "cuda/roi_forward.cuh"
#include "kernels/roi_pool.h"

namespace rcnn {
namespace {

struct Pool {
  template <class T>
  using Axis = PoolAxis<T>;
  static constexpr bool kHasArgmax = true;

  template <class T, class Reader>
  static __device__ __forceinline__ Quad<T> pool(const Roi<Axis<T>>& roi, int bin_row,
                                                 int bin_column, const Reader& reader) {
    using Max = RunningMax<T, int32_t>;
    const PixelRange rows = roi.y.window(bin_row), columns = roi.x.window(bin_column);
    Max best[kQuad];
    for (Max& one : best) one = Max::start(rows.end <= rows.begin || columns.end <= columns.begin);
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int column = columns.begin; column < columns.end; ++column) {
        T pixel[kQuad];
        reader.read(row, column, pixel);
        const int32_t at = int32_t(int64_t{row} * reader.width + column);
        for (int c = 0; c < kQuad; ++c) best[c].offer(pixel[c], at);
      }
    }
    Quad<T> quad;
    for (int c = 0; c < kQuad; ++c) {
      quad.values[c] = best[c].value;
      quad.argmax[c] = best[c].pixel;
    }
    return quad;
  }
};

}  // namespace

void roi_pool(const RoiParams& p, Device& device) { roi_forward<Pool>(p, device); }

void roi_pool_backward(const RoiParams& p, Device& device) { roi_backward<Pool>(p, device); }

}  // namespace rcnn
