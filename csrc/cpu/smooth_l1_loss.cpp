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
  if (!weight) return nullptr;
  if (p.weight_count == p.count) return weight + begin;
  p.spell_out_weights(begin, int(count), buffer);
  return buffer;
}

// Returns the sum of the block's losses.
template <class S>
double run_block(const SmoothL1Params p, int64_t begin, int64_t end) {
  using T = Compute<S>;
  using V = Vec<T>;
  const S* upstream = static_cast<const S*>(p.upstream);
  const T beta = T(p.beta), scale = p.reduction.shared_upstream(upstream);
  S buffer[kBlock];
  const S* weights = block_weights(p, begin, end - begin, buffer);
  V sum{};
  const auto run_vector = [&](int64_t i, int64_t left) __attribute__((always_inline)) {
    const V difference = load_first<V>(static_cast<const S*>(p.input) + i, left) -
                         load_first<V>(static_cast<const S*>(p.target) + i, left);
    const auto weigh = [&](V value) __attribute__((always_inline)) {
      return weights ? weighted(value, load_first<V>(weights + (i - begin), left)) : value;
    };
    if (p.loss) {
      const V loss = weigh(smooth_l1(difference, beta));
      sum += loss;
      if (!p.reduction.sums) store_first(static_cast<S*>(p.loss) + i, loss, left);
    }
    if (p.gradient) {
      const V own =
          upstream && !p.reduction.sums ? load_first<V>(upstream + i, left) : splat<V>(scale);
      store_first(static_cast<S*>(p.gradient) + i, weigh(smooth_l1_slope(difference, beta) * own),
                  left);
    }
  };
  int64_t i = begin;
  for (; i + kLanes<V> <= end; i += kLanes<V>) run_vector(i, kLanes<V>);
  if (i < end) run_vector(i, end - i);
  return fold_lanes(sum, [](T a, T b) { return a + b; });
}

}  // namespace

void smooth_l1_loss(const SmoothL1Params& p, Device& device) {
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    const double total =
        sum_blocks(device, p.count, kBlock, p.count,
                   [&](int64_t begin, int64_t end) { return run_block<S>(p, begin, end); });
    if (p.loss && p.reduction.sums)
      *static_cast<S*>(p.loss) = convert<S>(total / p.reduction.divisor);
  });
}

}  // namespace rcnn
