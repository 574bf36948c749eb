// The forward pass of RoIAlign and RoIPool, with channels in the SIMD lanes.
//
// A map whose channels are apart in memory is transposed one slab of channels at a time, and all of
// its RoIs are pooled while the slab is in cache. Where that would not pay, and for channels-last
// maps, RoIs read the map in place.
#pragma once

#include <span>

#include "cpu/roi_plan.h"

namespace rcnn {

// Results for one RoI and some channels, as [bin, channel].
template <class T>
struct Tile {
  T* values;
  Lane<Indices<T>>* argmax;  // null if it is not wanted
  int64_t stride;            // from bin to bin
};

using OneGroup = std::integral_constant<int, 1>;

// `Method::pool<V, N>(y, x, map, tile, groups)` fills `groups` times N vectors in each bin.
template <class Method, class S>
class RoiForward {
 public:
  explicit RoiForward(const RoiParams& params) : p_(params), plan_(params) {
    plan_.sort_by_place();
  }

  void run() const {
    std::vector<int64_t> packed_planes, direct_rois;
    double cost = plan_.reads * ceil_div(p_.channels, L) * 4;
    for (size_t plane = 0; plane < plan_.planes.size(); ++plane) {
      const std::vector<int64_t>& rois = plan_.planes[plane].rois;
      if (pays_to_pack(plane)) {
        packed_planes.push_back(plane);
      } else {
        direct_rois.insert(direct_rois.end(), rois.begin(), rois.end());
        cost += plan_.planes[plane].reads * p_.channels;
      }
    }
    for (int64_t roi = 0; roi < p_.roi_count; ++roi) {
      if (plan_.entries[roi].state != RoiState::kValid) direct_rois.push_back(roi);
    }

    const int64_t slabs = ceil_div(p_.channels, kSlab), spans = ceil_div(p_.channels, kSpan);
    const int64_t parts = parts_of_a_slab(packed_planes, slabs);
    const int64_t packed_tasks = packed_planes.size() * slabs * parts;
    const int64_t direct_items = direct_rois.size() * spans, piece = ceil_div(direct_items + 1, 32);

    if (packed_tasks) {
      fault_in(p_.pooled, p_.pooled_offset(p_.roi_count, 0) * sizeof(S));
      fault_in(p_.argmax, p_.pooled_offset(p_.roi_count, 0) * sizeof(int32_t));
    }
    share_tasks(packed_tasks + ceil_div(direct_items, piece), cost, [&](TaskQueue& queue) {
      const int64_t at_once =
          smaller<int64_t>(p_.pooled_channels_last ? kSpan : 4 * L, p_.channels);
      const int64_t tile_size = p_.bins() * larger<int64_t>(packed_tasks ? kSlab : 0, at_once);
      Buffer<T> values(tile_size);
      Buffer<Index> argmax(p_.argmax ? tile_size : 0);
      const Tile<T> tile = {values.data(), p_.argmax ? argmax.data() : nullptr, 0};
      GrowingBuffer<T> slab;
      for (int64_t task; queue.take(task);) {
        if (task < packed_tasks) {
          const int64_t plane = packed_planes[task / parts / slabs], part = task % parts;
          const int64_t channel = task / parts % slabs * kSlab;
          const std::span all(plan_.planes[plane].rois);
          const size_t first = all.size() * part / parts, last = all.size() * (part + 1) / parts;
          const auto rois = all.subspan(first, last - first);
          p_.channels - channel > L ? pool_packed<kSlabVectors>(plane, channel, rois, slab, tile)
                                    : pool_packed<1>(plane, channel, rois, slab, tile);
          continue;
        }
        const int64_t begin = (task - packed_tasks) * piece;
        for (int64_t item = begin; item < smaller(direct_items, begin + piece); ++item) {
          pool_direct(direct_rois[item / spans], item % spans * kSpan, tile);
        }
      }
      finish_streaming();
    });
  }

 private:
  using T = Compute<S>;
  using V = Vec<T>;
  using Index = Lane<Indices<T>>;
  static constexpr int L = kLanes<V>, kSlabVectors = Method::kSlabVectors;
  static constexpr int kSlab = kSlabVectors * L, kSpan = 256, kStagedBytes = 16 << 10;
  static constexpr int64_t kAffordableSlabBytes = 16 << 20;

  bool pays_to_pack(int64_t plane) const {
    if (plan_.planes[plane].rois.empty() || p_.channels < 4) return false;
    const PlaneView<const S> map = view_plane<const S>(p_, plane, 0);
    if (map.channel_stride == 1 && p_.channels >= L) return false;
    // A slab of a few channels is mostly padding, which only a small map can afford.
    const int64_t slab_bytes = map.pixels() * (p_.channels > L ? kSlab : L) * sizeof(T);
    const int64_t map_bytes = map.pixels() * p_.channels * sizeof(S);
    if (slab_bytes >= larger(2 * map_bytes, kAffordableSlabBytes)) return false;
    return plan_.planes[plane].reads * smaller<int64_t>(p_.channels, L) > 8.0 * map.pixels();
  }

  // With fewer slabs than threads, each is packed several times, for a part of its RoIs.
  int64_t parts_of_a_slab(const std::vector<int64_t>& planes, int64_t slabs) const {
    if (planes.empty()) return 1;
    double reads = 0, pixels = 0;
    for (const int64_t plane : planes) {
      reads += plan_.planes[plane].reads;
      pixels += view_plane<const S>(p_, plane, 0).pixels();
    }
    const double wanted = 1.0 * thread_count() / (planes.size() * slabs);
    const double packed_bytes = pixels * ceil_div(p_.channels, L) * sizeof(V);
    const double affordable = smaller(reads / (2 * pixels), kAffordableSlabBytes / packed_bytes);
    return int64_t(larger(smaller(wanted, affordable), 1.0));
  }

  template <int N>
  void pool_packed(int64_t plane, int64_t channel, std::span<const int64_t> rois,
                   GrowingBuffer<T>& memory, Tile<T> tile) const {
    constexpr int kWidth = N * L;
    const PlaneView<const S> map = view_plane<const S>(p_, plane, channel);
    const int count = int(smaller<int64_t>(kWidth, p_.channels - channel));
    T* slab = memory.at_least(map.pixels() * kWidth);
    if (count < kWidth) std::fill_n(slab, map.pixels() * kWidth, T(0));
    const bool one_run = map.row_stride == map.width * map.column_stride;
    const int64_t run = one_run ? map.pixels() : map.width;
    for (int64_t i = 0; i * run < map.pixels(); ++i) {
      copy_matrix<V, T, S>({slab + i * run * kWidth, kWidth, 1},
                           {map.data + i * map.row_stride, map.column_stride, map.channel_stride},
                           run, count);
    }
    const int64_t row_stride = int64_t{map.width} * kWidth;
    const PlaneView<const T> packed = {slab, row_stride, kWidth, 1, map.height, map.width};
    for (const int64_t roi : rois) {
      if (!outgrows_cache_) {
        prefetch_bins(p_, static_cast<const S*>(p_.pooled), roi, channel, count);
      }
      pool<V, N>(roi, packed, channel, count, tile, OneGroup{});
    }
  }

  void pool_direct(int64_t roi, int64_t channel, Tile<T> tile) const {
    const auto& entry = plan_.entries[roi];
    const int64_t end = smaller(p_.channels, channel + kSpan);
    if (entry.state != RoiState::kValid) return fill(roi, channel, end, filler<T>(entry.state));
    const auto pool_while_they_fit = [&](auto lanes, auto vectors) {
      using Lanes = decltype(lanes);
      constexpr int N = decltype(vectors)::value, kStep = N * kLanes<Lanes>;
      const auto pool_next = [&](auto groups) {
        pool<Lanes, N>(roi, view_plane<const S>(p_, entry.plane, channel), channel, groups * kStep,
                       tile, groups);
        channel += groups * kStep;
      };
      // Adjacent channels are best read and written in one go.
      if constexpr (kStep == 4 * L && kLanes<Lanes> > 1) {
        if (p_.pooled_channels_last && channel + kStep <= end)
          pool_next(int(end - channel) / kStep);
      }
      while (channel + kStep <= end) pool_next(OneGroup{});
    };
    if (p_.maps[entry.plane / p_.images].channel_stride == 1) {
      pool_while_they_fit(V{}, std::integral_constant<int, 4>{});
      pool_while_they_fit(V{}, std::integral_constant<int, 1>{});
    }
    pool_while_they_fit(T{}, std::integral_constant<int, 4>{});
    pool_while_they_fit(T{}, std::integral_constant<int, 1>{});
  }

  // Pools `groups` times N times Lanes' worth of channels, and writes out the first `count`.
  template <class Lanes, int N, class Stored, class Groups>
  void pool(int64_t roi, const PlaneView<const Stored>& map, int64_t channel, int count,
            Tile<T> tile, Groups groups) const {
    const Matrix<S> values = view_bins(p_, static_cast<S*>(p_.pooled), roi, channel);
    const int width = groups * N * kLanes<Lanes>;
    const bool in_place =
        std::is_same_v<S, T> && p_.pooled_channels_last && count == width && !tile.argmax;
    tile.stride = width;
    if (in_place) tile = {reinterpret_cast<T*>(values.data), nullptr, values.row_stride};
    Method::template pool<Lanes, N>(plan_.entries[roi].y, plan_.entries[roi].x, map, tile, groups);
    if (in_place) return;
    write<V>(values, tile.values, width, count);
    if (!tile.argmax) return;
    write<Indices<V>>(view_bins(p_, p_.argmax, roi, channel), tile.argmax, width, count);
  }

  template <class Via, class Stored>
  void write(Matrix<Stored> out, const Lane<Via>* tile, int width, int count) const {
    alignas(64) Stored staged[kStagedBytes / sizeof(Stored)];
    const int64_t bytes = int64_t{p_.bins()} * count * sizeof(Stored);
    const bool whole_lines = (reinterpret_cast<uintptr_t>(out.data) | bytes) % 64 == 0;
    const bool stream = outgrows_cache_ && whole_lines && bytes <= kStagedBytes;
    copy_matrix<Via, Stored, Lane<Via>>(
        {stream ? staged : out.data, out.row_stride, out.column_stride}, {tile, width, 1},
        p_.bins(), count);
    if (stream) stream_lines(out.data, staged, bytes);
  }

  void fill(int64_t roi, int64_t begin, int64_t end, T value) const {
    const int64_t runs = p_.pooled_channels_last ? p_.bins() : 1;
    const int64_t length = (end - begin) * p_.channel_stride();
    for (int64_t run = 0; run < runs; ++run) {
      const int64_t at = p_.pooled_offset(roi, begin) + run * p_.channels;
      std::fill_n(static_cast<S*>(p_.pooled) + at, length, convert<S>(value));
      if (p_.argmax) std::fill_n(p_.argmax + at, length, -1);
    }
  }

  const RoiParams& p_;
  RoiPlan<Method, T> plan_;
  // Such an output is streamed: reading each line in, only to overwrite it, costs a quarter more.
  const bool outgrows_cache_ =
      !p_.pooled_channels_last && p_.pooled_offset(p_.roi_count, 0) * sizeof(S) > 8 << 20;
};

template <template <class> class Method>
void roi_forward(const RoiParams& p) {
  with_storage_type(p.dtype, [&](auto type) {
    using S = decltype(type);
    RoiForward<Method<Compute<S>>, S>(p).run();
  });
}

}  // namespace rcnn
