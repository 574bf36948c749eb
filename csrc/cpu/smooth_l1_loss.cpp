#include "kernels/smooth_l1_loss.h"

#include "cpu/elementwise_loss.h"

namespace rcnn {
namespace {

// The weights of `count` entries from `begin`; a broadcast weight is spelled out in `buffer`.
template <class S>
const S* block_weights(const SmoothL1Params& p, int64_t begin, int64_t count, S* buffer) {
  const S* weight = static_cast<const S*>(p.weight);

  if (p.weight_count == p.count) return weight + begin;
  p.spell_out_weights(begin, int(count), buffer);
  return buffer;
}

template <class S, bool Weighted>
class SmoothL1Terms {
 public:
  using T = Compute<S>;
  using V = Vec<T>;
  static constexpr int kCost = 1;

  RCNN_INLINE SmoothL1Terms(const SmoothL1Params& p, int64_t begin, int64_t end, S* buffer)
      : curve_(T(p.beta)),
        begin_(begin),
        targets_(static_cast<const S*>(p.target)),
        weights_(Weighted ? block_weights(p, begin, end - begin, buffer) : nullptr) {}

  RCNN_INLINE V loss(V input, int64_t i, int64_t left) const {
    return weigh(curve_.loss(input - load_first<V>(targets_ + i, left)), i, left);
  }

  RCNN_INLINE V gradient(V input, V upstream, int64_t i, int64_t left) const {
    return weigh(curve_.slope(input - load_first<V>(targets_ + i, left)) * upstream, i, left);
  }

 private:
  RCNN_INLINE V weigh(V value, int64_t i, int64_t left) const {
    return Weighted ? weighted(value, load_first<V>(weights_ + (i - begin_), left)) : value;
  }

  SmoothL1<T> curve_;
  int64_t begin_;
  const S *targets_, *weights_;
};

}  // namespace

void smooth_l1_loss(const SmoothL1Params& p, Device& device) {
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    p.weight ? elementwise::run<S, SmoothL1Terms<S, true>>(p, device)
             : elementwise::run<S, SmoothL1Terms<S, false>>(p, device);
  });
}

}  // namespace rcnn
