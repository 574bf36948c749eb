#include "cuda/sum.cuh"
#include "kernels/smooth_l1_loss.h"

namespace rcnn {
namespace {

constexpr int kThreads = 256, kPerThread = 8, kBlock = kThreads * kPerThread;

template <class Index>
__device__ __forceinline__ int64_t weight_index(const SmoothL1Params& p, Index i) {
  const Index run = i / Index(p.weight_run);
  return run < Index(p.weight_count) ? run : run % Index(p.weight_count);
}

template <class S>
RCNN_KERNEL(kThreads) run_blocks(const SmoothL1Params p, const GridSum<S> total) {
  using T = Compute<S>;
  const int64_t first = int64_t{blockIdx.x} * kBlock + threadIdx.x;
  // All loads come before any store, so that they are in flight together.
  const auto read = [&](const void* array, T(&values)[kPerThread], auto place) {
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      values[k] = convert<T>(
          static_cast<const S*>(array)[place(smaller(first + k * kThreads, p.count - 1))]);
    }
  };
  const auto same = [](int64_t i) { return i; };
  T inputs[kPerThread], targets[kPerThread], weights[kPerThread], upstream[kPerThread];
  read(p.input, inputs, same);
  read(p.target, targets, same);
  const T beta = T(p.beta), shared = p.reduction.shared_upstream(static_cast<const S*>(p.upstream));
  for (int k = 0; k < kPerThread; ++k) weights[k] = 1, upstream[k] = shared;
  if (p.upstream && !p.reduction.sums) read(p.upstream, upstream, same);
  if (p.weight && p.weight_count == p.count) {
    read(p.weight, weights, same);
  } else if (p.weight && p.count <= UINT32_MAX) {  // a GPU is slow to divide 64 bits
    read(p.weight, weights, [&](int64_t i) { return weight_index(p, uint32_t(i)); });
  } else if (p.weight) {
    read(p.weight, weights, [&](int64_t i) { return weight_index(p, i); });
  }

  T sum = 0;
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    const int64_t i = first + k * kThreads;
    if (i >= p.count) break;
    const T difference = inputs[k] - targets[k];
    if (p.loss) {
      const T loss = weighted(smooth_l1(difference, beta), weights[k]);
      sum += loss;
      if (!p.reduction.sums) static_cast<S*>(p.loss)[i] = convert<S>(loss);
    }
    if (p.gradient) {
      static_cast<S*>(p.gradient)[i] =
          convert<S>(weighted(smooth_l1_slope(difference, beta) * upstream[k], weights[k]));
    }
  }
  total.add(sum);
}

}  // namespace

void smooth_l1_loss(const SmoothL1Params& p, Device& device) {
  const int64_t blocks = ceil_div(p.count, kBlock);
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    const GridSum<S> total(device, p.reduction.sums ? p.loss : nullptr, p.reduction.divisor,
                           blocks);
    launch(device, run_blocks<S>, grid_size(blocks), kThreads, p, total);
    total.finish(device);
  });
}

}  // namespace rcnn
