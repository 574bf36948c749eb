#include "kernels/roi_pool.h"

#include <span>

#include "cpu/roi_backward.h"
#include "cpu/roi_forward.h"

namespace rcnn {
namespace {

struct Windows {
  std::span<PixelRange> ranges;
  int longest = 0;

  Windows() = default;
  template <class T>
  Windows(const PoolAxis<T>& axis, int bins, Arena& arena)
      : ranges(arena.take<PixelRange>(bins), bins) {
    for (int bin = 0; bin < bins; ++bin) {
      ranges[bin] = axis.window(bin);
      longest = larger(longest, ranges[bin].length());
    }
  }

  int64_t reads() const {
    int64_t total = 0;
    for (const PixelRange range : ranges) total += larger(range.length(), 0);
    return total;
  }
};

template <class T>
struct Pool {
  template <class U>
  using Axis = PoolAxis<U>;
  using Bins = Windows;
  static constexpr double kPlanningCost = 10;
  static constexpr int kSlabVectors = 4;  // spreads the cost of loops whose lengths keep changing

  template <class V, int N, class S, class Groups>
  static void pool(const Bins& y, const Bins& x, const PlaneView<const S>& map, Tile<T> tile,
                   Groups groups) {
    const auto find = [&](auto width) {
      tile.argmax ? find_maxima<V, N, true, width>(y, x, map, tile, groups)
                  : find_maxima<V, N, false, width>(y, x, map, tile, groups);
    };
    // The channels that are left over are not worth a copy of the code for each width.
    if constexpr (N == kSlabVectors && kLanes<V> > 1) {
      with_short_length(x.longest, find);
    } else {
      find(std::integral_constant<int, 0>{});
    }
  }

  // Loops of one length unroll and predict well, so a `Width` that is not 0 pads narrow windows by
  // repeating their last column. That changes no maximum, nor which pixel is the first to hold it.
  template <class V, int N, bool WithArgmax, int Width, class S, class Groups>
  static void find_maxima(const Bins y, const Bins x, const PlaneView<const S> map, Tile<T> tile,
                          Groups groups) {
    using Max = RunningMax<V, Indices<V>>;
    constexpr int L = kLanes<V>;
    const int64_t step = L == 1 ? map.channel_stride : L;
    int64_t at = 0;
    for (const PixelRange rows : y.ranges) {
      for (const PixelRange columns : x.ranges) {
        const bool is_empty = rows.length() <= 0 || columns.length() <= 0;
        for (int first = 0; first < groups * N; first += N) {
          Max best[N];
          for (Max& one : best) one = Max::start(is_empty);
          for (int64_t row = rows.begin; !is_empty && row < rows.end; ++row) {
            const S* line = map.data + row * map.row_stride + first * step;
            for (int j = 0; j < (Width ? Width : columns.length()); ++j) {
              const int column =
                  columns.begin + (Width && j ? smaller(j, columns.length() - 1) : j);
              for (int n = 0; n < N; ++n) {
                best[n].offer(load<V>(line + column * map.column_stride + n * step),
                              row * map.width + column);
              }
            }
          }
          for (int n = 0; n < N; ++n) {
            store(tile.values + at + (first + n) * L, best[n].value);
            if constexpr (WithArgmax) store(tile.argmax + at + (first + n) * L, best[n].pixel);
          }
        }
        at += tile.stride;
      }
    }
  }

  template <class V, class S, class Entry>
  static void spread(const RoiParams& p, const Entry&, int64_t roi, int64_t channel, int count,
                     const PlaneView<T> sums, T*) {
    const Matrix<const S> upstream = view_bins(p, static_cast<const S*>(p.pooled), roi, channel);
    const Matrix<int32_t> argmax = view_bins(p, p.argmax, roi, channel);
    const uint64_t pixels = sums.pixels();
    // Channels go innermost: neighbouring bins often share a maximum, and would wait on each other.
    const auto add_channels = [&](auto channels) {
      const int64_t argmax_step = argmax.column_stride, upstream_step = upstream.column_stride;
      for (int bin = 0, bins = p.bins(); bin < bins; ++bin) {
        const int32_t* place = argmax.at(bin, 0);
        const S* value = upstream.at(bin, 0);
        for (int c = 0; c < int{channels}; ++c) {
          const uint64_t pixel = uint32_t(*place);
          if (pixel < pixels) sums.data[pixel * kLanes<V> + c] += load<T>(value);
          place = opaque(place + argmax_step);
          value = opaque(value + upstream_step);
        }
      }
    };
    count == kLanes<V> ? add_channels(std::integral_constant<int, kLanes<V>>{})
                       : add_channels(count);
  }
};

// The backward pass where channels are adjacent throughout. A narrow slab would read a little of
// every page, so each thread takes one wide slab, and adds in the map itself.
template <class T>
void add_along_channels(const RoiParams& p) {
  const RoiPlan<Pool<T>, T> plan(p);
  constexpr int kLine = 64 / sizeof(T);
  const int64_t threads_per_image = ceil_div(thread_count(), p.images);
  const int64_t width = ceil_div(p.channels, kLine * threads_per_image) * kLine;
  const int64_t slabs = ceil_div(p.channels, width);
  const int64_t pixels = int64_t{p.maps[0].height} * p.maps[0].width;
  const double cost =
      4.0 * p.pooled_offset(p.roi_count, 0) + 1.0 * p.images * pixels * p.channels / kLine;
  parallel_tasks(p.images * slabs, cost, [&](int64_t task) {
    const int64_t image = task / slabs, first = task % slabs * width, step = p.channels;
    const int64_t count = smaller(width, step - first);
    T* sums = view_plane<T>(p, image, first).data;
    for (int64_t pixel = 0; pixel < pixels; ++pixel) std::fill_n(sums + pixel * step, count, T(0));
    for (const int64_t roi : plan.planes[image].rois) {
      const int32_t* argmax = p.argmax + p.pooled_offset(roi, first);
      const T* upstream = static_cast<const T*>(p.pooled) + p.pooled_offset(roi, first);
      for (int bin = 0; bin < p.bins(); ++bin, argmax += step, upstream += step) {
        for (int64_t c = 0; c < count; ++c) {
          const int64_t pixel = uint32_t(argmax[c]);
          if (pixel < pixels) sums[pixel * step + c] += upstream[c];
        }
      }
    }
  });
}

}  // namespace

void roi_pool(const RoiParams& p, Device&) { roi_forward<Pool>(p); }

void roi_pool_backward(const RoiParams& p, Device&) {
  const bool all_channels_last =
      p.argmax_channels_last && p.pooled_channels_last && p.maps[0].channel_stride == 1;
  if (all_channels_last && p.channels >= 32) {
    if (p.dtype == DType::kFloat32) return add_along_channels<float>(p);
    if (p.dtype == DType::kFloat64) return add_along_channels<double>(p);
  }
  roi_backward<Pool>(p);
}

}  // namespace rcnn
