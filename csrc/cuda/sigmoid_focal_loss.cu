#include "cuda/elementwise_loss.cuh"
#include "kernels/sigmoid_focal_loss.h"

namespace rcnn {
namespace {

using elementwise::Entries, elementwise::kPerThread;

__device__ __forceinline__ int64_t checked_label(const FocalLossParams& p, int64_t row) {
  const int64_t label = p.labels[row];
  RCNN_DEVICE_ASSERT(p.is_valid(label),
                     "a class in targets is neither -1 (ignored) nor from 0 to the class count");
  return label;
}

template <class T>
__device__ __forceinline__ void spell_out_targets(const FocalLossParams& p, int64_t first,
                                                  int count, T (&targets)[kPerThread]) {
  // A GPU is slow to divide 64 bits.
  int64_t row = p.count <= UINT32_MAX ? uint32_t(first) / uint32_t(p.classes) : first / p.classes;
  int64_t column = first - row * p.classes, label = checked_label(p, row);
  // Nearly always, the entries are in one row, and none of them is its class.
  if (column + kPerThread <= p.classes && uint64_t(label - column) >= kPerThread) {
#pragma unroll
    for (T& target : targets) target = p.target_of<T>(label, column);
    return;
  }
#pragma unroll
  for (int k = 0; k < kPerThread; ++k, ++column) {
    if (column == p.classes && k < count) {
      column = 0;
      label = checked_label(p, ++row);
    }
    targets[k] = p.target_of<T>(label, column);
  }
}

template <class S, bool Usual, class T = Compute<S>>
struct FocalTerms {
  FocalLoss<T, Usual> curve;
  T targets[kPerThread];

  __device__ __forceinline__ FocalTerms(const FocalLossParams& p, int64_t first, int count)
      : curve(p.options) {
    if (p.labels) {
      spell_out_targets(p, first, count, targets);
      return;
    }
    const auto stored = Entries<S>::read(p.target, first, count);
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) targets[k] = stored[k];
  }

  __device__ __forceinline__ T loss(T input, int k) const {
    return curve.loss(with_odds(input), targets[k]);
  }
  __device__ __forceinline__ T gradient(T input, T upstream, int k) const {
    return curve.gradient(with_odds(input), targets[k], upstream);
  }
};

}  // namespace

void sigmoid_focal_loss(const FocalLossParams& p, Device& device) {
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    p.is_usual() ? elementwise::run<S, FocalTerms<S, true>>(p, device)
                 : elementwise::run<S, FocalTerms<S, false>>(p, device);
  });
}

}  // namespace rcnn
