#include "cuda/roi_align_neighbours.cuh"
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

  // The taps across are padded to a multiple of four, whose reads are in flight together. A weight
  // of 0 is skipped, since 0 * inf is NaN.
  template <class S, class T, int Channels>
  static __device__ __forceinline__ void take_bin(Cell<T> (&cells)[Channels], Taps<T> down,
                                                  Taps<T> across, const PackReader<S>& map) {
#pragma unroll 1
    for (int first = 0; first < across.count; first += kQuad) {
      unsigned offsets[kQuad];
      T weights[kQuad];
      for (int j = 0; j < kQuad; ++j) {
        offsets[j] = map.offset(across.first[first + j].pixel);
        weights[j] = across.first[first + j].weight;
      }
      StoredPack<S, Channels> pixels[kQuad] = {};
#pragma unroll 1
      for (int i = 0; i < down.count; ++i) {
        const Tap<T> y = down.first[i];
        if (y.weight == 0) continue;
        const S* row = map.row(y.pixel);
#pragma unroll
        for (int j = 0; j < kQuad; ++j) {
          if (weights[j] != 0) pixels[j] = map.read(row, offsets[j]);
        }
#pragma unroll
        for (int j = 0; j < kQuad; ++j) {
          for (int c = 0; c < Channels; ++c) cells[c].take(pixels[j][c], y.weight * weights[j], 0);
        }
      }
    }
  }
};

}  // namespace

void roi_align(const RoiParams& p, Device& device) {
  if (!neighbours::pays(p)) return roi_forward<Align>(p, device);
  with_storage_type(p.dtype, [&](auto type) {
    if constexpr (sizeof type < 8) neighbours::pool<Align, decltype(type)>(p, device);
  });
}

}  // namespace rcnn
