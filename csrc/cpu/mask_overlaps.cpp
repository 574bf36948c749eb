// The IoU of masks, and NMS by it.
#include <vector>

#include "cpu/mask_bits.h"
#include "cpu/sort.h"
#include "geometry/ranking.h"

namespace rcnn {
namespace {

// The bits within a mask's bounds, in upright strips one word wide. All masks cut their strips at
// the same columns.
class PackedMask {
 public:
  PackedMask() = default;

  PackedMask(const Masks& masks, int64_t index) {
    const MaskReader reader(masks, index);
    const Box<int> pixels = reader.bounds();
    extent_ = {pixels.x1 / kWordBits, pixels.y1, int(ceil_div(pixels.x2, kWordBits)), pixels.y2};
    words_.resize(extent_.area());
    for (int y = extent_.y1; y < extent_.y2; ++y) {
      const int64_t row = int64_t{y} * masks.width;
      for (int strip = extent_.x1; strip < extent_.x2; ++strip) {
        words_[offset(strip, y)] = reader.word(row + strip * kWordBits, row + masks.width);
      }
    }
    for (const uint64_t word : words_) area_ += __builtin_popcountll(word);
  }

  int64_t word_count() const { return words_.size(); }

  float iou(const PackedMask& other) const {
    return iou_of_pixels(common_pixels(other), area_, other.area_);
  }

  // No IoU with `other` is higher. Rounding is monotonic, so this holds for the rounded ones too.
  float highest_iou(const PackedMask& other) const {
    return iou_of_pixels(smaller(area_, other.area_), area_, other.area_);
  }

 private:
  int64_t offset(int strip, int y) const {
    return int64_t{strip - extent_.x1} * extent_.height() + (y - extent_.y1);
  }

  uint32_t common_pixels(const PackedMask& other) const {
    const Box<int> shared = common_part(extent_, other.extent_);
    if (shared.height() <= 0) return 0;
    uint64_t count = 0;
    for (int strip = shared.x1; strip < shared.x2; ++strip) {
      const uint64_t* own = &words_[offset(strip, shared.y1)];
      const uint64_t* others = &other.words_[other.offset(strip, shared.y1)];
#pragma GCC unroll 4
      for (int y = 0; y < shared.height(); ++y) count += __builtin_popcountll(own[y] & others[y]);
    }
    return uint32_t(count);
  }

  Box<int> extent_{};  // in strips across, and in rows down
  uint32_t area_ = 0;
  std::vector<uint64_t> words_;
};

std::vector<PackedMask> pack(const Masks& masks) {
  std::vector<PackedMask> packed(masks.count);
  for_each_mask(masks, [&](int64_t i) { packed[i] = PackedMask(masks, i); });
  return packed;
}

template <class Score>
void keep_greedily(const MaskNmsParams& p) {
  const std::vector<PackedMask> packed = pack(p.masks);
  Sorter<Bits<Score>> ranked(p.masks.count);
  for (int64_t i = 0; i < p.masks.count; ++i)
    ranked.add(rank_key(static_cast<const Score*>(p.scores)[i]), i);
  ranked.sort();
  int64_t kept = 0;
  for (int64_t rank = 0; rank < ranked.size(); ++rank) {
    const int64_t own = ranked[rank].index;
    const auto suppresses = [&](int64_t other) {
      return (!p.groups || p.groups[own] == p.groups[other]) &&
             packed[own].highest_iou(packed[other]) > p.iou_threshold &&
             packed[own].iou(packed[other]) > p.iou_threshold;
    };
    if (std::none_of(p.kept, p.kept + kept, suppresses)) p.kept[kept++] = own;
  }
  *p.kept_count = kept;
}

}  // namespace

void mask_iou(const Masks& first, const Masks& second, float* ious, Device&) {
  const bool is_same = first.is_same_as(second);
  const std::vector<PackedMask> rows = pack(first);
  const std::vector<PackedMask> others = is_same ? std::vector<PackedMask>() : pack(second);
  const std::vector<PackedMask>& columns = is_same ? rows : others;
  double cost = 0;
  for (const PackedMask& row : rows) cost += second.count * (10.0 + row.word_count());
  // A column's mask stays in the cache while this many rows meet it.
  constexpr int64_t kRowsTogether = 4;
  parallel_pieces(first.count, kRowsTogether, cost, [&](int64_t begin, int64_t end) {
    for (int64_t j = 0; j < second.count; ++j) {
      for (int64_t i = begin; i < end; ++i) ious[i * second.count + j] = rows[i].iou(columns[j]);
    }
  });
}

void mask_nms(const MaskNmsParams& p, Device&) {
  with_compute_type(p.score_dtype, [&](auto type) { keep_greedily<decltype(type)>(p); });
}

}  // namespace rcnn
