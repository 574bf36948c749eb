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
  template <class S, class T, int Channels>
  static __device__ __forceinline__ void take_bin(Cell<T> (&cells)[Channels], Taps<T> down,
                                                  Taps<T> across, const PackReader<S>& map) {
    const int left = across.first->pixel, last = left + across.count - 1;
#pragma unroll 1
    for (int i = 0; i < down.count; ++i) {
      const unsigned y = down.first[i].pixel;
      const S* row = map.row(y);
#pragma unroll 1
      for (int x = left; x <= last; x += 2) {
        const int next = smaller(x + 1, last);
        const auto first = map.read(row, map.offset(x)), second = map.read(row, map.offset(next));
        for (int c = 0; c < Channels; ++c) {
          cells[c].offer(first[c], y * map.width + x);
          cells[c].offer(second[c], y * map.width + next);
        }
      }
    }
  }
};

}  // namespace

void roi_pool(const RoiParams& p, Device& device) { roi_forward<Pool>(p, device); }

}  // namespace rcnn
