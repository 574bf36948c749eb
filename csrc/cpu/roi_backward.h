// The backward pass of RoIAlign and RoIPool. One thread owns a slab of channels of one image and
// adds its RoIs in index order, so there are no atomics and the sums are reproducible.
#pragma once

#include "cpu/roi_plan.h"

namespace rcnn {

// A task visits a short piece of each RoI's bins, too short for the hardware to see coming.
template <class S>
RCNN_INLINE void prefetch_bins(const RoiParams& p, const S* data, int64_t roi, int64_t channel,
                               int count) {
  if (!data) return;
  const int runs = p.pooled_channels_last ? p.bins() : 1;
  const int64_t length = count * p.channel_stride();
  data += p.pooled_offset(roi, channel);
  for (int run = 0; run < runs; ++run, data += p.channels) {
    for (int64_t i = 0; i < length; i += 64 / sizeof(S)) __builtin_prefetch(data + i, 0, 2);
  }
}

// Lanes is a vector, or a scalar for maps with too few channels to fill one.
template <class Method, class S, class Lanes>
void spread_to_maps(const RoiParams& p) {
  using T = Compute<S>;
  constexpr int L = kLanes<Lanes>;
  const RoiPlan<Method, T> plan(p);
  const int64_t slabs = ceil_div(p.channels, L);
  double cost = plan.reads * slabs * 4;
  for (int level = 0; level < p.level_count; ++level) {
    cost += 1.0 * p.images * slabs * p.maps[level].height * p.maps[level].width;
  }

  share_tasks(plan.planes.size() * slabs, cost, [&](TaskQueue& queue) {
    GrowingBuffer<T> memory;
    Buffer<T> tile(int64_t{p.bins()} * L);
    for (int64_t task; queue.take(task);) {
      // Alternating between the halves keeps two threads off each other's pages and cache lines.
      const int64_t turn = task % slabs, plane = task / slabs;
      const int64_t channel = (turn / 2 + turn % 2 * ceil_div(slabs, 2)) * L;
      const int count = int(smaller<int64_t>(L, p.channels - channel));
      const PlaneView<S> map = view_plane<S>(p, plane, channel);
      T* slab = memory.at_least(map.pixels() * L);
      std::fill_n(slab, map.pixels() * L, T(0));
      if (count < L) std::fill_n(tile.data(), int64_t{p.bins()} * L, T(0));
      const PlaneView<T> sums = {slab, int64_t{map.width} * L, L, 1, map.height, map.width};
      const std::vector<int64_t>& rois = plan.planes[plane].rois;
      for (size_t i = 0; i < rois.size(); ++i) {
        const int64_t roi = rois[i], next = rois[smaller(i + 1, rois.size() - 1)];
        prefetch_bins(p, static_cast<const S*>(p.pooled), next, channel, count);
        prefetch_bins(p, p.argmax, next, channel, count);
        Method::template spread<Lanes, S>(p, plan.entries[roi], roi, channel, count, sums,
                                          tile.data());
      }
      copy_matrix<Vec<T>, S, T>({map.data, map.column_stride, map.channel_stride}, {slab, L, 1},
                                map.pixels(), count);
    }
  });
}

template <template <class> class Method>
void roi_backward(const RoiParams& p) {
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    using T = Compute<S>;
    p.channels < 4 ? spread_to_maps<Method<T>, S, T>(p) : spread_to_maps<Method<T>, S, Vec<T>>(p);
  });
}

}  // namespace rcnn
