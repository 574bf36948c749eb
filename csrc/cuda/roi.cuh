// What the RoI kernels share.
#pragma once

#include "cuda/for_each.cuh"
#include "kernels/roi.h"

namespace rcnn {

template <template <class> class Axis, class T>
__device__ __forceinline__ Roi<Axis<T>> read_checked_roi(const RoiParams& p, int64_t index) {
  const auto roi = read_roi<Axis, T>(p, index);
  RCNN_DEVICE_ASSERT(roi.state != RoiState::kBadIndex,
                     "a RoI's batch index is neither -1 (padding) nor below the batch size");
  return roi;
}

struct RoiIndices {
  unsigned begin, end;
};

// Bounds the indices of an image's RoIs, which mostly come grouped by image. Zero means none.
struct RoiRange {
  unsigned from_the_end, end;

  __device__ void include(const RoiParams& p, int64_t index) {
    atomicMax(&from_the_end, unsigned(p.roi_count - index));
    atomicMax(&end, unsigned(index + 1));
  }

  // The share that blockIdx.y picks.
  __device__ RoiIndices own_part(const RoiParams& p) const {
    const unsigned start = smaller(unsigned(p.roi_count) - from_the_end, end);
    const unsigned share = (end - start + gridDim.y - 1) / gridDim.y,
                   begin = start + blockIdx.y * share;
    return {begin, smaller(begin + share, end)};
  }
};

// Where a backward pass writes. Its blocks own pixels, so a small map with many RoIs would leave
// the GPU idle. blockIdx.y then picks a part of the RoIs, and the parts' maps are added in order.
template <class S>
struct MapParts {
  using T = Compute<S>;

  int count;
  int64_t size;
  S* total;
  T* partial;  // [count, size], or null for one part

  // Shapes alone decide the cut, which keeps the result reproducible.
  MapParts(const RoiParams& p, int64_t wanted, Device& device)
      : count(int(clamp_index<int64_t>(
            wanted, 1, p.level_count > 1 ? 1 : ceil_div(p.roi_count, 16 * p.images)))),
        size(p.images * p.channels * p.maps[0].height * p.maps[0].width),
        total(static_cast<S*>(p.maps[0].data)),
        partial(count > 1 ? device.scratch<T>(count * size) : nullptr) {}

  __device__ __forceinline__ void write(const FeatureMap& map, int64_t at, T value) const {
    if (partial) {
      partial[blockIdx.y * size + at] = value;
    } else {
      static_cast<S*>(map.data)[at] = convert<S>(value);
    }
  }

  __device__ void operator()(int64_t at) const {
    T sum = 0;
#pragma unroll 8
    for (int part = 0; part < count; ++part) sum += partial[part * size + at];
    total[at] = convert<S>(sum);
  }

  void finish(Device& device) const {
    if (partial) for_each_item(device, size, *this);
  }
};

}  // namespace rcnn
