#include "kernels/roi_pool.h"

#include "ops/registry.h"
#include "ops/roi.h"

namespace rcnn::ops {
namespace {

std::tuple<Tensor, Tensor> roi_pool(Tensor input, Tensor rois, double spatial_scale, int64_t height,
                                    int64_t width, bool channels_last, bool with_argmax) {
  const Pooled pooled = pool_rois(rcnn::roi_pool, "input", {input}, {rois, {spatial_scale}, {}, {}},
                                  height, width, channels_last, with_argmax);
  return {pooled.values,
          with_argmax ? *pooled.argmax : Workspace(input).empty({0}, ScalarType::Int)};
}

Tensor roi_pool_backward(Tensor grad, Tensor rois, Tensor argmax, std::vector<int64_t> map_sizes,
                         double spatial_scale, bool channels_last) {
  return spread_rois(rcnn::roi_pool_backward, {grad, argmax}, {rois, {spatial_scale}, {}, {}},
                     map_sizes, channels_last)[0];
}

RCNN_REGISTER(roi_pool);
RCNN_REGISTER(roi_pool_backward);

}  // namespace
}  // namespace rcnn::ops
