// Reading masks of bytes as bits. Most of a mask is usually empty, so each op first finds the
// bounds of its pixels, at the speed of memory, and then works within them.
#pragma once

#include "cpu/simd.h"
#include "cpu/threads.h"
#include "kernels/masks.h"

namespace rcnn {

constexpr int kWordBits = 64;

// Bit i is set where bytes[i] is not 0.
RCNN_INLINE uint64_t word_of(const uint8_t* bytes) {
#if defined(__AVX512F__)
  const __m512i all = _mm512_loadu_si512(bytes);
  return _mm512_test_epi8_mask(all, all);
#else
  uint64_t zeros = 0;
  for (int i = 0; i < kWordBits; i += kVectorBytes) {
    const auto is_zero = load<Vec<uint8_t>>(bytes + i) == 0;
#if defined(__AVX2__)
    zeros |= uint64_t{uint32_t(_mm256_movemask_epi8(__m256i(is_zero)))} << i;
#elif defined(__SSE2__)
    zeros |= uint64_t{uint32_t(_mm_movemask_epi8(__m128i(is_zero)))} << i;
#else
    for (int lane = 0; lane < kVectorBytes; ++lane)
      zeros |= uint64_t(is_zero[lane] & 1) << (i + lane);
#endif
  }
  return ~zeros;
#endif
}

// One mask, with its pixels numbered row by row.
class MaskReader {
 public:
  MaskReader(const Masks& masks, int64_t index)
      : pixels_(masks.pixels + index * masks.size()),
        readable_((masks.count - index) * masks.size()),
        size_(masks.size()),
        width_(masks.width) {}

  // The pixels from `begin` up to `end`, or the first 64 of them.
  RCNN_INLINE uint64_t word(int64_t begin, int64_t end) const {
    if (end - begin >= kWordBits) return word_of(pixels_ + begin);
    if (begin + kWordBits <= readable_)
      return word_of(pixels_ + begin) & ((uint64_t{1} << (end - begin)) - 1);
    uint64_t bits = 0;
    for (int64_t i = begin; i < end; ++i) bits |= uint64_t{pixels_[i] != 0} << (i - begin);
    return bits;
  }

  // Half-open, and all zeros for an empty mask.
  Box<int> bounds() const {
    Box<int> bounds = {width_, -1, 0, 0};
    for (int64_t at = next_set(0); at < size_; at = next_set(int64_t{bounds.y2} * width_)) {
      const int y = int(at) / width_, row = y * width_, x = int(at) - row;
      if (bounds.y1 < 0) bounds.y1 = y;
      bounds.y2 = y + 1;
      bounds.x1 = smaller(bounds.x1, x);
      bounds.x2 = int(end_of_set(row + larger(bounds.x2, x), row + width_) - row);
    }
    return bounds.x2 ? bounds : Box<int>{};
  }

  // The first set pixel from `at` on, or the mask's size.
  int64_t next_set(int64_t at) const {
    constexpr int kStride = 4 * kWordBits, kPrefetchDistance = 2048;
    for (; at + kStride <= size_; at += kStride) {
      alignas(kWordBits) uint8_t merged[kWordBits];
      for (int i = 0; i < kStride; i += kWordBits)
        __builtin_prefetch(pixels_ + at + kPrefetchDistance + i);
      for (int i = 0; i < kWordBits; i += kVectorBytes) {
        Vec<uint8_t> any{};
        for (int j = i; j < kStride; j += kWordBits) any |= load<Vec<uint8_t>>(pixels_ + at + j);
        store(merged + i, any);
      }
      if (word_of(merged)) break;
    }
    for (; at < size_; at += kWordBits) {
      if (const uint64_t bits = word(at, size_)) return at + __builtin_ctzll(bits);
    }
    return size_;
  }

 private:
  // One past the last set pixel of a range, or its start if there is none.
  int64_t end_of_set(int64_t begin, int64_t end) const {
    int64_t found = begin;
    for (int64_t at = begin; at < end; at += kWordBits) {
      if (const uint64_t bits = word(at, end)) found = at + kWordBits - __builtin_clzll(bits);
    }
    return found;
  }

  const uint8_t* pixels_;
  int64_t readable_, size_;
  int width_;
};

// Of reading every mask once, in the units of `share_tasks`.
inline double reading_cost(const Masks& masks) {
  return masks.count * (100 + 1.0 * masks.size() / kVectorBytes);
}

// Calls `body(index)` for each mask, on all threads.
template <class Body>
void for_each_mask(const Masks& masks, Body body) {
  constexpr int64_t kTaskBytes = 64 << 10;  // less, and handing out tasks would show
  parallel_pieces(masks.count, ceil_div(kTaskBytes, masks.size()), reading_cost(masks),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t index = begin; index < end; ++index) body(index);
                  });
}

}  // namespace rcnn
