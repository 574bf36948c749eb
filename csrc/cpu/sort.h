// A stable sort of indices by unsigned keys.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/memory.h"
#include "cpu/simd.h"

namespace rcnn {

template <class Key>
struct Keyed {
  Key key;
  uint32_t index;
};

// Items are appended up to the capacity, sorted, and read back.
template <class Key>
class Sorter {
 public:
  explicit Sorter(int64_t capacity)
      : memory_(2 * capacity + 1), items_(memory_.data()), spare_(items_ + capacity) {}

  // Taking the condition, instead of being called under it, avoids a branch that is hard to
  // predict.
  void add(Key key, int64_t index, bool wanted = true) {
    items_[size_] = {key, uint32_t(index)};
    size_ += wanted;
  }

  int64_t size() const { return size_; }
  const Keyed<Key>* data() const { return items_; }
  const Keyed<Key>& operator[](int64_t position) const { return items_[position]; }

  void sort() { size_ <= kFew ? sort_by_counting() : sort_by_digits(64); }

  // May leave keys that differ in their lowest bits alone out of order.
  void sort_roughly() { size_ <= kFew ? sort_by_counting() : sort_by_digits(2 * kMostDigitBits); }

 private:
  using V = Vec<Key>;
  static constexpr int L = kLanes<V>, kFew = 16 * L, kMostDigitBits = 11;

  // An item's place is the number of smaller keys: quadratic, but free of branches.
  void sort_by_counting() {
    const int count = int(size_);
    alignas(V) Key keys[kFew], places[kFew];
    uint16_t ties[kFew] = {};
    for (int i = 0; i < count; ++i) keys[i] = items_[i].key;
    for (int i = 0; i < count; i += L) {
      const V own = load_first<V>(keys + i, count - i);
      V below{};
      for (int j = 0; j < count; ++j) below -= V(keys[j] < own);
      store(places + i, below);
    }
    for (int i = 0; i < count; ++i) spare_[places[i] + ties[places[i]]++] = items_[i];
    std::swap(items_, spare_);
  }

  // Radix sort, least significant digit first, over the bits in which the keys differ.
  void sort_by_digits(int most_bits) {
    const int64_t count = size_;
    uint64_t varying = 0;
    for (int64_t i = 0; i < count; ++i) varying |= items_[i].key ^ items_[0].key;
    if (!varying) return;
    const int high = 64 - __builtin_clzll(varying),
              low = larger(__builtin_ctzll(varying), high - most_bits);
    const int64_t passes = ceil_div(high - low, count < 2048 ? 9 : kMostDigitBits);
    const int digit_bits = int(ceil_div(high - low, passes));
    const uint32_t mask = (1u << digit_bits) - 1;
    for (int shift = low; shift < high; shift += digit_bits) {
      const Keyed<Key>* __restrict from = items_;
      Keyed<Key>* __restrict to = spare_;
      uint32_t next[1 << kMostDigitBits];
      std::fill_n(next, mask + 1, 0);
      for (int64_t i = 0; i < count; ++i) ++next[from[i].key >> shift & mask];
      for (uint32_t digit = 0, start = 0; digit <= mask; ++digit) {
        start += std::exchange(next[digit], start);
      }
      for (int64_t i = 0; i < count; ++i) to[next[from[i].key >> shift & mask]++] = from[i];
      std::swap(items_, spare_);
    }
  }

  Buffer<Keyed<Key>> memory_;
  Keyed<Key>*items_, *spare_;
  int64_t size_ = 0;
};

// Where each run of equal keys starts, and the end of the last.
template <class Key>
std::vector<int64_t> run_starts(const Sorter<Key>& sorted) {
  std::vector<int64_t> starts;
  for (int64_t i = 0; i < sorted.size(); ++i) {
    if (i == 0 || sorted[i].key != sorted[i - 1].key) starts.push_back(i);
  }
  starts.push_back(sorted.size());
  return starts;
}

}  // namespace rcnn
