#include "kernels/sigmoid_focal_loss.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "cpu/elementwise_loss.h"

namespace rcnn {
namespace {

void check_labels(const FocalLossParams& p) {
  for (int64_t row = 0, rows = p.count / p.classes; row < rows; ++row) {
    if (p.is_valid(p.labels[row])) continue;
    throw std::runtime_error("targets has class " + std::to_string(p.labels[row]) +
                             ", expected -1 (ignored) or one from 0 to " +
                             std::to_string(p.classes) + " (the background)");
  }
}

// The targets of a block; labels are spelled out in `buffer`.
template <class S>
const S* block_targets(const FocalLossParams& p, int64_t begin, int64_t end, S* buffer) {
  if (!p.labels) return static_cast<const S*>(p.target) + begin;
  const int64_t classes = p.classes;
  const auto set = [&](int64_t row, int64_t column) {
    const int64_t at = row * classes + column;
    if (at < begin || at >= end) return;
    buffer[at - begin] = convert<S>(p.target_of<float>(p.labels[row], column));
  };
  std::fill_n(buffer, end - begin, S{});
  for (int64_t row = begin / classes; row * classes < end; ++row) {
    const int64_t label = p.labels[row];
    if (label == kIgnoredLabel) {
      const int64_t last = smaller(classes, end - row * classes);
      for (int64_t i = larger<int64_t>(0, begin - row * classes); i < last; ++i) set(row, i);
    } else if (label < classes) {
      set(row, label);
    }
  }
  return buffer;
}

template <class S, bool Usual>
class FocalTerms {
 public:
  using V = Vec<Compute<S>>;
  static constexpr int kCost = 10;

  RCNN_INLINE FocalTerms(const FocalLossParams& p, int64_t begin, int64_t end, S* buffer)
      : curve_(p.options), begin_(begin), targets_(block_targets(p, begin, end, buffer)) {
    // In one loop, the chain of steps would be too long for a processor to overlap.
    const S* logits = static_cast<const S*>(p.input) + begin;
    const int64_t count = end - begin;
    for (int64_t i = 0; i < count; i += kLanes<V>)
      store(odds_ + i, odds_against(load_first<V>(logits + i, count - i)));
    for (int64_t i = 0; i < count; i += kLanes<V>) {
      // This loop works in the cache, so memory is free to fetch what the others need.
      __builtin_prefetch(targets_ + i);
      if (end + i < p.count) __builtin_prefetch(logits + count + i);
      if (p.gradient) __builtin_prefetch(static_cast<S*>(p.gradient) + begin + i, 1);
      const Logit<V> logit = with_odds(V{}, load<V>(odds_ + i));
      store(likely_ + i, logit.likely);
      store(logs_ + i, logit.log_one_plus_odds);
    }
  }

  RCNN_INLINE V loss(V input, int64_t i, int64_t left) const {
    const V target = load_first<V>(targets_ + (i - begin_), left);
    if (are_negatives(target)) return curve_.loss_of_negatives(logit(input, i));
    return curve_.loss(logit(input, i), target);
  }

  RCNN_INLINE V gradient(V input, V upstream, int64_t i, int64_t left) const {
    const V target = load_first<V>(targets_ + (i - begin_), left);
    if (are_negatives(target)) return curve_.gradient_of_negatives(logit(input, i), upstream);
    return curve_.gradient(logit(input, i), target, upstream);
  }

 private:
  static RCNN_INLINE bool are_negatives(V target) { return Usual && !lanes_where(target != 0); }

  RCNN_INLINE Logit<V> logit(V input, int64_t i) const {
    const int64_t at = i - begin_;
    return {input, load<V>(odds_ + at), load<V>(likely_ + at), load<V>(logs_ + at)};
  }

  FocalLoss<Compute<S>, Usual> curve_;
  int64_t begin_;
  const S* targets_;
  Compute<S> odds_[elementwise::kBlock], likely_[elementwise::kBlock], logs_[elementwise::kBlock];
};

}  // namespace

void sigmoid_focal_loss(const FocalLossParams& p, Device& device) {
  if (p.labels) check_labels(p);
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    p.is_usual() ? elementwise::run<S, FocalTerms<S, true>>(p, device)
                 : elementwise::run<S, FocalTerms<S, false>>(p, device);
  });
}

}  // namespace rcnn
