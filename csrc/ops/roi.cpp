#include "ops/roi.h"

namespace rcnn::ops {
namespace {

// Sides and batch indices up to here are exact in float32.
constexpr int64_t kLongestSide = 1 << 24;
constexpr int64_t kMostBins = 4096, kMostSamples = 1024;

void check_map_size(const char* name, Sizes sizes, bool with_argmax) {
  const int64_t images = sizes[0], height = sizes[2], width = sizes[3];
  RCNN_CHECK(smaller(height, width) > 0 && larger(height, width) <= kLongestSide && images >= 0 &&
                 images <= kLongestSide,
             name, " has shape ", sizes, ", expected a height and width of at least 1, and those",
             " and the batch size to be at most ", kLongestSide);
  RCNN_CHECK(!with_argmax || height * width <= INT32_MAX, name, " has shape ", sizes,
             ", expected under 2^31 pixels per map, which RoIPool's gradient needs");
}

// All that both passes have in common. `rois` must outlive the result.
RoiParams describe_call(const RoiGeometry& geometry, const Tensor& rois,
                        const std::vector<Tensor>& maps, const Pooled& pooled, bool channels_last) {
  RoiParams p{};
  p.dtype = kernel_dtype(pooled.values.scalar_type());
  p.level_count = int(maps.size());
  for (int level = 0; level < p.level_count; ++level) {
    p.maps[level] = feature_map(maps[level]);
    p.scales[level] = geometry.scales[level];
    p.least_areas[level] = level ? geometry.least_areas[level] : 0;
  }
  p.images = maps[0].size(0);
  p.channels = maps[0].size(1);
  p.rois = input_data(rois);
  p.roi_count = rois.size(0);
  p.options = geometry.options;
  p.pooled = const_cast<void*>(input_data(pooled.values));
  p.argmax = const_cast<int32_t*>(input_data<int32_t>(pooled.argmax));
  p.bin_rows = int(pooled.values.size(2));
  p.bin_columns = int(pooled.values.size(3));
  p.pooled_channels_last = p.argmax_channels_last = channels_last;
  return p;
}

void check_geometry(const Arguments& arguments, const RoiGeometry& geometry, size_t levels,
                    int64_t bin_rows, int64_t bin_columns) {
  arguments.check("rois", geometry.rois, Numbers::kReal, {kAny, 1 + geometry.box_columns});
  RCNN_CHECK(geometry.rois.size(0) <= INT32_MAX, "rois has shape ", geometry.rois.sizes(),
             ", expected under 2^31 rows");
  RCNN_CHECK_OPTION(geometry.scales.size() == levels, "scales has ", geometry.scales.size(),
                    " entries, expected one for each of the ", levels, " feature maps");
  for (const double scale : geometry.scales) check_at_least("spatial_scale", scale, 0);
  RCNN_CHECK_OPTION(
      smaller(bin_rows, bin_columns) > 0 && larger(bin_rows, bin_columns) <= kMostBins,
      "output_size is (", bin_rows, ", ", bin_columns, "), expected sides from 1 to ", kMostBins);
}

}  // namespace

BinOptions align_options(int64_t sampling_ratio, bool aligned) {
  RCNN_CHECK_OPTION(sampling_ratio <= kMostSamples, "sampling_ratio is ", sampling_ratio,
                    ", expected at most ", kMostSamples);
  return {int(larger<int64_t>(sampling_ratio, 0)), aligned};
}

Pooled pool_rois(RoiKernel kernel, const char* maps_name, const std::vector<Tensor>& maps,
                 const RoiGeometry& geometry, int64_t bin_rows, int64_t bin_columns,
                 bool channels_last, bool with_argmax) {
  check_level_count(maps_name, maps.size());
  const Arguments arguments(maps_name, maps[0]);
  arguments.check(maps_name, maps[0], Numbers::kFloating, {kAny, kAny, kAny, kAny});
  const ScalarType type = maps[0].scalar_type();
  for (const Tensor& map : maps) {
    arguments.check(maps_name, map, Numbers::kFloating,
                    {maps[0].size(0), maps[0].size(1), kAny, kAny});
    check_same_dtype(maps_name, map, maps[0]);
    check_map_size(maps_name, map.sizes(), with_argmax);
  }
  check_geometry(arguments, geometry, maps.size(), bin_rows, bin_columns);

  Workspace workspace(maps[0]);
  const int64_t shape[] = {geometry.rois.size(0), maps[0].size(1), bin_rows, bin_columns};
  Pooled pooled = {workspace.empty(shape, type, channels_last), std::nullopt};
  if (with_argmax) pooled.argmax = workspace.empty(shape, ScalarType::Int, channels_last);
  if (pooled.values.numel() == 0) return pooled;
  const Tensor rois = workspace.dense(geometry.rois, computing_type(type));
  kernel(describe_call(geometry, rois, maps, pooled, channels_last), workspace);
  return pooled;
}

std::vector<Tensor> spread_rois(RoiKernel kernel, const Pooled& grad, const RoiGeometry& geometry,
                                const std::vector<int64_t>& map_sizes, bool channels_last) {
  const Arguments arguments("grad", grad.values);
  arguments.check("grad", grad.values, Numbers::kFloating, {kAny, kAny, kAny, kAny});
  const Sizes shape = grad.values.sizes();
  RCNN_CHECK(map_sizes.size() % 2 == 1, "map_sizes is ", Sizes(map_sizes),
             ", expected the batch size, then each level's height and width");
  const size_t levels = map_sizes.size() / 2;
  check_level_count("map_sizes", levels);
  check_geometry(arguments, geometry, levels, shape[2], shape[3]);
  arguments.check("rois", geometry.rois, Numbers::kReal, {shape[0], 1 + geometry.box_columns});
  if (grad.argmax) arguments.check("argmax", *grad.argmax, Numbers::kIntegral, shape);

  Workspace workspace(grad.values);
  const ScalarType type = grad.values.scalar_type();
  const bool nothing_to_add = grad.values.numel() == 0 || map_sizes[0] == 0;
  std::vector<Tensor> maps;
  for (size_t level = 0; level < levels; ++level) {
    const int64_t sizes[] = {map_sizes[0], shape[1], map_sizes[2 * level + 1],
                             map_sizes[2 * level + 2]};
    check_map_size("the input", sizes, grad.argmax.has_value());
    maps.push_back(nothing_to_add ? workspace.zeros(sizes, type, channels_last)
                                  : workspace.empty(sizes, type, channels_last));
  }
  if (nothing_to_add) return maps;

  const bool by_channel = has_layout(grad.values, true);
  const bool argmax_by_channel = grad.argmax && has_layout(*grad.argmax, true);
  Pooled dense = {workspace.dense(grad.values, type, by_channel), std::nullopt};
  if (grad.argmax) dense.argmax = workspace.dense(*grad.argmax, ScalarType::Int, argmax_by_channel);
  const Tensor rois = workspace.dense(geometry.rois, computing_type(type));
  RoiParams p = describe_call(geometry, rois, maps, dense, by_channel);
  p.argmax_channels_last = argmax_by_channel;
  kernel(p, workspace);
  return maps;
}

}  // namespace rcnn::ops
