// The images are cleared at the speed of memory, and then the boxes alone are painted.
#include "cuda/block.cuh"
#include "kernels/paste_masks.h"

namespace rcnn {
namespace {

// A warp paints a patch that is a warp wide. Taller ones share more work, but fewer run at once.
constexpr int kThreads = 256, kWarps = kThreads / kWarp, kPatchRows = 16;
// No more blocks than fill a large GPU several times, since most boxes would leave them idle.
constexpr int64_t kEnoughBlocks = 8192;

template <class S>
RCNN_KERNEL(kThreads, 4) paint_boxes(const PasteParams p, unsigned blocks_per_mask) {
  using T = Compute<S>;
  const int64_t mask = blockIdx.x / blocks_per_mask;
  const PasteAxis<T> rows = p.rows<T>(mask), columns = p.columns<T>(mask);
  const bool paints_background = p.has_threshold && p.passes(T(0));
  const int left = paints_background ? 0 : columns.begin();
  const int right = paints_background ? p.width : columns.end();
  const int top = paints_background ? 0 : rows.begin();
  const int bottom = paints_background ? p.height : rows.end();
  const int across = (right - left + kWarp - 1) / kWarp;
  const int patches = across * ((bottom - top + kPatchRows - 1) / kPatchRows);

  for (int patch = blockIdx.x % blocks_per_mask * kWarps + threadIdx.x / kWarp; patch < patches;
       patch += blocks_per_mask * kWarps) {
    const int x = left + patch % across * kWarp + own_lane();
    const int first_row = top + patch / across * kPatchRows;
    if (x >= right) continue;
    const MaskSample<T> column = columns.sample(x);
    const bool in_columns = x >= columns.begin() && x < columns.end();
    int upper_row = INT32_MIN;
    T upper = 0, lower = 0;
    int64_t at = (mask * p.height + first_row) * p.width + x;
    for (int y = first_row; y < smaller(first_row + kPatchRows, bottom); ++y, at += p.width) {
      const MaskSample<T> row = rows.sample(y);
      if (row.low != upper_row) {
        upper = row.low == upper_row + 1 ? lower : p.along_row<S>(mask, row.low, column);
        lower = p.along_row<S>(mask, row.low + 1, column);
        upper_row = row.low;
      }
      const T value = blend(upper, lower, row.fraction);
      if (p.has_threshold) {
        const bool in_box = in_columns && y >= rows.begin() && y < rows.end();
        static_cast<bool*>(p.images)[at] = !in_box || p.passes(value);
      } else {
        static_cast<S*>(p.images)[at] = convert<S>(value);
      }
    }
  }
}

}  // namespace

void paste_masks(const PasteParams& p, Device& device) {
  const int64_t patches = ceil_div(p.width, kWarp) * ceil_div(p.height, kPatchRows);
  const int64_t blocks = smaller(ceil_div(patches, kWarps), ceil_div(kEnoughBlocks, p.count));
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    device.zero(p.images, p.count * p.height * p.width * (p.has_threshold ? 1 : sizeof(S)));
    launch(device, paint_boxes<S>, grid_size(p.count * blocks), kThreads, p, unsigned(blocks));
  });
}

}  // namespace rcnn
