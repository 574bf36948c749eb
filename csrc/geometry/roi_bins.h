// How a RoI is cut into bins, one axis at a time. Pixel i of a map is the point i.
#pragma once

#include "geometry/scalar.h"

// Unrolling a loop that mostly runs twice only makes a kernel longer.
#ifdef __CUDA_ARCH__
#define RCNN_KEEP_LOOP _Pragma("unroll 1")
#else
#define RCNN_KEEP_LOOP
#endif

namespace rcnn {

struct Pixel {
  int row, column;
};

struct PixelRange {
  int begin, end;

  RCNN_INLINE int length() const { return end - begin; }
};

struct PixelWindow {
  PixelRange rows, columns;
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

// Some consecutive samples of a bin. A huge RoI has more than an int can number.
template <class T>
struct SampleRange {
  T first;
  int count;
};

// RoIAlign (He et al. 2017, section 3): a bin is the mean of evenly spaced bilinear samples.
template <class T>
class SampleGrid {
 public:
  SampleGrid() = default;
  RCNN_INLINE SampleGrid(T start, T extent, int bins, BinOptions options)
      : start_(start),
        bin_size_((options.aligned ? extent : larger(extent, T(1))) / T(bins)),
        adaptive_(options.sampling_ratio <= 0) {
    samples_ = adaptive_ ? larger(T(ceil(bin_size_)), T(0)) : T(options.sampling_ratio);
  }

  RCNN_INLINE T origin(int bin) const { return start_ + T(bin) * bin_size_; }
  RCNN_INLINE T position(int bin, T sample) const {
    return origin(bin) + (sample + T(0.5)) * bin_size_ / samples_;
  }

  // Of each sample in its bin's mean.
  RCNN_INLINE T share() const { return 1 / samples_; }

  // Holds every bin that has a sample in [from, to].
  RCNN_INLINE PixelRange bins_between(T from, T to, int bins) const {
    const T rounding = T(1e-6) * (magnitude(start_) + magnitude(from) + magnitude(to));
    const T a = (from - rounding - start_) / bin_size_, b = (to + rounding - start_) / bin_size_;
    return {int(clamp_index(smaller(a, b), T(0), T(bins))),
            int(clamp_index(larger(a, b) + 1, T(0), T(bins)))};
  }

  // Holds every sample of `bin` that is in [from, to].
  RCNN_INLINE SampleRange<T> samples_between(int bin, T from, T to) const {
    if (!adaptive_ || samples_ <= 4) return {0, int(samples_)};
    // Skipping to the range bounds the work for a huge RoI. Samples are over 0.5 apart.
    const T step = bin_size_ / samples_;
    const T first = clamp_index(T(floor((from - origin(bin)) / step)) - 1, T(0), samples_);
    const T last = clamp_index(T(ceil((to - origin(bin)) / step)) + 1, T(0), samples_);
    return {first, int(clamp_index(last - first, T(0), 2 * (to - from) + 4))};
  }

 protected:
  T start_, bin_size_, samples_;
  bool adaptive_;
};

// Where pixel 0 is in scaled box coordinates.
template <class T>
RCNN_INLINE T pixel_centre(BinOptions options) {
  return options.aligned ? T(0.5) : T(0);
}

// The pixels on either side of a sample along one axis, and their weights. A sample up to a pixel
// off the map moves to its edge, and one farther off has weights of 0.
template <class V, class Index = int>
struct Neighbours {
  Index low, high;
  V low_weight, high_weight;

  RCNN_INLINE Neighbours(V position, int size, Lane<V> share) {
    using T = Lane<V>;
    const V on_map = clamp_index(position, V{}, splat<V>(T(size - 1)));
    low = cast_lanes<Index>(on_map);
    high = smaller(low + 1, splat<Index>(size - 1));
    const V fraction = on_map - cast_lanes<V>(low);
    const V both = ((position >= -1) & (position <= T(size))) ? splat<V>(share) : V{};
    low_weight = (1 - fraction) * both;
    high_weight = fraction * both;
  }
};

// An upright RoI's samples. Their weights are separable: a product of one for each axis.
template <class T>
class AlignAxis : SampleGrid<T> {
  using Grid = SampleGrid<T>;
  using Grid::adaptive_, Grid::bin_size_, Grid::samples_, Grid::start_;
  using Grid::origin, Grid::position, Grid::share;

 public:
  static constexpr int kBoxColumns = 4;

  AlignAxis() = default;
  RCNN_INLINE AlignAxis(T low, T high, T scale, int bins, int size, BinOptions options)
      : size_(size) {
    const T shift = pixel_centre<T>(options), start = low * scale - shift;
    static_cast<Grid&>(*this) = {start, (high * scale - shift) - start, bins, options};
  }

  // Calls `visit(low pixel, its weight, high pixel, its weight)` for the samples of `bin`, or at
  // least for those that reach `pixels`. Weights include the division by the sample count.
  template <class Visit>
  RCNN_INLINE void for_each_sample(int bin, PixelRange pixels, Visit visit) const {
    const auto [first, count] = Grid::samples_between(bin, T(pixels.begin - 1), T(pixels.end));
    const T own_share = share();
    RCNN_KEEP_LOOP
    for (int i = 0; i < count; ++i) {
      const Neighbours<T> sides(position(bin, first + T(i)), size_, own_share);
      visit(sides.low, sides.low_weight, sides.high, sides.high_weight);
    }
  }

  template <class Visit>
  RCNN_INLINE void for_each_sample(int bin, Visit visit) const {
    for_each_sample(bin, {0, size_}, visit);
  }

  // What `pixel` contributes to `bin`.
  RCNN_INLINE T weight(int bin, int pixel) const {
    T total = 0;
    for_each_sample(bin, {pixel, pixel + 1}, [&](int low, T a, int high, T b) {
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
    const Neighbours<T> sides(position(bin, T(number / 2)), size_, share());
    return number % 2 ? Tap<T>{sides.high, sides.high_weight} : Tap<T>{sides.low, sides.low_weight};
  }

  // Holds every pixel that has a weight in some bin.
  RCNN_INLINE PixelRange footprint(int bins) const {
    const T end = origin(bins);
    return {int(clamp_index(smaller(start_, end) - 1, T(0), T(size_ - 1))),
            int(clamp_index(larger(start_, end) + 3, T(1), T(size_)))};
  }

 private:
  RCNN_INLINE T on_map(T at) const { return clamp_index(at, T(0), T(size_ - 1)); }

  int size_;
};

// RoIPool (Girshick 2015, section 2.1): corners are rounded to pixels, both of them inclusive, and
// a bin is the maximum over the pixels it touches.
template <class T>
class PoolAxis {
 public:
  static constexpr int kBoxColumns = 4;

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
