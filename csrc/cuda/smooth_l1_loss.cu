#include "cuda/block.cuh"
#include "kernels/smooth_l1_loss.h"

namespace rcnn {
namespace {

constexpr int kThreads = 256, kPerThread = 8, kBlock = kThreads * kPerThread;

__device__ __forceinline__ double sum_block(double value) {
  return reduce_block(value, 0.0, [](double a, double b) { return a + b; });
}

template <class S>
RCNN_KERNEL(kThreads) run_blocks(const SmoothL1Params p, double* block_sums) {
  using T = Compute<S>;
  const auto read = [](const void* array, int64_t i) {
    return convert<T>(static_cast<const S*>(array)[i]);
  };
  const int64_t first = int64_t{blockIdx.x} * kBlock + threadIdx.x;
  // These loads come before any store, so that they are in flight together.
  T differences[kPerThread];
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    const int64_t i = smaller(first + k * kThreads, p.count - 1);
    differences[k] = read(p.input, i) - read(p.target, i);
  }

  const T beta = T(p.beta), scale = p.shared_upstream<S>();
  T sum = 0;
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    const int64_t i = first + k * kThreads;
    if (i >= p.count) break;
    T weight = 1;
    if (p.weight) {
      weight = read(p.weight, p.weight_count == p.count ? i : i / p.weight_run % p.weight_count);
    }
    if (p.loss) {
      const T loss = weighted(smooth_l1(differences[k], beta), weight);
      sum += loss;
      if (!p.reduce) static_cast<S*>(p.loss)[i] = convert<S>(loss);
    }
    if (p.gradient) {
      const T own = p.upstream && !p.reduce ? read(p.upstream, i) : scale;
      static_cast<S*>(p.gradient)[i] =
          convert<S>(weighted(smooth_l1_slope(differences[k], beta) * own, weight));
    }
  }
  if (!p.loss || !p.reduce) return;
  const double total = sum_block(sum);
  if (threadIdx.x > 0) return;
  if (block_sums) {
    block_sums[blockIdx.x] = total;
  } else {
    *static_cast<S*>(p.loss) = convert<S>(total / p.divisor);
  }
}

template <class S>
RCNN_KERNEL(kThreads) add_blocks(const double* block_sums, int64_t blocks, double divisor, S* loss) {
  double sum = 0;
  for (int64_t i = threadIdx.x; i < blocks; i += kThreads) sum += block_sums[i];
  sum = sum_block(sum);
  if (threadIdx.x == 0) *loss = convert<S>(sum / divisor);
}

}  // namespace

void smooth_l1_loss(const SmoothL1Params& p, Device& device) {
  const int64_t blocks = ceil_div(p.count, kBlock);
  double* block_sums = p.loss && p.reduce && blocks > 1 ? device.scratch<double>(blocks) : nullptr;
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    launch(device, run_blocks<S>, grid_size(blocks), kThreads, p, block_sums);
    if (!block_sums) return;
    launch(device, add_blocks<S>, 1, kThreads, block_sums, blocks, p.divisor,
           static_cast<S*>(p.loss));
  });
}

}  // namespace rcnn
