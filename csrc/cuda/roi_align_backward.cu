#include "cuda/roi_gather.cuh"
#include "kernels/roi_align.h"

namespace rcnn {
namespace {

using namespace gather;

struct Align {
  template <class T>
  using Axis = AlignAxis<T>;

  template <class T>
  class Filter {
   public:
    __device__ __forceinline__ Filter(const RoiParams& p, const Tile& tile)
        : image_(T(tile.image)),
          scale_(T(p.scales[tile.level])),
          least_area_(tile.level ? T(p.least_areas[tile.level]) : T(NAN)),
          next_area_(tile.level + 1 < p.level_count ? T(p.least_areas[tile.level + 1]) : T(NAN)),
          near_(surroundings<T>(tile.window())) {}

    __device__ __forceinline__ bool operator()(const T* row) const {
      const Box<T> box = {row[1], row[2], row[3], row[4]};
      const bool other_level = (box.area() < least_area_) | (box.area() >= next_area_);
      return (trunc(row[0]) == image_) & !other_level & meets(box.x1, box.x2, near_.x1, near_.x2) &
             meets(box.y1, box.y2, near_.y1, near_.y2);
    }

   private:
    __device__ __forceinline__ bool meets(T a, T b, T low, T high) const {
      return (quick_larger(a, b) * scale_ >= low) & (quick_smaller(a, b) * scale_ <= high);
    }

    T image_, scale_, least_area_, next_area_;  // NaN: no bound
    Box<T> near_;
  };

  template <class T>
  static __device__ __forceinline__ PixelWindow bins_reaching(const RoiParams& p,
                                                              const Roi<Axis<T>>& roi,
                                                              PixelWindow pixels) {
    return {roi.y.bins_reaching(pixels.rows, p.bin_rows),
            roi.x.bins_reaching(pixels.columns, p.bin_columns)};
  }

  template <class T, class Own>
  static __device__ __forceinline__ void weigh(const Axis<T>& y, const Axis<T>& x, int row,
                                               int column, const Tile& tile, Own own) {
    T down[kTileRows] = {}, across[kTileColumns] = {};
    y.template add_weights<kTileRows>(row, tile.row, down);
    x.template add_weights<kTileColumns>(column, tile.column, across);
#pragma unroll
    for (int cell = 0; cell < kCells; ++cell) {
      CellWeights<T> weights;
#pragma unroll
      for (int place = 0; place < kCellPixels; ++place) {
        const TilePixel pixel = {cell, place};
        weights.values[place] = down[pixel.y()] * across[pixel.x()];
      }
      own(cell) = weights;
    }
  }
};

}  // namespace

void roi_align_backward(const RoiParams& p, Device& device) { roi_gather<Align>(p, device); }

}  // namespace rcnn
