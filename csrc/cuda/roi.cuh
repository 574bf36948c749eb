// What the RoI kernels share.
#pragma once

#include "cuda/block.cuh"
#include "kernels/roi.h"

namespace rcnn {

__device__ __forceinline__ void check_batch_index(RoiState state) {
  RCNN_DEVICE_ASSERT(state != RoiState::kBadIndex,
                     "a RoI's batch index is neither -1 (padding) nor below the batch size");
}

template <template <class> class Axis, class T>
__device__ __forceinline__ Roi<Axis<T>> read_checked_roi(const RoiParams& p, int64_t index) {
  const auto roi = read_roi<Axis, T>(p, index);
  check_batch_index(roi.state);
  return roi;
}

// A kernel's threads share this out, as the last thing that they do: after an assertion, the
// compiler no longer trusts a warp's lanes to run together, and makes slower code.
template <template <class> class Axis, class T>
__device__ __forceinline__ void check_batch_indices(const RoiParams& p) {
#pragma unroll 1
  for (int64_t i = global_thread(); i < p.roi_count; i += int64_t{gridDim.x} * blockDim.x) {
    check_batch_index(read_roi<Axis, T>(p, i).state);
  }
}

// The shuffle tells the compiler that all lanes agree, so that they branch on it as one.
__device__ __forceinline__ int own_warp() { return __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0); }

template <class S>
__device__ __forceinline__ const S* bytes_on(const S* from, int64_t bytes) {
  return reinterpret_cast<const S*>(reinterpret_cast<const char*>(from) + bytes);
}

// Channels that are adjacent and aligned, so that one instruction moves them.
template <class S, int Count>
struct alignas(Count * sizeof(S) < 16 ? Count * sizeof(S) : 16) Pack {
  S values[Count];
};

// As many as one instruction moves in the computing type.
template <class T>
constexpr int kPackChannels = 16 / sizeof(T);

// A pack to be read. It holds whole registers, or the compiler would take 16-bit values apart and
// put them together again.
template <class S, int Count>
struct StoredPack {
  static constexpr int kInAWord = kIsHalf<S> ? 2 : 1;
  Pack<std::conditional_t<kIsHalf<S>, uint32_t, S>, Count / kInAWord> words;

  static __device__ __forceinline__ StoredPack at(const S* first) {
    return *reinterpret_cast<const StoredPack*>(first);
  }

  __device__ __forceinline__ Compute<S> operator[](int channel) const {
    const auto word = words.values[channel / kInAWord];
    if constexpr (kIsHalf<S>) {
      return convert<float>(S{uint16_t(word >> channel % 2 * 16)});
    } else {
      return word;
    }
  }
};

}  // namespace rcnn
