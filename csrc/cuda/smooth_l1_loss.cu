#include "cuda/elementwise_loss.cuh"
#include "kernels/smooth_l1_loss.h"

namespace rcnn {
namespace {

using elementwise::Entries, elementwise::kPerThread;

template <class S>
__device__ __forceinline__ Entries<S> read_weights(const SmoothL1Params& p, int64_t first,
                                                   int count) {
  if (p.weight_count == p.count) return Entries<S>::read(p.weight, first, count);
  Entries<S> weights;
  // A GPU is slow to divide 64 bits.
  p.count <= UINT32_MAX ? p.spell_out_weights(uint32_t(first), kPerThread, weights.values)
                        : p.spell_out_weights(first, kPerThread, weights.values);
  return weights;
}

template <class S, class T = Compute<S>>
struct SmoothL1Terms {
  SmoothL1<T> curve;
  bool has_weights;
  Entries<S> targets, weights;

  __device__ __forceinline__ SmoothL1Terms(const SmoothL1Params& p, int64_t first, int count)
      : curve(T(p.beta)),
        has_weights(p.weight),
        targets(Entries<S>::read(p.target, first, count)),
        weights(has_weights ? read_weights<S>(p, first, count) : Entries<S>{}) {}

  __device__ __forceinline__ T weigh(T value, int k) const {
    return has_weights ? weighted(value, weights[k]) : value;
  }
  __device__ __forceinline__ T loss(T input, int k) const {
    return weigh(curve.loss(input - targets[k]), k);
  }
  __device__ __forceinline__ T gradient(T input, T upstream, int k) const {
    return weigh(curve.slope(input - targets[k]) * upstream, k);
  }
};

}  // namespace

void smooth_l1_loss(const SmoothL1Params& p, Device& device) {
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    elementwise::run<S, SmoothL1Terms<S>>(p, device);
  });
}

}  // namespace rcnn
