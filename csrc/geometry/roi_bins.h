// How a RoI is cut into bins, one axis at a time. Pixel i of a map is the point i.
#pragma once

#include "geometry/scalar.h"

namespace rcnn {

struct PixelRange {
  int begin, end;

  RCNN_INLINE int length() const { return end - begin; }
};

// One of the weighted pixels that make up a bin along an axis. A weight of 0 means none.
template <class T>
struct alignas(2 * sizeof(T)) Tap {
  int pixel;
  T weight;
};

struct BinOptions {
  int sampling_ratio;  // samples per bin along an axis; not positive: about one per pixel
  bool aligned;        // shift by half a pixel, and let a RoI be smaller than a pixel
};

// RoIAlign (He et al. 2017, section 3): a bin is the mean of evenly spaced bilinear samples.
template <class T>
class AlignAxis {
 public:
  AlignAxis() = default;
  RCNN_INLINE AlignAxis(T low, T high, T scale, int bins, int size, BinOptions options)
      : size_(size), adaptive_(options.sampling_ratio <= 0) {
    const T shift = options.aligned ? T(0.5) : T(0);
    start_ = low * scale - shift;
    const T extent = (high * scale - shift) - start_;
    bin_size_ = (options.aligned ? extent : larger(extent, T(1))) / T(bins);
    samples_ = adaptive_ ? larger(T(ceil(bin_size_)), T(0)) : T(options.sampling_ratio);
  }

  // Calls `visit(low pixel, its weight, high pixel, its weight)` for each sample of `bin` that is
  // on the map. Weights include the division by the sample count.
  template <class Visit>
  RCNN_INLINE void for_each_sample(int bin, Visit visit) const {
    for_each_sample_between(bin, T(-1), T(size_), visit);
  }

  // What `pixel` contributes to `bin`.
  RCNN_INLINE T weight(int bin, int pixel) const {
    T total = 0;
    for_each_sample_between(bin, T(pixel - 1), T(pixel + 1), [&](int low, T a, int high, T b) {
      total += (low == pixel ? a : T(0)) + (high == pixel ? b : T(0));
    });
    return total;
  }

  // Holds every pixel that has a weight in `bin`.
  RCNN_INLINE PixelRange window(int bin) const {
    const T first = position(bin, 0), computed = position(bin, samples_ - 1);
    const T last =
        is_finite(computed) ? computed : origin(bin) + bin_size_;  // a huge RoI overflows
    const T low = smaller(first, last), high = larger(first, last);
    if (!(samples_ > 0 && high >= -1 && low <= T(size_))) return {0, 0};
    return {int(on_map(low)), smaller(int(on_map(high)) + 2, size_)};
  }

  // The taps are the pixels of the window or, where those are more, both sides of each sample.
  RCNN_INLINE int tap_count(int bin) const {
    const int width = window(bin).length();
    return adaptive_ ? width : smaller(width, 2 * int(samples_));
  }

  RCNN_INLINE Tap<T> tap(int bin, int number) const {
    const PixelRange range = window(bin);
    if (tap_count(bin) == range.length())
      return {range.begin + number, weight(bin, range.begin + number)};
    Tap<T> side{};
    visit_sample(bin, T(number / 2), 1 / samples_, [&](int low, T a, int high, T b) {
      side = {number % 2 ? high : low, number % 2 ? b : a};
    });
    return side;
  }

  // Holds every pixel that has a weight in some bin.
  RCNN_INLINE PixelRange footprint(int bins) const {
    const T end = start_ + T(bins) * bin_size_;
    return {int(clamp_index(smaller(start_, end) - 1, T(0), T(size_ - 1))),
            int(clamp_index(larger(start_, end) + 3, T(1), T(size_)))};
  }

 private:
  RCNN_INLINE T origin(int bin) const { return start_ + T(bin) * bin_size_; }
  RCNN_INLINE T position(int bin, T sample) const {
    return origin(bin) + (sample + T(0.5)) * bin_size_ / samples_;
  }
  RCNN_INLINE T on_map(T position) const { return clamp_index(position, T(0), T(size_ - 1)); }

  template <class Visit>
  RCNN_INLINE void visit_sample(int bin, T sample, T share, Visit visit) const {
    const T at = position(bin, sample);
    if (!(at >= -1 && at <= T(size_))) return;
    const int low = int(on_map(at));
    const T fraction = on_map(at) - T(low);
    visit(low, (1 - fraction) * share, smaller(low + 1, size_ - 1), fraction * share);
  }

  // May visit samples outside [from, to] too.
  template <class Visit>
  RCNN_INLINE void for_each_sample_between(int bin, T from, T to, Visit visit) const {
    T first = 0, count = samples_;
    if (adaptive_ && samples_ > 4) {
      // Skipping to the range bounds the work for a huge RoI. Samples are over 0.5 apart.
      const T step = bin_size_ / samples_;
      first = clamp_index(T(floor((from - origin(bin)) / step)) - 1, T(0), samples_);
      const T last = clamp_index(T(ceil((to - origin(bin)) / step)) + 1, T(0), samples_);
      count = clamp_index(last - first, T(0), 2 * (to - from) + 4);
    }
    const T share = 1 / samples_;
    for (int i = 0; i < int(count); ++i) visit_sample(bin, first + T(i), share, visit);
  }

  T start_, bin_size_, samples_;
  int size_;
  bool adaptive_;
};

// RoIPool (Girshick 2015, section 2.1): corners are rounded to pixels, both of them inclusive, and
// a bin is the maximum over the pixels it touches.
template <class T>
class PoolAxis {
 public:
  PoolAxis() = default;
  RCNN_INLINE PoolAxis(T low, T high, T scale, int bins, int size, BinOptions)
      : start_(T(round(low * scale))),
        bin_size_(larger(T(round(high * scale)) - start_ + 1, T(1)) / T(bins)),
        size_(size) {}

  RCNN_INLINE PixelRange window(int bin) const {
    return {on_map(T(floor(T(bin) * bin_size_))), on_map(T(ceil(T(bin + 1) * bin_size_)))};
  }

  RCNN_INLINE int tap_count(int bin) const { return larger(window(bin).length(), 0); }
  RCNN_INLINE Tap<T> tap(int bin, int number) const { return {window(bin).begin + number, 1}; }

  RCNN_INLINE PixelRange footprint(int bins) const {
    return {window(0).begin, window(bins - 1).end};
  }

 private:
  RCNN_INLINE int on_map(T offset) const {
    return int(clamp_index(start_ + offset, T(0), T(size_)));
  }

  T start_, bin_size_;
  int size_;
};

// The maximum of a bin, its first on a tie, and the pixel that holds it. NaN never wins.
template <class V, class Index>
struct RunningMax {
  V value;
  Index pixel;

  static RCNN_INLINE RunningMax start(bool empty_bin) {
    return {splat<V>(empty_bin ? 0 : -kLargest<Lane<V>>), splat<Index>(-1)};
  }

  RCNN_INLINE void offer(V candidate, Lane<Index> at) {
    pixel = candidate > value ? splat<Index>(at) : pixel;
    value = larger(candidate, value);
  }

  // As `offer`, for pixels that come in any order.
  RCNN_INLINE void merge(const RunningMax& other) {
    const bool wins = (other.value > value) | ((other.value == value) & (other.pixel < pixel));
    *this = {wins ? other.value : value, wins ? other.pixel : pixel};
  }
};

}  // namespace rcnn
