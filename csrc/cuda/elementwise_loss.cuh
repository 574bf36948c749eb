// Runs a loss over its entries.
//
// The loss is a class `Terms`, made from the parameters and the range of a thread's entries. It has
// `loss(input, k)` and `gradient(input, upstream, k)` for the k-th of them.
#pragma once

#include "cuda/sum.cuh"
#include "kernels/elementwise_loss.h"

namespace rcnn::elementwise {

constexpr int kThreads = 256, kPerThread = 4, kRounds = 2, kBlock = kThreads * kPerThread * kRounds;

// A thread's consecutive entries, which one instruction moves.
template <class S>
struct alignas(sizeof(S) == 2 ? 8 : 16) Entries {
  S values[kPerThread];

  static __device__ __forceinline__ Entries read(const void* array, int64_t first, int count) {
    const S* from = static_cast<const S*>(array) + first;
    if (count == kPerThread) return *reinterpret_cast<const Entries*>(from);
    Entries entries{};
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      if (k < count) entries.values[k] = from[k];
    }
    return entries;
  }

  __device__ __forceinline__ void write(void* array, int64_t first, int count) const {
    S* to = static_cast<S*>(array) + first;
    if (count == kPerThread) return void(*reinterpret_cast<Entries*>(to) = *this);
#pragma unroll
    for (int k = 0; k < kPerThread; ++k) {
      if (k < count) to[k] = values[k];
    }
  }

  __device__ __forceinline__ Compute<S> operator[](int k) const {
    return convert<Compute<S>>(values[k]);
  }
};

template <class S, class Terms, class Params>
RCNN_KERNEL(kThreads) run_blocks(const Params p, const GridSum<S> total) {
  using T = Compute<S>;
  const T shared = p.reduction.shared_upstream(static_cast<const S*>(p.upstream));
  const bool has_own_upstream = p.upstream && !p.reduction.sums;
  T sum = 0;
#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    const int64_t first =
        int64_t{blockIdx.x} * kBlock + (round * kThreads + threadIdx.x) * kPerThread;
    if (first >= p.count) break;
    const int count = int(smaller<int64_t>(kPerThread, p.count - first));
    const auto input = Entries<S>::read(p.input, first, count);
    const Terms terms(p, first, count);
    const auto upstream =
        has_own_upstream ? Entries<S>::read(p.upstream, first, count) : Entries<S>{};
    Entries<S> result;
    if (p.loss) {
#pragma unroll
      for (int k = 0; k < kPerThread; ++k) {
        const T loss = terms.loss(input[k], k);
        if (k < count) sum += loss;
        result.values[k] = convert<S>(loss);
      }
      if (!p.reduction.sums) result.write(p.loss, first, count);
    }
    if (p.gradient) {
#pragma unroll
      for (int k = 0; k < kPerThread; ++k) {
        const T gradient = terms.gradient(input[k], has_own_upstream ? upstream[k] : shared, k);
        result.values[k] = convert<S>(gradient);
      }
      result.write(p.gradient, first, count);
    }
  }
  total.add(sum);
}

template <class S, class Terms, class Params>
void run(const Params& p, Device& device) {
  const int64_t blocks = ceil_div(p.count, kBlock);
  const GridSum<S> total(device, p.reduction.sums ? p.loss : nullptr, p.reduction.divisor, blocks);
  launch(device, run_blocks<S, Terms, Params>, grid_size(blocks), kThreads, p, total);
  total.finish(device);
}

}  // namespace rcnn::elementwise
