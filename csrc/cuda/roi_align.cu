#include "cuda/roi_forward.cuh"
#include "kernels/roi_align.h"

namespace rcnn {
namespace {

struct Align {
  static constexpr bool kHasArgmax = false;
  static constexpr double kBinsPerPixelToTranspose = 1.5;

  template <class T>
  using Axis = AlignAxis<T>;

  template <class T>
  struct Cell {
    T value;

    static __device__ Cell start(bool) { return {0}; }
    __device__ void take(T pixel, T weight, int32_t) { value = fma(weight, pixel, value); }
    __device__ void merge(Cell other) { value += other.value; }
    friend __device__ Cell exchange(Cell cell, int distance) {
      return {__shfl_xor_sync(kAllLanes, cell.value, distance)};
    }
  };

  // The taps are padded to a multiple of four, whose reads are in flight together.
  template <class T, class Read>
  static __device__ __forceinline__ void take_row(Cell<T>* cells, const Tap<T>* taps, int count,
                                                  T row_weight, unsigned, Read read) {
#pragma unroll 1
    for (int first = 0; first < count; first += kQuad, taps += kQuad) {
      decltype(read(0)) pixels[kQuad] = {};
#pragma unroll
      for (int j = 0; j < kQuad; ++j) {
        if (row_weight * taps[j].weight != 0) pixels[j] = read(taps[j].pixel);  // 0 * inf is NaN
      }
#pragma unroll
      for (int j = 0; j < kQuad; ++j) {
        for (int c = 0; c < kQuad; ++c)
          cells[c].take(convert<T>(pixels[j].values[c]), row_weight * taps[j].weight, 0);
      }
    }
  }
};

}  // namespace

void roi_align(const RoiParams& p, Device& device) { roi_forward<Align>(p, device); }

}  // namespace rcnn
