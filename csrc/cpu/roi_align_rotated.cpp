// A table of a RoI's taps would grow with its area, so they are worked out anew for each slab of
// channels, with samples in the SIMD lanes.
#include "kernels/roi_align_rotated.h"

#include "cpu/roi_backward.h"
#include "cpu/roi_forward.h"

namespace rcnn {
namespace {

// The samples along one axis that may be on the map, padded to whole vectors.
template <class T>
struct SampleTable {
  RotatedAxis<T> axis;
  int bin_count = 0;
  int64_t count = 0;
  int* bins = nullptr;
  T *ys = nullptr, *xs = nullptr;  // their offsets

  SampleTable() = default;
  SampleTable(const RotatedAxis<T>& own_axis, int own_bins, Arena& arena)
      : axis(own_axis), bin_count(own_bins) {
    for (int bin = 0; bin < bin_count; ++bin) count += axis.samples_reaching(axis.map(), bin).count;
    const int64_t padded = ceil_div(count, kLanes<Vec<T>>) * kLanes<Vec<T>>;
    bins = arena.take<int>(count);
    ys = arena.take<T>(2 * padded);
    xs = ys + padded;
    std::fill_n(ys, 2 * padded, T(0));
    for (int64_t bin = 0, at = 0; bin < bin_count; ++bin) {
      const SampleRange<T> samples = axis.samples_reaching(axis.map(), bin);
      for (int i = 0; i < samples.count; ++i, ++at) {
        const MapPoint<T> offset = axis.offset(bin, samples.first + T(i));
        bins[at] = bin;
        ys[at] = offset.y;
        xs[at] = offset.x;
      }
    }
  }

  int64_t reads() const { return 2 * count; }
};

// Calls `visit(bin, for_each_tap)` for each sample. `for_each_tap(take)` calls
// `take(pixel's address, weight)` for those whose weight is not 0, since 0 * inf is NaN.
template <class T, class S, class Visit>
RCNN_INLINE void for_each_sample(const SampleTable<T>& down, const SampleTable<T>& across,
                                 const PlaneView<S> map, Visit visit) {
  using V = Vec<T>;
  using Index = Like<int32_t, V>;
  constexpr int L = kLanes<V>;
  const RotatedAxis<T> y = down.axis, x = across.axis;
  for (int64_t i = 0; i < down.count; ++i) {
    const int64_t first_bin = int64_t{down.bins[i]} * across.bin_count;
    for (int64_t j = 0; j < across.count; j += L) {
      int32_t rows[kTapsOfASample][L], columns[kTapsOfASample][L];
      T weights[kTapsOfASample][L];
      const RotatedSample<V, Index> samples(y, x, {down.ys[i], down.xs[i]},
                                            {load<V>(across.ys + j), load<V>(across.xs + j)});
      samples.for_each_tap([&](int tap, Index row, Index column, V weight) {
        store(rows[tap], row);
        store(columns[tap], column);
        store(weights[tap], weight);
      });
      for (int lane = 0, lanes = int(smaller<int64_t>(L, across.count - j)); lane < lanes; ++lane) {
        visit(first_bin + across.bins[j + lane], [&](auto take) {
#pragma GCC unroll 4
          for (int tap = 0; tap < kTapsOfASample; ++tap) {
            const T weight = weights[tap][lane];
            if (!(weight > 0)) continue;
            take(map.data + rows[tap][lane] * map.row_stride +
                     columns[tap][lane] * map.column_stride,
                 weight);
          }
        });
      }
    }
  }
}

template <class T>
struct RotatedAlign {
  template <class U>
  using Axis = RotatedAxis<U>;
  using Bins = SampleTable<T>;
  static constexpr double kPlanningCost = 30;
  static constexpr int kSlabVectors = 4;  // spreads the cost of the taps, but fills more cache

  template <class V, int N, class S, class Groups>
  static void pool(const Bins& y, const Bins& x, const PlaneView<const S> map, Tile<T> tile,
                   Groups groups) {
    constexpr int L = kLanes<V>;
    const int64_t step = L == 1 ? map.channel_stride : L;
    for (int64_t bin = 0; bin < int64_t{y.bin_count} * x.bin_count; ++bin) {
      std::fill_n(tile.values + bin * tile.stride, groups * N * L, T(0));
    }
    for_each_sample(y, x, map, [&](int64_t bin, auto for_each_tap) {
      for (int first = 0; first < groups * N; first += N) {
        T* out = tile.values + bin * tile.stride + first * L;
        V sums[N];
        for (int n = 0; n < N; ++n) sums[n] = load<V>(out + n * L);
        for_each_tap([&](const S* pixel, T weight) {
          for (int n = 0; n < N; ++n) sums[n] += weight * load<V>(pixel + (first + n) * step);
        });
        for (int n = 0; n < N; ++n) store(out + n * L, sums[n]);
      }
    });
  }

  template <class V, class S, class Entry>
  static void spread(const RoiParams& p, const Entry& entry, int64_t roi, int64_t channel,
                     int count, const PlaneView<T>& sums, T* tile) {
    read_upstream<V, S>(p, roi, channel, count, tile);
    for_each_sample(entry.y, entry.x, sums, [&](int64_t bin, auto for_each_tap) {
      const V upstream = load<V>(tile + bin * kLanes<V>);
      for_each_tap([&](T* pixel, T weight) { store(pixel, load<V>(pixel) + weight * upstream); });
    });
  }
};

}  // namespace

void roi_align_rotated(const RoiParams& p, Device&) { roi_forward<RotatedAlign>(p); }

void roi_align_rotated_backward(const RoiParams& p, Device&) { roi_backward<RotatedAlign>(p); }

}  // namespace rcnn
