// Tiles are turned so that a word holds 32 pixels of a column. Then a thread counts each column's
// edges, and once all are counted, writes them in their place.
#include "cuda/for_each.cuh"
#include "cuda/mask_tiles.cuh"
#include "cuda/nms_rivals.cuh"

namespace rcnn {
namespace {

constexpr int kScanThreads = 1024, kScanPerThread = 8;

struct Columns {
  int height, width, bands;
  uint32_t* words;  // [masks, bands, width]; a band is a row of tiles

  // Calls `visit(position of bit 0, bits)` with the edges in each band of one of all columns.
  template <class Visit>
  __device__ __forceinline__ void for_each_band(int64_t column, Visit visit) const {
    const int x = int(column % width), last_rows = height - (bands - 1) * kTileSide;
    const uint32_t* own = words + (column - x) * bands + x;
    uint32_t before = x ? own[int64_t{bands - 1} * width - 1] >> (last_rows - 1) : 0;
#pragma unroll 4
    for (int band = 0; band < bands; ++band) {
      const uint32_t bits = own[int64_t{band} * width];
      const uint32_t present = band < bands - 1 ? kAllLanes : kAllLanes >> (kTileSide - last_rows);
      visit(x * height + band * kTileSide, (bits ^ (bits << 1 | before)) & present);
      before = bits >> (kTileSide - 1);
    }
  }
};

struct StoreColumns {
  Columns columns;
  bool transposed;

  __device__ void operator()(const TilePlace& tile, uint32_t bits) const {
    const uint32_t column = transposed ? bits : transpose_bits(bits);
    const int64_t band = int64_t{tile.mask} * columns.bands + (transposed ? tile.column : tile.row);
    const int x = (transposed ? tile.row : tile.column) * kTileSide + own_lane();
    if (x < columns.width) columns.words[band * columns.width + x] = column;
  }
};

struct CountEdges {
  Columns columns;
  int64_t* counts;

  __device__ void operator()(int64_t column) const {
    int count = 0;
    columns.for_each_band(column, [&](int, uint32_t edges) { count += __popc(edges); });
    counts[column] = count;
  }
};

// Turns counts into the running sums that include them. One block.
RCNN_KERNEL(kScanThreads) accumulate(int64_t* counts, int64_t length, int64_t* total) {
  int64_t earlier_trips = 0;
  for (int64_t trip = 0; trip < length; trip += kScanThreads * kScanPerThread) {
    const int64_t first = trip + threadIdx.x * kScanPerThread;
    int64_t sums[kScanPerThread], sum = 0;
#pragma unroll
    for (int k = 0; k < kScanPerThread; ++k)
      sums[k] = sum += first + k < length ? counts[first + k] : 0;
    const PrefixSum<int64_t> prefix = prefix_sum_block(sum);
#pragma unroll
    for (int k = 0; k < kScanPerThread; ++k) {
      if (first + k < length) counts[first + k] = earlier_trips + prefix.before + sums[k];
    }
    earlier_trips += prefix.total;
  }
  if (threadIdx.x == 0) *total = earlier_trips;
}

struct WriteEdges {
  Columns columns;
  const int64_t* column_ends;
  uint32_t* positions;
  int64_t* mask_ends;

  __device__ void operator()(int64_t column) const {
    int64_t next = column ? column_ends[column - 1] : 0;
    if ((column + 1) % columns.width == 0) mask_ends[column / columns.width] = column_ends[column];
    if (next == column_ends[column]) return;
    columns.for_each_band(column, [&](int first, uint32_t edges) {
      for_each_bit(edges, [&](int bit) { positions[next++] = first + bit; });
    });
  }
};

}  // namespace

MaskEdges find_edges(const Masks& masks, int64_t* ends, Device& device) {
  const int height = masks.transposed ? masks.width : masks.height;
  const int width = masks.transposed ? masks.height : masks.width;
  const int bands = int(ceil_div(height, kTileSide));
  const int64_t all_columns = masks.count * width;
  const Columns columns = {height, width, bands,
                           device.zeroed_scratch<uint32_t>(all_columns * bands)};
  int64_t* column_ends = device.scratch<int64_t>(all_columns);
  for_each_occupied_tile(device, masks, StoreColumns{columns, masks.transposed});
  for_each_item(device, all_columns, CountEdges{columns, column_ends});
  launch(device, accumulate, 1, kScanThreads, column_ends, all_columns, device.length_slot());
  const int64_t total = device.wait_for_length();
  uint32_t* positions = device.scratch<uint32_t>(total);
  for_each_item(device, all_columns, WriteEdges{columns, column_ends, positions, ends});
  return {positions, total};
}

}  // namespace rcnn
