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
#pragma GCC unroll 16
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

}  // namespace

void roi_pool(const RoiParams& p, Device&) { roi_forward<Pool>(p); }

void roi_pool_backward(const RoiParams& p, Device&) { roi_backward<Pool>(p); }

}  // namespace rcnn
