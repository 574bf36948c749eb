// What the backward passes of the RoI ops share: which RoIs a block looks at, and where it writes.
#pragma once

#include "cuda/for_each.cuh"
#include "cuda/roi.cuh"

namespace rcnn {

struct RoiIndices {
  unsigned begin, end;
};

// Bounds the indices of an image's RoIs, which mostly come grouped by image. Zero means none.
struct RoiRange {
  unsigned from_the_end, end;

  __device__ void include(const RoiParams& p, int64_t index) {
    atomicMax(&from_the_end, unsigned(p.roi_count - index));
    atomicMax(&end, unsigned(index + 1));
  }

  // The share that blockIdx.y picks.
  __device__ RoiIndices own_part(const RoiParams& p) const {
    const unsigned start = smaller(unsigned(p.roi_count) - from_the_end, end);
    const unsigned share = (end - start + gridDim.y - 1) / gridDim.y,
                   begin = start + blockIdx.y * share;
    return {begin, smaller(begin + share, end)};
  }
};

template <template <class> class Axis, class T>
struct FindRanges {
  RoiParams p;
  RoiRange* ranges;

  __device__ void operator()(int64_t index) const {
    const auto roi = read_roi<Axis, T>(p, index);
    if (roi.state == RoiState::kValid) ranges[roi.image].include(p, index);
    check_batch_index(roi.state);
  }
};

// The range of each image. Without them, every block looks at all RoIs.
struct RoiRanges {
  const RoiRange* by_image = nullptr;

  template <template <class> class Axis, class T>
  static RoiRanges find(const RoiParams& p, Device& device) {
    RoiRange* ranges = device.zeroed_scratch<RoiRange>(p.images);
    for_each_item(device, p.roi_count, FindRanges<Axis, T>{p, ranges});
    return {ranges};
  }

  __device__ RoiIndices own_part(const RoiParams& p, unsigned image) const {
    const unsigned all = unsigned(p.roi_count);
    return (by_image ? by_image[image] : RoiRange{all, all}).own_part(p);
  }
};

// Where the tile of a job starts. A job is a tile and a slab of channels, and `grid` numbers the
// tiles through all levels and images.
template <int Rows, int Columns>
struct TileCorner {
  int level, image, row, column;

  template <class Grid>
  __device__ __forceinline__ TileCorner(const Grid& grid, unsigned job) : level(0) {
    unsigned tile = job / grid.slabs;
    while (tile >= grid.first_tiles[level + 1]) ++level;
    tile -= grid.first_tiles[level];
    image = tile / grid.across[level] / grid.down[level];
    row = tile / grid.across[level] % grid.down[level] * Rows;
    column = tile % grid.across[level] * Columns;
  }
};

template <class S>
void zero_maps(const RoiParams& p, Device& device) {
  for (int level = 0; level < p.level_count; ++level) {
    const FeatureMap& map = p.maps[level];
    device.zero(map.data, p.images * p.channels * map.height * map.width * sizeof(S));
  }
}

// Where a backward pass writes. Its blocks own pixels, so a small map with many RoIs would leave
// the GPU idle. blockIdx.y then picks a part of the RoIs, and the parts' maps are added in order.
template <class S>
struct MapParts {
  using T = Compute<S>;

  int count;
  int64_t size;
  S* total;
  T* partial;  // [count, size], or null for one part

  // Shapes alone decide the cut, which keeps the result reproducible.
  MapParts(const RoiParams& p, int64_t wanted, Device& device)
      : count(int(clamp_index<int64_t>(
            wanted, 1, p.level_count > 1 ? 1 : ceil_div(p.roi_count, 16 * p.images)))),
        size(p.images * p.channels * p.maps[0].height * p.maps[0].width),
        total(static_cast<S*>(p.maps[0].data)),
        partial(count > 1 ? device.scratch<T>(count * size) : nullptr) {}

  __device__ __forceinline__ void write(const FeatureMap& map, int64_t at, T value) const {
    if (partial) {
      partial[blockIdx.y * size + at] = value;
    } else {
      static_cast<S*>(map.data)[at] = convert<S>(value);
    }
  }

  // For many values: calls `write` with the array, of S or T, that stands for `map` in this block.
  template <class Write>
  __device__ __forceinline__ void with_array(const FeatureMap& map, Write write) const {
    if constexpr (std::is_same_v<S, T>) {
      write(partial ? partial + blockIdx.y * size : static_cast<S*>(map.data));
    } else if (partial) {
      write(partial + blockIdx.y * size);
    } else {
      write(static_cast<S*>(map.data));
    }
  }

  __device__ void operator()(int64_t at) const {
    T sum = 0;
#pragma unroll 8
    for (int part = 0; part < count; ++part) sum += partial[part * size + at];
    total[at] = convert<S>(sum);
  }

  void finish(Device& device) const {
    if (partial) for_each_item(device, size, *this);
  }
};

}  // namespace rcnn
