#include "cuda/roi_forward.cuh"
#include "kernels/roi_pool.h"

namespace rcnn {
namespace {

struct Pool {
  static constexpr bool kHasArgmax = true;
  static constexpr double kBinsPerPixelToTranspose = 0.25;

  template <class T>
  using Axis = PoolAxis<T>;

  template <class T>
  struct Cell : RunningMax<T, int32_t> {
    static __device__ Cell start(bool empty) { return {RunningMax<T, int32_t>::start(empty)}; }
    __device__ void take(T pixel, T, int32_t number) { this->offer(pixel, number); }
    friend __device__ Cell exchange(Cell cell, int distance) {
      return {{__shfl_xor_sync(kAllLanes, cell.value, distance),
               __shfl_xor_sync(kAllLanes, cell.pixel, distance)}};
    }
  };

  // The taps are consecutive pixels, and to take one twice does no harm.
  template <class T, class Read>
  static __device__ __forceinline__ void take_row(Cell<T>* cells, const Tap<T>* taps, int count, T,
                                                  unsigned row_start, Read read) {
    const int last = taps->pixel + count - 1;
#pragma unroll 1
    for (int x = taps->pixel; x <= last; x += 2) {
      const int next = smaller(x + 1, last);
      const auto first = read(x), second = read(next);
      for (int c = 0; c < kQuad; ++c) {
        cells[c].offer(convert<T>(first.values[c]), row_start + x);
        cells[c].offer(convert<T>(second.values[c]), row_start + next);
      }
    }
  }
};

}  // namespace

void roi_pool(const RoiParams& p, Device& device) { roi_forward<Pool>(p, device); }

}  // namespace rcnn
