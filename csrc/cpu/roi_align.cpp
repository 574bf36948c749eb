#include "kernels/roi_align.h"

#include "cpu/roi_backward.h"
#include "cpu/roi_forward.h"

namespace rcnn {
namespace {

// Bilinear sampling is separable: a bin is the sum over its row taps and column taps of both
// weights times the pixel. Samples that share a pixel share a tap.
template <class T>
class TapTable {
 public:
  TapTable() = default;
  TapTable(const AlignAxis<T>& axis, int bins, Arena& arena)
      : starts_(arena.take<int>(bins + 1)), bins_(bins) {
    Tap<T> usual_room[128];
    std::pmr::monotonic_buffer_resource room(usual_room, sizeof usual_room,
                                             std::pmr::new_delete_resource());
    std::pmr::vector<Tap<T>> taps(&room);
    taps.reserve(std::size(usual_room));
    int widest = starts_[0] = 0;
    for (int bin = 0; bin < bins; ++bin) {
      const auto add = [&](int pixel, T weight) {
        if (weight == 0) return;
        for (int i = larger(starts_[bin], int(taps.size()) - 2); i < int(taps.size()); ++i) {
          if (taps[i].pixel == pixel) return void(taps[i].weight += weight);
        }
        taps.push_back({pixel, weight});
      };
      axis.for_each_sample(bin, [&](int low, T low_weight, int high, T high_weight) {
        add(low, low_weight);
        add(high, high_weight);
      });
      starts_[bin + 1] = int(taps.size());
      widest = larger(widest, starts_[bin + 1] - starts_[bin]);
    }
    width_ = widest <= kLongestUnrolled ? larger(widest, 2) : 0;
    taps_ = arena.take<Tap<T>>(larger<int64_t>(taps.size(), bins * width_));
    pad_from(taps.data());
  }

  int bins() const { return bins_; }
  int64_t reads() const { return starts_[bins_]; }
  const Tap<T>* begin(int bin) const { return taps_ + starts_[bin]; }
  const Tap<T>* end(int bin) const { return begin(bin + 1); }

  // The number of taps of every bin that has any, or 0 if some bin has too many to unroll.
  int width() const { return width_; }

 private:
  // Loops of one length unroll and predict well. Short bins are padded by halving a tap: a zero
  // weight would turn an infinite feature into NaN.
  void pad_from(const Tap<T>* taps) {
    for (int bin = 0, from = 0, to = 0; bin < bins_; starts_[++bin] = to) {
      while (from < starts_[bin + 1]) taps_[to++] = taps[from++];
      for (; to > starts_[bin] && to < starts_[bin] + width_; ++to) {
        taps_[to - 1].weight /= 2;
        taps_[to] = taps_[to - 1];
      }
    }
  }

  Tap<T>* taps_ = nullptr;
  int* starts_ = nullptr;
  int bins_ = 0, width_ = 0;
};

// One bin's column taps, held in registers when their number is known.
template <class T, int Width>
struct Columns {
  int64_t offsets[Width];
  T weights[Width];

  RCNN_INLINE Columns(const Tap<T>* begin, const Tap<T>*, int64_t stride) {
    for (int i = 0; i < Width; ++i) {
      offsets[i] = begin[i].pixel * stride;
      weights[i] = begin[i].weight;
    }
  }
  template <class Visit>
  RCNN_INLINE void for_each(Visit visit) const {
    for (int i = 0; i < Width; ++i) visit(offsets[i], weights[i]);
  }
};

template <class T>
struct Columns<T, 0> {
  const Tap<T>*begin, *end;
  int64_t stride;

  template <class Visit>
  RCNN_INLINE void for_each(Visit visit) const {
    for (const Tap<T>* tap = begin; tap != end; ++tap) visit(tap->pixel * stride, tap->weight);
  }
};

template <class T>
struct Align {
  template <class U>
  using Axis = AlignAxis<U>;
  using Bins = TapTable<T>;
  static constexpr double kPlanningCost = 30;
  static constexpr int kSlabVectors = 64 / kVectorBytes;  // a cache line for each pixel

  template <class V, int N, class S, class Groups>
  static void pool(const Bins& y, const Bins& x, const PlaneView<const S> map, Tile<T> tile,
                   Groups groups) {
    constexpr int L = kLanes<V>;
    const int64_t step = L == 1 ? map.channel_stride : L;
    const int rows = y.bins(), columns = x.bins();
    with_short_length(x.width(), [&](auto width) {
      for (int j = 0; j < columns; ++j) {
        T* out = tile.values + j * tile.stride;
        if (x.begin(j) == x.end(j)) {
          for (int i = 0; i < rows; ++i, out += columns * tile.stride) {
            std::fill_n(out, groups * N * L, T(0));
          }
          continue;
        }
        const Columns<T, width> taps{x.begin(j), x.end(j), map.column_stride};
        for (int i = 0; i < rows; ++i, out += columns * tile.stride) {
          for (int first = 0; first < groups * N; first += N) {
            V sums[N] = {};
            for (const Tap<T>*tap = y.begin(i), *end = y.end(i); tap != end; ++tap) {
              const S* row = map.data + tap->pixel * map.row_stride + first * step;
              V across[N];
              for (int n = 0; n < N; ++n) across[n] = -V{};  // adding to -0 compiles to nothing
              taps.for_each([&](int64_t offset, T weight) {
                for (int n = 0; n < N; ++n) across[n] += weight * load<V>(row + offset + n * step);
              });
              for (int n = 0; n < N; ++n) sums[n] += tap->weight * across[n];
            }
            for (int n = 0; n < N; ++n) store(out + (first + n) * L, sums[n]);
          }
        }
      }
    });
  }

  template <class V, class S, class Entry>
  static void spread(const RoiParams& p, const Entry& entry, int64_t roi, int64_t channel,
                     int count, const PlaneView<T>& sums, T* tile) {
    read_upstream<V, S>(p, roi, channel, count, tile);
    spread_tile<V>(entry.y, entry.x, tile, sums);
  }

  template <class V>
  static void spread_tile(const Bins& y, const Bins& x, const T* tile, const PlaneView<T> sums) {
    const int rows = y.bins(), columns = x.bins();
    with_short_length(x.width(), [&](auto width) {
      for (int j = 0; j < columns; ++j) {
        if (x.begin(j) == x.end(j)) continue;
        const Columns<T, width> taps{x.begin(j), x.end(j), kLanes<V>};
        for (int64_t i = 0; i < rows; ++i) {
          const V upstream = load<V>(tile + (i * columns + j) * kLanes<V>);
          for (const Tap<T>*tap = y.begin(i), *end = y.end(i); tap != end; ++tap) {
            T* row = sums.data + tap->pixel * sums.row_stride;
            const V share = tap->weight * upstream;
            taps.for_each([&](int64_t offset, T weight) {
              store(row + offset, load<V>(row + offset) + weight * share);
            });
          }
        }
      }
    });
  }
};

}  // namespace

void roi_align(const RoiParams& p, Device&) { roi_forward<Align>(p); }

void roi_align_backward(const RoiParams& p, Device&) { roi_backward<Align>(p); }

}  // namespace rcnn
