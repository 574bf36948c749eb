#include "kernels/smooth_l1_loss.h"

#include "cpu/simd.h"
#include "cpu/sum.h"

namespace rcnn {
namespace {

constexpr int64_t kBlock = 2048;

// The weights of `count` entries from `begin`; a broadcast weight is spelled out in `buffer`.
template <class S>
const S* block_weights(const SmoothL1Params& p, int64_t begin, int64_t count, S* buffer) {
  const S* weight = static_cast<const S*>(p.weight);

  if (p.weight_count == p.count) return weight + begin;
  p.spell_out_weights(begin, int(count), buffer);
  return buffer;
}

// Returns the sum of the block's losses. Branches in the loop would cost as much as its work.
template <class S, bool Weighted, bool WithLoss, bool WithGradient, bool Sums>
double run_block(const SmoothL1Params p, int64_t begin, int64_t end) {
  using T = Compute<S>;
  using V = Vec<T>;
  const S* upstream = static_cast<const S*>(p.upstream);
  const SmoothL1<T> curve{T(p.beta)};
  const T scale = p.reduction.shared_upstream(upstream);
  S buffer[kBlock];
  const S* weights = Weighted ? block_weights(p, begin, end - begin, buffer) : nullptr;
  V sum{};
  const auto run_vector = [&](int64_t i, int64_t left) __attribute__((always_inline)) {
    const V difference = load_first<V>(static_cast<const S*>(p.input) + i, left) -
                         load_first<V>(static_cast<const S*>(p.target) + i, left);
    const auto weigh = [&](V value) __attribute__((always_inline)) {
      return Weighted ? weighted(value, load_first<V>(weights + (i - begin), left)) : value;
    };
    if (WithLoss && Sums) sum += weigh(curve.loss(difference));
    if (WithLoss && !Sums)
      store_first(static_cast<S*>(p.loss) + i, weigh(curve.loss(difference)), left);
    if (WithGradient) {
      const V own = WithLoss || Sums ? splat<V>(scale) : load_first<V>(upstream + i, left);
      store_first(static_cast<S*>(p.gradient) + i, weigh(curve.slope(difference) * own), left);
    }
  };
  int64_t i = begin;
  for (; i + kLanes<V> <= end; i += kLanes<V>) run_vector(i, kLanes<V>);
  if (i < end) run_vector(i, end - i);
  return fold_lanes(sum, [](T a, T b) { return a + b; });
}

template <class S, bool Weighted, bool Sums>
auto choose_passes(const SmoothL1Params& p) {
  if (!p.loss) return &run_block<S, Weighted, false, true, Sums>;
  return p.gradient ? &run_block<S, Weighted, true, true, Sums>
                    : &run_block<S, Weighted, true, false, Sums>;
}

template <class S>
auto choose_loop(const SmoothL1Params& p) {
  if (p.reduction.sums)
    return p.weight ? choose_passes<S, true, true>(p) : choose_passes<S, false, true>(p);
  return p.weight ? choose_passes<S, true, false>(p) : choose_passes<S, false, false>(p);
}

}  // namespace

void smooth_l1_loss(const SmoothL1Params& p, Device& device) {
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    const auto run = choose_loop<S>(p);
    const double total = sum_blocks(device, p.count, kBlock, p.count,
                                    [&](int64_t begin, int64_t end) { return run(p, begin, end); });
    if (p.loss && p.reduction.sums)
      *static_cast<S*>(p.loss) = convert<S>(total / double(p.reduction.divisor));
  });
}

}  // namespace rcnn
