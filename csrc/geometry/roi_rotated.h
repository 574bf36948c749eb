// The samples of a rotated RoI: those of an upright one, turned about its centre. Their places are
// a sum of one offset for each of the RoI's axes, but their weights are no such product.
#pragma once

#include "geometry/roi_bins.h"

namespace rcnn {

template <class V>
struct MapPoint {
  V y, x;
};

template <class T>
class RotatedAxis : public SampleGrid<T> {
 public:
  static constexpr int kBoxColumns = 5;

  RotatedAxis() = default;
  RCNN_INLINE RotatedAxis(MapPoint<T> centre, MapPoint<T> direction, T length, int bins, int height,
                          int width, BinOptions options)
      : SampleGrid<T>(-length / 2, length, bins, options),
        centre_(centre),
        direction_(direction),
        height_(height),
        width_(width) {}

  RCNN_INLINE MapPoint<T> centre() const { return centre_; }
  RCNN_INLINE PixelWindow map() const { return {{0, height_}, {0, width_}}; }

  // From the centre.
  RCNN_INLINE MapPoint<T> offset(int bin, T sample) const {
    const T along = this->position(bin, sample);
    return {along * direction_.y, along * direction_.x};
  }

  // Holds every bin in which one of `pixels` has a weight.
  RCNN_INLINE PixelRange bins_reaching(PixelWindow pixels, int bins) const {
    const auto [from, to] = shadow(pixels);
    return this->bins_between(from, to, bins);
  }

  // Holds every sample of `bin` that reaches one of `pixels`.
  RCNN_INLINE SampleRange<T> samples_reaching(PixelWindow pixels, int bin) const {
    const auto [from, to] = shadow(pixels);
    return this->samples_between(bin, from, to);
  }

 private:
  struct Interval {
    T from, to;
  };

  // Where along this axis a sample can reach `pixels`. It is finite, and about as long as they are
  // however far away the RoI is, which bounds the work for a huge one.
  RCNN_INLINE Interval shadow(PixelWindow pixels) const {
    constexpr T kFar = kLargest<T> / 4;
    const auto middle = [](PixelRange range) { return T(range.begin + range.end - 1) / 2; };
    const T along = (middle(pixels.rows) - centre_.y) * direction_.y +
                    (middle(pixels.columns) - centre_.x) * direction_.x;
    const T rounding = smaller(T(1e-6) * (magnitude(centre_.y) + magnitude(centre_.x)), T(4));
    const T reach = T(pixels.rows.length() + 1) / 2 * magnitude(direction_.y) +
                    T(pixels.columns.length() + 1) / 2 * magnitude(direction_.x) + rounding;
    const T finite = clamp_index(along, -kFar, kFar);
    return {finite - reach, finite + reach};
  }

  MapPoint<T> centre_, direction_;
  int height_, width_;
};

// The four pixels around a sample, or around one in each lane.
template <class V, class Index = int>
struct RotatedSample {
  using T = Lane<V>;
  Neighbours<V, Index> y, x;

  // `down` and `across` are its offsets along the axes `rows` and `columns`.
  RCNN_INLINE RotatedSample(const RotatedAxis<T>& rows, const RotatedAxis<T>& columns,
                            MapPoint<T> down, MapPoint<V> across)
      : y(rows.centre().y + down.y + across.y, rows.map().rows.end, rows.share()),
        x(rows.centre().x + down.x + across.x, rows.map().columns.end, columns.share()) {}

  // Calls `visit(number, row, column, weight)` for each. A weight of 0 means no pixel.
  template <class Visit>
  RCNN_INLINE void for_each_tap(Visit visit) const {
    visit(0, y.low, x.low, y.low_weight * x.low_weight);
    visit(1, y.low, x.high, y.low_weight * x.high_weight);
    visit(2, y.high, x.low, y.high_weight * x.low_weight);
    visit(3, y.high, x.high, y.high_weight * x.high_weight);
  }
};

constexpr int kTapsOfASample = 4;

// Calls `visit(row, column, weight)` for each tap of a bin, or at least for those on `pixels`.
template <class T, class Visit>
RCNN_INLINE void for_each_tap(const RotatedAxis<T>& y, const RotatedAxis<T>& x, int bin_row,
                              int bin_column, PixelWindow pixels, Visit visit) {
  const SampleRange<T> rows = y.samples_reaching(pixels, bin_row),
                       columns = x.samples_reaching(pixels, bin_column);
  RCNN_KEEP_LOOP
  for (int i = 0; i < rows.count; ++i) {
    const MapPoint<T> down = y.offset(bin_row, rows.first + T(i));
    RCNN_KEEP_LOOP
    for (int j = 0; j < columns.count; ++j) {
      RotatedSample<T>(y, x, down, x.offset(bin_column, columns.first + T(j)))
          .for_each_tap([&](int, int row, int column, T weight) { visit(row, column, weight); });
    }
  }
}

}  // namespace rcnn
