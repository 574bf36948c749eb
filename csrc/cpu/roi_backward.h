// The backward pass of RoIAlign and RoIPool. One thread owns a slab of channels of one image and
// adds its RoIs in index order, so there are no atomics and the sums are reproducible.
#pragma once

#include "cpu/roi_plan.h"

namespace rcnn {

// Copies the gradient of `count` channels of a RoI to `tile`, as one V for each bin.
template <class V, class S, class T>
void read_upstream(const RoiParams& p, int64_t roi, int64_t channel, int count, T* tile) {
  copy_matrix<Vec<T>, T, S>({tile, kLanes<V>, 1},
                            view_bins(p, static_cast<const S*>(p.pooled), roi, channel), p.bins(),
                            count);
}

// Lanes is a vector, or a scalar, whose slab of one channel can often be the output itself.
template <class Method, class S, class Lanes>
void spread_to_maps(const RoiParams& p, const RoiPlan<Method, Compute<S>>& plan) {
  using T = Compute<S>;
  constexpr int L = kLanes<Lanes>;

  const int64_t slabs = ceil_div(p.channels, L);
  double cost = plan.reads * slabs * 4;
  for (int level = 0; level < p.level_count; ++level) {
    cost += 1.0 * p.images * slabs * p.maps[level].height * p.maps[level].width;
  }

  // A single task would leave the other threads idle while it clears a large map.
  const bool cleared = plan.planes.size() * slabs == 1 && p.channels == 1 && std::is_same_v<S, T>;
  if (cleared) {
    const PlaneView<S> map = view_plane<S>(p, 0, 0);
    parallel_pieces(map.pixels(), 1 << 18, map.pixels() / 8.0, [&](int64_t begin, int64_t end) {
      std::fill(map.data + begin, map.data + end, S{});
    });
  }

  share_tasks(plan.planes.size() * slabs, cost, [&](TaskQueue& queue) {
    GrowingBuffer<T> memory;
    Buffer<T> tile(int64_t{p.bins()} * L);
    for (int64_t task; queue.take(task);) {
      const int64_t plane = task / slabs, channel = task % slabs * L;
      const int count = int(smaller<int64_t>(L, p.channels - channel));
      const PlaneView<S> map = view_plane<S>(p, plane, channel);
      const bool in_place = L == 1 && std::is_same_v<S, T> && map.column_stride == 1;
      T* slab = in_place ? reinterpret_cast<T*>(map.data) : memory.at_least(map.pixels() * L);
      if (!(cleared && in_place)) std::fill_n(slab, map.pixels() * L, T(0));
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
      if (in_place) continue;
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
    const RoiPlan<Method<T>, T> plan(p);
    // With few RoIs on large maps, transposing the slabs would be most of the work.
    const FeatureMap& finest = p.maps[0];
    const double additions = p.argmax ? 1.0 * p.roi_count * p.bins() : plan.reads;
    const bool sparse =
        finest.column_stride == 1 && 2 * additions < 1.0 * p.images * finest.height * finest.width;
    if (p.channels < 4 || sparse) return spread_to_maps<Method<T>, S, T>(p, plan);
    spread_to_maps<Method<T>, S, Vec<T>>(p, plan);
  });
}

}  // namespace rcnn
