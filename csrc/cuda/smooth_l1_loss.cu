#include "cuda/block.cuh"
#include "kernels/smooth_l1_loss.h"

namespace rcnn {
namespace {

constexpr int kThreads = 256, kPerThread = 8, kBlock = kThreads * kPerThread;

// Calls `visit(entry, weighted f(difference, entry))` for this thread's entries.
template <class S, class Function, class Visit>
__device__ __forceinline__ void for_each_entry(const SmoothL1Params& p, Function f, Visit visit) {
  using T = Compute<S>;
  const auto read = [](const void* array, int64_t i) {
    return convert<T>(static_cast<const S*>(array)[i]);
  };
  const int64_t first = int64_t{blockIdx.x} * kBlock + threadIdx.x;
  // All loads come before any store, so that they are in flight together.
  T differences[kPerThread];
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    const int64_t i = smaller(first + k * kThreads, p.count - 1);
    differences[k] = read(p.input, i) - read(p.target, i);
  }
#pragma unroll
  for (int k = 0; k < kPerThread; ++k) {
    const int64_t i = first + k * kThreads;
    if (i >= p.count) break;
    T value = f(differences[k], i);
    if (p.weight) {
      const int64_t at = p.weight_count == p.count ? i : i / p.weight_run % p.weight_count;
      value = weighted(value, read(p.weight, at));
    }
    visit(i, value);
  }
}

__device__ __forceinline__ double sum_block(double value) {
  return reduce_block(value, 0.0, [](double a, double b) { return a + b; });
}

template <class S>
RCNN_KERNEL(kThreads) forward(const SmoothL1Params p, double* block_sums) {
  using T = Compute<S>;
  S* result = static_cast<S*>(p.result);
  T sum = 0;
  for_each_entry<S>(
      p, [beta = T(p.beta)](T difference, int64_t) { return smooth_l1(difference, beta); },
      [&](int64_t i, T loss) {
        sum += loss;
        if (!p.reduce) result[i] = convert<S>(loss);
      });
  if (!p.reduce) return;
  const double total = sum_block(sum);
  if (threadIdx.x > 0) return;
  if (block_sums) {
    block_sums[blockIdx.x] = total;
  } else {
    *result = convert<S>(total / p.divisor);
  }
}

template <class S>
RCNN_KERNEL(kThreads) add_blocks(const double* block_sums, int64_t blocks, double divisor, S* result) {
  double sum = 0;
  for (int64_t i = threadIdx.x; i < blocks; i += kThreads) sum += block_sums[i];
  sum = sum_block(sum);
  if (threadIdx.x == 0) *result = convert<S>(sum / divisor);
}

template <class S>
RCNN_KERNEL(kThreads) backward(const SmoothL1Params p) {
  using T = Compute<S>;
  const S* upstream = static_cast<const S*>(p.upstream);
  const T shared = p.reduce ? convert<T>(*upstream) / T(p.divisor) : 0, beta = T(p.beta);
  for_each_entry<S>(
      p,
      [&](T difference, int64_t i) {
        return smooth_l1_slope(difference, beta) * (p.reduce ? shared : convert<T>(upstream[i]));
      },
      [&](int64_t i, T slope) { static_cast<S*>(p.result)[i] = convert<S>(slope); });
}

}  // namespace

void smooth_l1_loss(const SmoothL1Params& p, Device& device) {
  const int64_t blocks = ceil_div(p.count, kBlock);
  double* block_sums = p.reduce && blocks > 1 ? device.scratch<double>(blocks) : nullptr;
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    launch(device, forward<S>, grid_size(blocks), kThreads, p, block_sums);
    if (!block_sums) return;
    launch(device, add_blocks<S>, 1, kThreads, block_sums, blocks, p.divisor,
           static_cast<S*>(p.result));
  });
}

void smooth_l1_loss_backward(const SmoothL1Params& p, Device& device) {
  with_storage_type(p.dtype, [&](auto type) {
    launch(device, backward<decltype(type)>, grid_size(ceil_div(p.count, kBlock)), kThreads, p);
  });
}

}  // namespace rcnn
