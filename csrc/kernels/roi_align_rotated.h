// RoIAlign of boxes (cx, cy, w, h, degrees counter-clockwise on screen), from one map.
#pragma once

#include "geometry/roi_rotated.h"
#include "geometry/rotation.h"
#include "kernels/roi.h"

namespace rcnn {

void roi_align_rotated(const RoiParams& params, Device& device);
void roi_align_rotated_backward(const RoiParams& params, Device& device);

template <class T>
RCNN_INLINE void cut_into_bins(const RoiParams& p, const T* box, Roi<RotatedAxis<T>>& roi) {
  const FeatureMap& map = p.maps[0];
  const T scale = T(p.scales[0]), shift = pixel_centre<T>(p.options);
  const MapPoint<T> centre = {box[1] * scale - shift, box[0] * scale - shift};
  const auto [sine, cosine] = rotation_by(box[4]);
  roi.y = {centre, {cosine, sine}, box[3] * scale, p.bin_rows, map.height, map.width, p.options};
  roi.x = {centre,     {-sine, cosine}, box[2] * scale, p.bin_columns,
           map.height, map.width,       p.options};
}

template <class T>
RCNN_INLINE Pixel middle_of(const RoiParams& p, const Roi<RotatedAxis<T>>& roi) {
  const auto [y, x] = roi.y.centre();
  return {int(clamp_index(y, T(0), T(p.maps[0].height))),
          int(clamp_index(x, T(0), T(p.maps[0].width)))};
}

}  // namespace rcnn
