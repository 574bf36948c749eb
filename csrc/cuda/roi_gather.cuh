// The backward pass of RoIAlign with any weights for a bin, as a gather. A block owns a tile of
// pixels and a slab of channels. It lists the RoIs near the tile, then their bins that reach it,
// and each warp adds those bins in order to its own pixels. So there are no float atomics, and the
// result is reproducible.
//
// `Method` supplies
//   Axis                            its class of geometry/
//   Filter(p, tile)                 a quick test that a box may reach the tile
//   bins_reaching(p, roi, pixels)   the bins of a RoI that may reach it
//   weigh(y, x, i, j, tile, own)    sets `own(cell)` to the weights of the tile's pixels in a bin
#pragma once

#include "cuda/roi_tile.cuh"
#include "cuda/transpose.cuh"

namespace rcnn::gather {

constexpr int kRoisOfAThread = kWarp / kCells, kRoisOfARound = kRoisOfAThread * kTileThreads;
constexpr int kBinsInFlight = 4;  // more hide the wait for memory, and take registers

// The gradient of the pooled values.
template <class S>
struct Upstream {
  const S* data;
  int64_t roi_stride, bin_stride, channel_stride;
  bool in_packs;
};

// The bins of one RoI that may reach a tile.
template <class Axis>
struct RoiVisit {
  Axis y, x;
  unsigned index;
  int first_row, first_column, columns;
};

template <class Method, class T>
struct GatherMemory {
  using Visit = RoiVisit<typename Method::template Axis<T>>;
  // RoIs that are planned at once, and bins that are weighed at once. More would need fewer
  // barriers, but two blocks must fit a multiprocessor with 64 KB.
  static constexpr int kVisits = sizeof(Visit) <= 64 ? 2 * kWarp : kWarp, kBatch = 512 / sizeof(T);

  unsigned near_bits[kWarp];
  uint16_t near[kRoisOfARound];  // counted from the round's first RoI
  Visit visits[kVisits];
  unsigned visit_ends[kVisits];  // running sums of their bins, one for each warp's visits
  int64_t offsets[kBatch];       // in bytes, of the bins' gradients
  union {
    struct {
      CellWeights<T> weights[kBatch];
      alignas(16) int64_t offsets[kBatch];
    } cells[kCells];
    typename CellSums<T>::Exchange exchange;
  };
};

template <class Method, class S>
class TileGather {
 public:
  using T = Compute<S>;
  using Memory = GatherMemory<Method, T>;

  __device__ __forceinline__ TileGather(const RoiParams& p, const Upstream<S>& upstream,
                                        const Tile& tile, Memory& memory)
      : p_(p), upstream_(upstream), tile_(tile), memory_(memory) {}

  __device__ __forceinline__ void run(RoiIndices rois, const MapParts<S>& parts) {
    for (unsigned first = rois.begin; first < rois.end; first += kRoisOfARound) {
      const int near = list_near_rois(first, rois.end);
      for (int visited = 0; visited < near; visited += kVisits) {
        __syncthreads();
        if (threadIdx.x < kVisits) plan_visit(first, visited + threadIdx.x, near);
        __syncthreads();
        unsigned bins = 0;
        for (int last = kWarp - 1; last < kVisits; last += kWarp) bins += memory_.visit_ends[last];
        for (unsigned added = 0; added < bins; added += kBatch) {
          const int count = smaller<unsigned>(bins - added, kBatch);
          if (added) __syncthreads();
          if (int(threadIdx.x) < count) weigh_bin(added + threadIdx.x);
          __syncthreads();
          add_bins(keep_own_bins(count));
        }
      }
    }
    parts.with_array(p_.maps[tile_.level],
                     [&](auto* array) { sums_.write(p_, tile_, array, memory_.exchange); });
  }

 private:
  static constexpr int kVisits = Memory::kVisits, kBatch = Memory::kBatch,
                       kChannels = kPackChannels<T>;

  __device__ __forceinline__ int list_near_rois(unsigned first, unsigned end) {
    const typename Method::template Filter<T> may_reach(p_, tile_);
    const int warp = threadIdx.x / kWarp;
    unsigned bits[kRoisOfAThread];
    bool is_near[kRoisOfAThread];
#pragma unroll
    for (int i = 0; i < kRoisOfAThread; ++i) {
      const unsigned index = first + i * kTileThreads + threadIdx.x;
      is_near[i] = index < end && may_reach(roi_row<Method::template Axis, T>(p_, index));
    }
    __syncthreads();  // the last round may still be reading
#pragma unroll
    for (int i = 0; i < kRoisOfAThread; ++i) {
      bits[i] = __ballot_sync(kAllLanes, is_near[i]);
      if (own_lane() == 0) memory_.near_bits[i * kCells + warp] = bits[i];
    }
    __syncthreads();
    const int own = __popc(memory_.near_bits[own_lane()]), through = running_sum_warp(own);
#pragma unroll
    for (int i = 0; i < kRoisOfAThread; ++i) {
      const int before = __shfl_sync(kAllLanes, through - own, i * kCells + warp);
      if (is_near[i]) memory_.near[before + bits_before(bits[i])] = i * kTileThreads + threadIdx.x;
    }
    return __shfl_sync(kAllLanes, through, kWarp - 1);
  }

  __device__ __forceinline__ void plan_visit(unsigned first, int number, int near) {
    unsigned bins = 0;
    if (number < near) {
      const unsigned index = first + memory_.near[number];
      const auto roi = read_roi<Method::template Axis, T>(p_, index);
      if (roi.state == RoiState::kValid && roi.level == tile_.level && roi.image == tile_.image) {
        const auto [rows, columns] = Method::bins_reaching(p_, roi, tile_.window());
        bins = rows.length() * columns.length();
        memory_.visits[threadIdx.x] = {roi.y,      roi.x,         index,
                                       rows.begin, columns.begin, columns.length()};
      }
    }
    memory_.visit_ends[threadIdx.x] = running_sum_warp(bins);
  }

  // `number` counts through the bins of all visits.
  __device__ __forceinline__ void weigh_bin(unsigned number) {
    const unsigned* ends = memory_.visit_ends;
    int own = kVisits > kWarp && number >= ends[kWarp - 1] ? kWarp : 0;
    if (own) number -= ends[kWarp - 1];
    unsigned before = 0;
#pragma unroll
    for (int step = kWarp / 2; step > 0; step /= 2) {
      const unsigned end = ends[own + step - 1];
      if (end <= number) before = end, own += step;
    }
    const auto visit = memory_.visits[own];
    const int row = visit.first_row + (number - before) / visit.columns,
              column = visit.first_column + (number - before) % visit.columns;
    memory_.offsets[threadIdx.x] =
        sizeof(S) * (visit.index * upstream_.roi_stride +
                     (row * p_.bin_columns + column) * upstream_.bin_stride);
    Method::weigh(visit.y, visit.x, row, column, tile_, [&](int cell) -> CellWeights<T>& {
      return memory_.cells[cell].weights[threadIdx.x];
    });
  }

  // Moves the bins that reach this warp's cell to the front, and pads them to whole flights.
  __device__ __forceinline__ int keep_own_bins(int count) {
    auto& cell = memory_.cells[threadIdx.x / kWarp];
    int kept = 0;
#pragma unroll 1
    for (int first = 0; first < count; first += kWarp) {
      const int number = smaller(first + own_lane(), count - 1);
      const CellWeights<T> weights = cell.weights[number];
      const T* w = weights.values;  // none is negative
      const bool reaches = (first + own_lane() < count) & (w[0] + w[1] + w[2] + w[3] > 0);
      const unsigned bits = __ballot_sync(kAllLanes, reaches);
      __syncwarp();
      if (reaches) {
        cell.weights[kept + bits_before(bits)] = weights;
        cell.offsets[kept + bits_before(bits)] = memory_.offsets[number];
      }
      kept += __popc(bits);
    }
    if (own_lane() < (-kept & (kBinsInFlight - 1))) {
      cell.weights[kept + own_lane()] = {};
      cell.offsets[kept + own_lane()] = memory_.offsets[0];
    }
    __syncwarp();
    return kept;
  }

  __device__ __forceinline__ void add_bins(int count) {
    const int64_t first = int64_t{tile_.slab} * kTileChannels<T> + own_lane() * kChannels;
    const int left = int(smaller<int64_t>(p_.channels - first, kTileChannels<T>));
    if (upstream_.in_packs) {
      // Spare lanes read the first channels: a load with a condition would be waited for at once.
      const S* starts[kPacks];
      for (int pack = 0; pack < kPacks; ++pack) {
        starts[pack] =
            upstream_.data + (pack * kPackStep<T> < left ? first + pack * kPackStep<T> : 0);
      }
      add_bins<kBinsInFlight>(count, [&](int64_t offset, int pack) {
        return StoredPack<S, kChannels>::at(bytes_on(starts[pack], offset));
      });
      return;
    }
    const S* start = upstream_.data + first * upstream_.channel_stride;
    add_bins<kBinsInFlight / 2>(count, [&](int64_t offset, int pack) {
      StoredPack<T, kChannels> own{};
      for (int c = 0, channel = pack * kPackStep<T>; c < kChannels; ++c, ++channel) {
        if (channel < left)
          own.words.values[c] =
              convert<T>(bytes_on(start, offset)[channel * upstream_.channel_stride]);
      }
      return own;
    });
  }

  template <int InFlight, class Read>
  __device__ __forceinline__ void add_bins(int count, Read read) {
    const auto& cell = memory_.cells[threadIdx.x / kWarp];
#pragma unroll 1
    for (int first = 0; first < count; first += InFlight) {
      decltype(read(0, 0)) upstream[InFlight][kPacks];
#pragma unroll
      for (int i = 0; i < InFlight; ++i) {
        for (int pack = 0; pack < kPacks; ++pack)
          upstream[i][pack] = read(cell.offsets[first + i], pack);
      }
#pragma unroll
      for (int i = 0; i < InFlight; ++i) sums_.add(cell.weights[first + i], upstream[i]);
    }
  }

  const RoiParams& p_;
  const Upstream<S>& upstream_;
  const Tile tile_;
  Memory& memory_;
  CellSums<T> sums_;
};

template <class S>
struct GatherParams {
  TileGrid grid;
  Upstream<S> upstream;
  RoiRanges ranges;
  MapParts<S> parts;
};

template <class Method, class S>
__device__ __forceinline__ void gather_tile(const RoiParams& p, const GatherParams<S>& g,
                                            unsigned job) {
  RCNN_SHARED(memory, GatherMemory<Method, Compute<S>>);
  const Tile tile(g.grid, job);
  TileGather<Method, S>(p, g.upstream, tile, memory).run(g.ranges.own_part(p, tile.image), g.parts);
}

// A pyramid's coarse levels go first: their tiles have the most RoIs, and would finish last.
template <class Method, class S>
RCNN_KERNEL(kTileThreads, sizeof(S) == 8 ? 1 : 2) gather_all_tiles(const __grid_constant__ RoiParams p,
                      const __grid_constant__ GatherParams<S> g) {
  gather_tile<Method>(p, g, g.grid.jobs - 1 - blockIdx.x);
  check_batch_indices<Method::template Axis, Compute<S>>(p);
}

// The maps are zero already. A block looks at 32 jobs, far apart so that a RoI's are spread out.
template <class Method, class S>
RCNN_KERNEL(kTileThreads, sizeof(S) == 8 ? 1 : 2) gather_reached_tiles(const __grid_constant__ RoiParams p,
                          const __grid_constant__ GatherParams<S> g) {
  using T = Compute<S>;
  RCNN_SHARED(reached, unsigned[kCells]);
  const unsigned job = blockIdx.x + own_lane() * gridDim.x, warp = threadIdx.x / kWarp;
  bool is_near = false;
  if (job < g.grid.jobs) {
    const Tile tile(g.grid, job);
    const typename Method::template Filter<T> may_reach(p, tile);
    const auto [begin, end] = g.ranges.own_part(p, tile.image);
    for (unsigned index = begin + warp; index < end; index += kCells) {
      is_near |= may_reach(roi_row<Method::template Axis, T>(p, index));
    }
  }
  const unsigned own = __ballot_sync(kAllLanes, is_near);
  if (own_lane() == 0) reached[warp] = own;
  __syncthreads();
  unsigned all = 0;
  for (const unsigned bits : reached) all |= bits;
  for_each_bit(all, [&](int lane) { gather_tile<Method>(p, g, blockIdx.x + lane * gridDim.x); });
  check_batch_indices<Method::template Axis, T>(p);
}

// A warp reads along channels. A copy in which they are adjacent pays unless the call is so short
// that the launch would cost more.
template <class S>
Upstream<S> prepare_upstream(const RoiParams& p, Device& device) {
  constexpr int kChannels = kPackChannels<Compute<S>>;
  const S* data = static_cast<const S*>(p.pooled);
  const int64_t size = p.pooled_offset(1, 0);
  if (p.channel_stride() == 1 || p.channels < kChannels || p.roi_count * size <= 1 << 17) {
    const bool in_packs = p.channel_stride() == 1 && p.channels % kChannels == 0;
    return {data, size, p.bin_stride(), p.channel_stride(), in_packs};
  }
  const int64_t padded = ceil_div(p.channels, kChannels) * kChannels;
  data = transposed(device, data, Matrices::dense(p.roi_count, p.channels, p.bins()), padded);
  return {data, p.bins() * padded, padded, 1, true};
}

template <class Method, class S>
void gather_tiles(const RoiParams& p, Device& device) {
  using T = Compute<S>;
  const TileGrid grid(p, kTileChannels<T>);
  // Parts fill the GPU, but cost a launch, so each has at least a few thousand bins.
  const int64_t parts =
      smaller<int64_t>(1024 / grid.jobs, p.roi_count * p.bins() / p.images / 2560);
  // Within one round, to skip the other images' RoIs is quicker than two more launches.
  const RoiRanges ranges = p.images > 1 && p.roi_count > kRoisOfARound
                               ? RoiRanges::find<Method::template Axis, T>(p, device)
                               : RoiRanges{};
  const GatherParams<S> g = {grid, prepare_upstream<S>(p, device), ranges,
                             MapParts<S>(p, parts, device)};
  const bool few_rois = grid.jobs > 2048 && grid.jobs / grid.slabs > 64 * p.roi_count;
  if (!few_rois) {
    launch(device, gather_all_tiles<Method, S>, dim3(grid.jobs, g.parts.count), kTileThreads, p, g);
    return g.parts.finish(device);
  }
  zero_maps<S>(p, device);
  // An odd count keeps a block's jobs from lining up in a column of tiles.
  const unsigned blocks = unsigned(ceil_div(grid.jobs, kWarp)) | 1;
  launch(device, gather_reached_tiles<Method, S>, blocks, kTileThreads, p, g);
}

template <class Method>
void roi_gather(const RoiParams& p, Device& device) {
  with_storage_type(p.dtype, [&](auto type) { gather_tiles<Method, decltype(type)>(p, device); });
}

}  // namespace rcnn::gather
