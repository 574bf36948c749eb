// Runs a loss over its entries.
//
// The loss is a class `Terms`, made from the parameters, the range of a block and a buffer of that
// length. It has `loss(input, i, left)` and `gradient(input, upstream, i, left)` for the vector at
// entry i, of which `left` lanes exist. `kCost` is the rough cost of an entry, in instructions.
#pragma once

#include "cpu/simd.h"
#include "cpu/sum.h"
#include "kernels/elementwise_loss.h"

namespace rcnn::elementwise {

constexpr int64_t kBlock = 2048;

// Returns the sum of the block's losses. Branches in the loop would cost as much as its work.
template <class S, class Terms, bool WithLoss, bool WithGradient, bool Sums, class Params>
double run_block(const Params p, int64_t begin, int64_t end) {
  using T = Compute<S>;
  using V = Vec<T>;
  const S* upstream = static_cast<const S*>(p.upstream);
  const T scale = p.reduction.shared_upstream(upstream);
  S buffer[kBlock];
  const Terms terms(p, begin, end, buffer);
  V sum{};
  const auto run_vector = [&](int64_t i, int64_t left) __attribute__((always_inline)) {
    const V input = load_first<V>(static_cast<const S*>(p.input) + i, left);
    if (WithLoss) {
      V loss = terms.loss(input, i, left);
      for (int64_t lane = left; lane < kLanes<V>; ++lane) loss[lane] = 0;
      if (Sums) sum += loss;
      if (!Sums) store_first(static_cast<S*>(p.loss) + i, loss, left);
    }
    if (WithGradient) {
      const V own = WithLoss || Sums ? splat<V>(scale) : load_first<V>(upstream + i, left);
      store_first(static_cast<S*>(p.gradient) + i, terms.gradient(input, own, i, left), left);
    }
  };
  int64_t i = begin;
  for (; i + kLanes<V> <= end; i += kLanes<V>) run_vector(i, kLanes<V>);
  if (i < end) run_vector(i, end - i);
  return fold_lanes(sum, [](T a, T b) { return a + b; });
}

template <class S, class Terms, bool Sums, class Params>
auto choose_passes(const Params& p) {
  if (p.loss && p.gradient) return &run_block<S, Terms, true, true, Sums, Params>;
  return p.loss ? &run_block<S, Terms, true, false, Sums, Params>
                : &run_block<S, Terms, false, true, Sums, Params>;
}

template <class S, class Terms, class Params>
void run(const Params& p, Device& device) {
  const auto loop =
      p.reduction.sums ? choose_passes<S, Terms, true>(p) : choose_passes<S, Terms, false>(p);
  const double cost = 1.0 * p.count * Terms::kCost;
  const double total = sum_blocks(device, p.count, kBlock, cost,
                                  [&](int64_t begin, int64_t end) { return loop(p, begin, end); });
  if (p.loss && p.reduction.sums)
    *static_cast<S*>(p.loss) = convert<S>(total / double(p.reduction.divisor));
}

}  // namespace rcnn::elementwise
