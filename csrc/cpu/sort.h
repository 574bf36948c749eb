// A stable sort of indices by unsigned keys.
#pragma once

#include <algorithm>
#include <bit>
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

  void sort() {
    // As a rule the leading bits settle nearly all of the order.
    if (size_ <= kMany && (sort_roughly() || finish_by_insertion())) return;
    sort_by_digits(64);
  }

  // May leave keys that differ in their lowest bits alone out of order. True if the order is sure.
  bool sort_roughly() {
    if (size_ > kFew) return sort_by_digits(2 * most_digit_bits());
    sort_by_counting();
    return true;
  }

 private:
  using V = Vec<Key>;
  static constexpr int L = kLanes<V>, kFew = 16 * L, kMany = 1 << 17, kMostDigitBits = 11;

  int most_digit_bits() const { return size_ < 2048 ? 9 : kMostDigitBits; }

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

  // Radix sort, least significant digit first, over the leading bits in which the keys differ.
  // True if those were all of them.
  bool sort_by_digits(int most_bits) {
    const int64_t count = size_;
    Key least = ~Key{0}, most = 0, varying = 0;
    for (int64_t i = 0; i < count; ++i) {
      least = smaller(least, items_[i].key);
      most = larger(most, items_[i].key);
      varying |= items_[i].key ^ items_[0].key;
    }
    if (!varying) return true;
    const int high = std::bit_width(Key(most - least)), lowest = std::countr_zero(varying);
    const int low = larger(lowest, high - most_bits);
    const int digit_bits = int(ceil_div(high - low, ceil_div(high - low, most_digit_bits())));
    const uint32_t mask = (1u << digit_bits) - 1;
    for (int shift = low; shift < high; shift += digit_bits) {
      const Keyed<Key>* __restrict from = items_;
      Keyed<Key>* __restrict to = spare_;
      const auto digit_of = [&](int64_t i) { return (from[i].key - least) >> shift & mask; };
      uint32_t next[1 << kMostDigitBits];
      std::fill_n(next, mask + 1, 0);
      for (int64_t i = 0; i < count; ++i) ++next[digit_of(i)];
      for (uint32_t digit = 0, start = 0; digit <= mask; ++digit) {
        start += std::exchange(next[digit], start);
      }
      for (int64_t i = 0; i < count; ++i) to[next[digit_of(i)]++] = from[i];
      std::swap(items_, spare_);
    }
    return low == lowest;
  }

  // False if it gave up, since the items were far from sorted. Ties keep their order either way.
  bool finish_by_insertion() {
    Keyed<Key>* items = items_;
    for (int64_t i = 1, count = size_, moves_left = count; i < count; ++i) {
      if (items[i - 1].key <= items[i].key) continue;
      const Keyed<Key> item = items[i];
      int64_t place = i;
      for (; place > 0 && items[place - 1].key > item.key; --place) items[place] = items[place - 1];
      items[place] = item;
      if ((moves_left -= i - place) < 0) return false;
    }
    return true;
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
