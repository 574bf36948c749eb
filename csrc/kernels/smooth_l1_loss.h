#pragma once

#include "geometry/smooth_l1.h"
#include "kernels/elementwise_loss.h"

namespace rcnn {

// The gradient is that of `input`.
struct SmoothL1Params : ElementwiseLossParams {
  const void* weight;  // entry i has weight[i / weight_run % weight_count]; may be null
  int64_t weight_run, weight_count;
  Real beta;

  // The weights of `length` entries from `first` on. Past the last entry they start again.
  template <class Index, class S>
  RCNN_INLINE void spell_out_weights(Index first, int length, S* to) const {
    const Index run = Index(weight_run), period = Index(weight_count), runs = first / run;
    Index index = runs < period ? runs : runs % period, left = run - (first - runs * run);
    for (int i = 0; i < length; ++i) {
      to[i] = static_cast<const S*>(weight)[index];
      if (--left) continue;
      left = run;
      if (++index == period) index = 0;
    }
  }
};

void smooth_l1_loss(const SmoothL1Params& params, Device& device);

}  // namespace rcnn
