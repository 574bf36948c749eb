// The checks and allocation that every RoI op shares.
#pragma once

#include "kernels/roi.h"
#include "ops/checks.h"

namespace rcnn::ops {

using RoiKernel = void (*)(const RoiParams&, Device&);

// Where RoIs lie, and how they are sampled.
struct RoiGeometry {
  Tensor rois;
  std::vector<double> scales;       // per level
  std::vector<double> least_areas;  // per level; empty for a single map
  BinOptions options;
  int box_columns = 4;  // after the batch index
};

BinOptions align_options(int64_t sampling_ratio, bool aligned);

struct Pooled {
  Tensor values;
  std::optional<Tensor> argmax;
};

Pooled pool_rois(RoiKernel kernel, const char* maps_name, const std::vector<Tensor>& maps,
                 const RoiGeometry& geometry, int64_t bin_rows, int64_t bin_columns,
                 bool channels_last, bool with_argmax);

// `map_sizes` is the batch size, then each level's height and width.
std::vector<Tensor> spread_rois(RoiKernel kernel, const Pooled& grad, const RoiGeometry& geometry,
                                const std::vector<int64_t>& map_sizes, bool channels_last);

}  // namespace rcnn::ops
