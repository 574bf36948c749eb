#include "kernels/roi_align.h"
#include "ops/registry.h"
#include "ops/roi.h"

namespace rcnn::ops {
namespace {

// Lin et al. 2017, eq. 1: a RoI's level is floor(canonical_level + log2(sqrt(area) /
// canonical_scale)). As thresholds on the area, it needs no logarithm on the device, where that
// would round differently.
RoiGeometry pyramid(const Tensor& rois, const std::vector<double>& scales, double canonical_scale,
                    int64_t canonical_level, int64_t sampling_ratio, bool aligned) {
  // torchvision's, which puts a box of exactly a level's least size on that level.
  constexpr double kSlack = 1e-6;
  check_level_count("scales", scales.size());
  RCNN_CHECK_OPTION(canonical_scale > 0, "canonical_scale is ", canonical_scale,
                    ", expected a positive number");
  std::vector<double> least_areas;
  for (size_t i = 0; i < scales.size(); ++i) {
    RCNN_CHECK_OPTION(scales[i] > 0 && (i == 0 || scales[i] <= scales[i - 1]), "scales[", i,
                      "] is ", scales[i],
                      ", expected positive scales from the finest map to the coarsest");
    const double level = std::round(-std::log2(scales[0])) + i;
    const double side = canonical_scale * std::exp2(level - canonical_level - kSlack);
    least_areas.push_back(
        level > std::round(-std::log2(scales.back())) ? NAN : side * side);  // NaN: never
  }
  return {rois, scales, least_areas, align_options(sampling_ratio, aligned)};
}

Tensor multiscale_roi_align(std::vector<Tensor> features, Tensor rois, int64_t height,
                            int64_t width, std::vector<double> scales, double canonical_scale,
                            int64_t canonical_level, int64_t sampling_ratio, bool aligned,
                            bool channels_last) {
  return pool_rois(roi_align, "features", features,
                   pyramid(rois, scales, canonical_scale, canonical_level, sampling_ratio, aligned),
                   height, width, channels_last, false)
      .values;
}

std::vector<Tensor> multiscale_roi_align_backward(Tensor grad, Tensor rois,
                                                  std::vector<int64_t> map_sizes,
                                                  std::vector<double> scales,
                                                  double canonical_scale, int64_t canonical_level,
                                                  int64_t sampling_ratio, bool aligned,
                                                  bool channels_last) {
  return spread_rois(
      roi_align_backward, {grad, {}},
      pyramid(rois, scales, canonical_scale, canonical_level, sampling_ratio, aligned), map_sizes,
      channels_last);
}

RCNN_REGISTER(multiscale_roi_align);
RCNN_REGISTER(multiscale_roi_align_backward);

}  // namespace
}  // namespace rcnn::ops
