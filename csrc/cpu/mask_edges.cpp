#include <numeric>
#include <vector>

#include "cpu/mask_bits.h"

namespace rcnn {
namespace {

// `for_each_bit`, for 64 of them.
template <class Visit>
RCNN_INLINE void for_each_place(uint64_t bits, Visit visit) {
  for (; bits; bits &= bits - 1) visit(__builtin_ctzll(bits));
}

// Calls `visit(x, y)`, row by row, for each pixel that differs from the one before it: the one
// above or, in the top row, the last of the column to its left.
template <class Visit>
void for_each_edge(const Masks& masks, const MaskReader& reader, const Box<int>& bounds,
                   Visit visit) {
  const auto visit_bits = [&](uint64_t bits, int x, int y) {
    for_each_place(bits, [&](int place) { visit(x + place, y); });
  };
  const auto word = [&](int x, int y) {
    const int64_t row = int64_t{y} * masks.width;
    return reader.word(row + x, row + masks.width);
  };
  uint64_t carried = 0;
  for (int x = bounds.x1; x < smaller(bounds.x2 + 1, masks.width); x += kWordBits) {
    const uint64_t bottom = word(x, masks.height - 1), before = bottom << 1 | carried;
    const uint64_t present = ~uint64_t{0} >> larger(0, x + kWordBits - masks.width);
    visit_bits((word(x, 0) ^ before) & present, x, 0);
    carried = bottom >> (kWordBits - 1);
  }
  for (int y = larger(bounds.y1, 1); y < smaller(bounds.y2 + 1, masks.height); ++y) {
    for (int x = bounds.x1; x < bounds.x2; x += kWordBits)
      visit_bits(word(x, y) ^ word(x, y - 1), x, y);
  }
}

// Sorts the edges by column as it finds them, having counted each column's first.
std::vector<uint32_t> edges_of(const Masks& masks, int64_t index) {
  const MaskReader reader(masks, index);
  const Box<int> bounds = reader.bounds();
  std::vector<uint32_t> next(bounds.width() + 2);
  for_each_edge(masks, reader, bounds, [&](int x, int) { ++next[x - bounds.x1 + 1]; });
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::vector<uint32_t> positions(next.back());
  for_each_edge(masks, reader, bounds,
                [&](int x, int y) { positions[next[x - bounds.x1]++] = x * masks.height + y; });
  return positions;
}

// Transposed, a mask's pixels are already in the order of its edges.
std::vector<uint32_t> edges_of_transposed(const Masks& masks, int64_t index) {
  const MaskReader reader(masks, index);
  std::vector<uint32_t> positions;
  uint64_t carried = 0;
  for (int64_t at = 0; at < masks.size(); at += kWordBits) {
    if (!carried) at = reader.next_set(at);
    const uint64_t bits = reader.word(at, masks.size());
    for_each_place(bits ^ (bits << 1 | carried), [&](int place) {
      if (at + place < masks.size()) positions.push_back(uint32_t(at + place));
    });
    carried = bits >> (kWordBits - 1);
  }
  return positions;
}

}  // namespace

MaskEdges find_edges(const Masks& masks, int64_t* ends, Device& device) {
  std::vector<std::vector<uint32_t>> edges(masks.count);
  for_each_mask(masks, [&](int64_t i) {
    edges[i] = masks.transposed ? edges_of_transposed(masks, i) : edges_of(masks, i);
  });
  int64_t total = 0;
  for (int64_t i = 0; i < masks.count; ++i) ends[i] = total += edges[i].size();
  uint32_t* positions = device.scratch<uint32_t>(total);
  for (int64_t i = 0; i < masks.count; ++i)
    std::copy_backward(edges[i].begin(), edges[i].end(), positions + ends[i]);
  return {positions, total};
}

}  // namespace rcnn
