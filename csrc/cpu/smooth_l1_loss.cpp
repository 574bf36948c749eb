#include "kernels/smooth_l1_loss.h"

#include "cpu/simd.h"
#include "cpu/threads.h"

namespace rcnn {
namespace {

// Sums are taken block by block, and the blocks added in order, whatever the thread count.
constexpr int64_t kBlock = 2048;

// The weights of `count` entries from `begin`; a broadcast weight is spelled out in `buffer`.
template <class S>
const S* block_weights(const SmoothL1Params& p, int64_t begin, int64_t count, S* buffer) {
  const S* weight = static_cast<const S*>(p.weight);
  if (!weight) return nullptr;
  if (p.weight_count == p.count) return weight + begin;
  const int64_t run = p.weight_run, period = p.weight_count;
  int64_t index = begin / run % period, left = run - begin % run;
  for (int64_t i = 0; i < count; ++i) {
    buffer[i] = weight[index];
    if (--left) continue;
    left = run;
    if (++index == period) index = 0;
  }
  return buffer;
}

// Calls `visit(first entry, entries left, weighted f(difference))` for each vector of a block.
template <class S, class Function, class Visit>
RCNN_INLINE void for_each_vector(const SmoothL1Params& p, int64_t block, Function f, Visit visit) {
  using V = Vec<Compute<S>>;
  const int64_t begin = block * kBlock, count = smaller(kBlock, p.count - begin);
  const S* input = static_cast<const S*>(p.input) + begin;
  const S* target = static_cast<const S*>(p.target) + begin;
  S buffer[kBlock];
  const S* weight = block_weights(p, begin, count, buffer);
  for (int64_t i = 0; i < count; i += kLanes<V>) {
    const int64_t left = count - i;
    const V value =
        f(load_first<V>(input + i, left) - load_first<V>(target + i, left), begin + i, left);
    visit(begin + i, left, weight ? weighted(value, load_first<V>(weight + i, left)) : value);
  }
}

template <class Body>
void for_each_block(const SmoothL1Params& p, Body body) {
  const int64_t blocks = ceil_div(p.count, kBlock);
  parallel_pieces(blocks, larger<int64_t>(8, blocks / 8), p.count, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) body(block);
  });
}

template <class S>
void forward(const SmoothL1Params& p, Device& device) {
  using T = Compute<S>;
  using V = Vec<T>;
  S* result = static_cast<S*>(p.result);
  const auto loss = [beta = T(p.beta)](V difference, int64_t, int64_t) {
    return smooth_l1(difference, beta);
  };
  if (!p.reduce) {
    return for_each_block(p, [&](int64_t block) {
      for_each_vector<S>(p, block, loss, [=](int64_t at, int64_t left, V value) {
        store_first(result + at, value, left);
      });
    });
  }
  const int64_t blocks = ceil_div(p.count, kBlock);
  double* sums = device.scratch<double>(blocks);
  for_each_block(p, [&](int64_t block) {
    V sum{};
    for_each_vector<S>(p, block, loss, [&](int64_t, int64_t, V value) { sum += value; });
    sums[block] = fold_lanes(sum, [](T a, T b) { return a + b; });
  });
  double total = 0;
  for (int64_t block = 0; block < blocks; ++block) total += sums[block];
  *result = convert<S>(total / p.divisor);
}

template <class S>
void backward(const SmoothL1Params& p) {
  using T = Compute<S>;
  using V = Vec<T>;
  const S* upstream = static_cast<const S*>(p.upstream);
  S* result = static_cast<S*>(p.result);
  const bool reduce = p.reduce;
  const V shared = splat<V>(reduce ? T(convert<T>(*upstream) / p.divisor) : 0);
  const auto slope = [=, beta = T(p.beta)](V difference, int64_t at, int64_t left) {
    return smooth_l1_slope(difference, beta) *
           (reduce ? shared : load_first<V>(upstream + at, left));
  };
  for_each_block(p, [&](int64_t block) {
    for_each_vector<S>(p, block, slope, [=](int64_t at, int64_t left, V value) {
      store_first(result + at, value, left);
    });
  });
}

}  // namespace

void smooth_l1_loss(const SmoothL1Params& p, Device& device) {
  with_storage_type(p.dtype, [&](auto type) { forward<decltype(type)>(p, device); });
}

void smooth_l1_loss_backward(const SmoothL1Params& p, Device&) {
  with_storage_type(p.dtype, [&](auto type) { backward<decltype(type)>(p); });
}

}  // namespace rcnn
