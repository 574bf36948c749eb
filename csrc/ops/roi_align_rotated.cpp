#include "kernels/roi_align_rotated.h"

#include "ops/registry.h"
#include "ops/roi.h"

namespace rcnn::ops {
namespace {

RoiGeometry rotated(const Tensor& rois, double scale, int64_t sampling_ratio, bool aligned) {
  return {
      rois, {scale}, {}, align_options(sampling_ratio, aligned), RotatedAxis<float>::kBoxColumns};
}

Tensor roi_align_rotated(Tensor input, Tensor rois, double spatial_scale, int64_t height,
                         int64_t width, int64_t sampling_ratio, bool aligned, bool channels_last) {
  const RoiGeometry geometry = rotated(rois, spatial_scale, sampling_ratio, aligned);
  return pool_rois(rcnn::roi_align_rotated, "input", {input}, geometry, height, width,
                   channels_last, false)
      .values;
}

Tensor roi_align_rotated_backward(Tensor grad, Tensor rois, std::vector<int64_t> map_sizes,
                                  double spatial_scale, int64_t sampling_ratio, bool aligned,
                                  bool channels_last) {
  const RoiGeometry geometry = rotated(rois, spatial_scale, sampling_ratio, aligned);
  return spread_rois(rcnn::roi_align_rotated_backward, {grad, {}}, geometry, map_sizes,
                     channels_last)[0];
}

RCNN_REGISTER(roi_align_rotated);
RCNN_REGISTER(roi_align_rotated_backward);

}  // namespace
}  // namespace rcnn::ops
