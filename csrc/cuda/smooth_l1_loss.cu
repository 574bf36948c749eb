#include "cuda/sum.cuh"
#include "kernels/smooth_l1_loss.h"

namespace rcnn {
namespace {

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

template <class S>
RCNN_KERNEL(kThreads) run_blocks(const SmoothL1Params p, const GridSum<S> total) {
  using T = Compute<S>;
  const SmoothL1<T> curve{T(p.beta)};
  const T shared = p.reduction.shared_upstream(static_cast<const S*>(p.upstream));
  const bool has_own_upstream = p.upstream && !p.reduction.sums;
  T sum = 0;
#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    const int64_t first =
        int64_t{blockIdx.x} * kBlock + (round * kThreads + threadIdx.x) * kPerThread;
    if (first >= p.count) break;
    const int count = int(smaller<int64_t>(kPerThread, p.count - first));
    const auto input = Entries<S>::read(p.input, first, count),
               target = Entries<S>::read(p.target, first, count);
    const auto weights = p.weight ? read_weights<S>(p, first, count) : Entries<S>{};
    const auto upstream =
        has_own_upstream ? Entries<S>::read(p.upstream, first, count) : Entries<S>{};
    const auto weigh = [&](T value, int k) {
      return p.weight ? weighted(value, weights[k]) : value;
    };
    Entries<S> result;
    if (p.loss) {
#pragma unroll
      for (int k = 0; k < kPerThread; ++k) {
        const T loss = weigh(curve.loss(input[k] - target[k]), k);
        if (k < count) sum += loss;
        result.values[k] = convert<S>(loss);
      }
      if (!p.reduction.sums) result.write(p.loss, first, count);
    }
    if (p.gradient) {
#pragma unroll
      for (int k = 0; k < kPerThread; ++k) {
        const T slope = curve.slope(input[k] - target[k]);
        result.values[k] = convert<S>(weigh(slope * (has_own_upstream ? upstream[k] : shared), k));
      }
      result.write(p.gradient, first, count);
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
