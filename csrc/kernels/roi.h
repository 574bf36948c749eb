// What the RoI ops share: their parameters, and how a row of `rois` is read.
#pragma once

#include "geometry/box.h"
#include "geometry/roi_bins.h"
#include "kernels/device.h"
#include "kernels/dtype.h"
#include "kernels/feature_map.h"

namespace rcnn {

// The forward pass reads the maps and writes `pooled`. The backward pass reads the gradient in
// `pooled` and overwrites the maps, which are then dense.
struct RoiParams {
  DType dtype;
  int level_count;
  FeatureMap maps[kMaxLevels];
  Real scales[kMaxLevels];
  Real least_areas[kMaxLevels];  // a RoI goes to the last level whose least area it reaches
  int64_t images, channels;

  const void* rois;  // rows of a batch index and a box, in the computing type
  int64_t roi_count;
  BinOptions options;

  void* pooled;     // [roi_count, channels, bin_rows, bin_columns], dense
  int32_t* argmax;  // RoIPool: row * width + column, or -1; shaped as `pooled`; may be null
  int bin_rows, bin_columns;
  bool pooled_channels_last, argmax_channels_last;  // they can differ in the backward pass alone

  RCNN_INLINE int bins() const { return bin_rows * bin_columns; }
  RCNN_INLINE int64_t bin_stride() const { return pooled_channels_last ? channels : 1; }
  RCNN_INLINE int64_t channel_stride() const { return pooled_channels_last ? 1 : bins(); }
  RCNN_INLINE int64_t pooled_offset(int64_t roi, int64_t channel) const {
    return roi * channels * bins() + channel * channel_stride();
  }
};

enum class RoiState { kValid, kPadding, kNonFinite, kBadIndex };

// All but `state` is set for a valid RoI alone.
template <class Axis>
struct Roi {
  RoiState state;
  int level;
  int64_t image;
  Axis y, x;
};

template <template <class> class Axis, class T>
RCNN_INLINE const T* roi_row(const RoiParams& p, int64_t index) {
  return static_cast<const T*>(p.rois) + index * (1 + Axis<T>::kBoxColumns);
}

// Sets the level and axes of an upright RoI.
template <class Axis, class T>
RCNN_INLINE void cut_into_bins(const RoiParams& p, const T* corners, Roi<Axis>& roi) {
  const Box<T> box = {corners[0], corners[1], corners[2], corners[3]};
  for (int level = 1; level < p.level_count; ++level) {
    if (box.area() >= T(p.least_areas[level])) roi.level = level;
  }
  const FeatureMap& map = p.maps[roi.level];
  const T scale = T(p.scales[roi.level]);
  roi.y = Axis(box.y1, box.y2, scale, p.bin_rows, map.height, p.options);
  roi.x = Axis(box.x1, box.x2, scale, p.bin_columns, map.width, p.options);
}

// Roughly, and on the map.
template <class Axis>
RCNN_INLINE Pixel middle_of(const RoiParams& p, const Roi<Axis>& roi) {
  const PixelRange rows = roi.y.footprint(p.bin_rows), columns = roi.x.footprint(p.bin_columns);
  return {(rows.begin + rows.end) / 2, (columns.begin + columns.end) / 2};
}

template <template <class> class Axis, class T>
RCNN_INLINE Roi<Axis<T>> read_roi(const RoiParams& p, int64_t index) {
  const T* row = roi_row<Axis, T>(p, index);
  const T image = row[0];
  T box[Axis<T>::kBoxColumns];
  bool finite = is_finite(image);
  for (int i = 0; i < Axis<T>::kBoxColumns; ++i) finite &= is_finite(box[i] = row[1 + i]);
  Roi<Axis<T>> roi{};
  if (image == -1) {
    roi.state = RoiState::kPadding;
  } else if (is_finite(image) && !(image >= 0 && image < T(p.images))) {
    roi.state = RoiState::kBadIndex;
  } else if (!finite) {
    roi.state = RoiState::kNonFinite;
  } else {
    roi.state = RoiState::kValid;
    roi.image = int64_t(image);
    cut_into_bins(p, box, roi);
  }
  return roi;
}

// What every bin of a RoI that is not valid holds.
template <class T>
RCNN_INLINE T filler(RoiState state) {
  return state == RoiState::kPadding ? T(0) : T(NAN);
}

}  // namespace rcnn
