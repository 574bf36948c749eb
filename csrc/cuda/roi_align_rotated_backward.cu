#include "cuda/roi_gather.cuh"
#include "kernels/roi_align_rotated.h"

namespace rcnn {
namespace {

using namespace gather;

struct RotatedAlign {
  template <class T>
  using Axis = RotatedAxis<T>;

  // Tests the circle through a box's corners, which needs no sine.
  template <class T>
  class Filter {
   public:
    __device__ __forceinline__ Filter(const RoiParams& p, const Tile& tile)
        : image_(T(tile.image)), scale_(T(p.scales[0])), near_(surroundings<T>(tile.window())) {}

    __device__ __forceinline__ bool operator()(const T* row) const {
      const T x = gap(row[1] * scale_, near_.x1, near_.x2),
              y = gap(row[2] * scale_, near_.y1, near_.y2);
      const T width = row[3] * scale_, height = row[4] * scale_;
      return (trunc(row[0]) == image_) & (4 * (x * x + y * y) <= width * width + height * height);
    }

   private:
    static __device__ __forceinline__ T gap(T at, T low, T high) {
      return quick_larger(quick_larger(low - at, at - high), T(0));
    }

    T image_, scale_;
    Box<T> near_;
  };

  template <class T>
  static __device__ __forceinline__ PixelWindow bins_reaching(const RoiParams& p,
                                                              const Roi<Axis<T>>& roi,
                                                              PixelWindow pixels) {
    return {roi.y.bins_reaching(pixels, p.bin_rows), roi.x.bins_reaching(pixels, p.bin_columns)};
  }

  template <class T, class Own>
  static __device__ __forceinline__ void weigh(const Axis<T>& y, const Axis<T>& x, int bin_row,
                                               int bin_column, const Tile& tile, Own own) {
#pragma unroll
    for (int cell = 0; cell < kCells; ++cell) own(cell) = {};
    for_each_tap(y, x, bin_row, bin_column, tile.window(), [&](int row, int column, T weight) {
      const unsigned down = row - tile.row, across = column - tile.column;
      if (down >= kTileRows || across >= kTileColumns) return;
      const auto [cell, place] = TilePixel::at(down, across);
      own(cell).values[place] += weight;
    });
  }
};

}  // namespace

void roi_align_rotated_backward(const RoiParams& p, Device& device) {
  roi_gather<RotatedAlign>(p, device);
}

}  // namespace rcnn
