// The RoIs of a call, cut into bins once and grouped by the map they lie on.
#pragma once

#include <algorithm>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "cpu/copy_matrix.h"
#include "cpu/memory.h"
#include "cpu/threads.h"
#include "kernels/roi.h"

namespace rcnn {

// `Method` is RoIAlign, upright or rotated, or RoIPool. It supplies
//   Axis                       its class of geometry/
//   Bins(axis, count, arena)   the table for one axis; `reads()` is how many pixels it visits
//   kPlanningCost              of one bin of such a table
//   kSlabVectors               how many vectors of channels it pools at once
//   pool(...), spread(...)     the work on one RoI: see roi_forward.h and roi_backward.h
template <class Method, class T>
struct RoiPlan {
  struct Entry {
    RoiState state;
    int64_t plane;  // level * images + image
    int64_t place;  // near for RoIs that are near on the map
    typename Method::Bins y, x;
  };

  // One image of one level.
  struct Plane {
    std::vector<int64_t> rois;  // ascending, which fixes the order of the backward sums
    double reads = 0;           // per channel
  };

  static constexpr int kPiece = 32;

  std::vector<Arena> arenas;
  std::vector<Entry> entries;
  std::vector<Plane> planes;
  double reads = 0;

  explicit RoiPlan(const RoiParams& p)
      : arenas(ceil_div(p.roi_count, kPiece)),
        entries(p.roi_count),
        planes(p.level_count * p.images) {
    const double cost = Method::kPlanningCost * p.roi_count * (p.bin_rows + p.bin_columns);
    parallel_pieces(p.roi_count, kPiece, cost, [&](int64_t begin, int64_t end) {
      Arena& arena = arenas[begin / kPiece];
      for (int64_t i = begin; i < end; ++i) {
        const auto roi = read_roi<Method::template Axis, T>(p, i);
        entries[i].state = roi.state;
        if (roi.state != RoiState::kValid) continue;
        const Pixel middle = middle_of(p, roi);
        const int64_t place = int64_t{middle.row / 16} << 32 | middle.column;
        entries[i] = {roi.state,
                      roi.level * p.images + roi.image,
                      place,
                      {roi.y, p.bin_rows, arena},
                      {roi.x, p.bin_columns, arena}};
      }
    });
    for (int64_t i = 0; i < p.roi_count; ++i) {
      const Entry& entry = entries[i];
      if (entry.state == RoiState::kBadIndex) refuse_index(p, i);
      if (entry.state != RoiState::kValid) continue;
      const double own_reads = double(entry.y.reads()) * entry.x.reads() + p.bins();
      planes[entry.plane].rois.push_back(i);
      planes[entry.plane].reads += own_reads;
      reads += own_reads;
    }
  }

  // Neighbours then find their pixels in cache.
  void sort_by_place() {
    for (Plane& plane : planes) {
      std::sort(plane.rois.begin(), plane.rois.end(), [&](int64_t a, int64_t b) {
        return std::pair(entries[a].place, a) < std::pair(entries[b].place, b);
      });
    }
  }

 private:
  [[noreturn]] static void refuse_index(const RoiParams& p, int64_t roi) {
    std::ostringstream message;
    message << "rois[" << roi << "] has batch index " << *roi_row<Method::template Axis, T>(p, roi)
            << ", expected -1 (padding) or an index below the batch size " << p.images;
    throw std::runtime_error(message.str());
  }
};

constexpr int kLongestUnrolled = 4;

// Calls `body` with `length` as a constant from 2 to kLongestUnrolled, or else with 0.
template <class Body>
RCNN_INLINE void with_short_length(int length, Body body) {
  if (length == 2) return body(std::integral_constant<int, 2>{});
  if (length == 3) return body(std::integral_constant<int, 3>{});
  if (length == 4) return body(std::integral_constant<int, 4>{});
  body(std::integral_constant<int, 0>{});
}

// Some channels of one image of a map.
template <class S>
struct PlaneView {
  S* data;
  int64_t row_stride, column_stride, channel_stride;
  int height, width;

  int64_t pixels() const { return int64_t{height} * width; }
};

template <class S>
PlaneView<S> view_plane(const RoiParams& p, int64_t plane, int64_t channel) {
  const FeatureMap& map = p.maps[plane / p.images];
  S* data = static_cast<S*>(map.data) + map.offset(plane % p.images, channel, 0, 0);
  return {data, map.row_stride, map.column_stride, map.channel_stride, map.height, map.width};
}

// Of `pooled`, or of `argmax` if S is its type.
template <class S>
RCNN_INLINE bool has_channels_last(const RoiParams& p) {
  return std::is_integral_v<S> ? p.argmax_channels_last : p.pooled_channels_last;
}

// The [bin, channel] matrix of one RoI in `pooled` or `argmax`, from `channel` on.
template <class S>
Matrix<S> view_bins(const RoiParams& p, S* data, int64_t roi, int64_t channel) {
  data += p.pooled_offset(roi, 0);
  if (has_channels_last<S>(p)) return {data + channel, p.channels, 1};
  return {data + channel * p.bins(), 1, p.bins()};
}

// A task visits a short piece of each RoI's bins, too short for the hardware to see coming.
template <class S>
RCNN_INLINE void prefetch_bins(const RoiParams& p, const S* data, int64_t roi, int64_t channel,
                               int count) {
  if (!data) return;
  const Matrix<const S> bins = view_bins(p, data, roi, channel);
  const int runs = has_channels_last<S>(p) ? p.bins() : 1;
  const int64_t length = count * bins.column_stride;
  data = bins.data;
  for (int run = 0; run < runs; ++run, data += p.channels) {
    for (int64_t i = 0; i < length; i += 64 / sizeof(S)) __builtin_prefetch(data + i, 0, 2);
  }
}

}  // namespace rcnn
