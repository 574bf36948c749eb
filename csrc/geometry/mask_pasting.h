// Where an image's pixels sample a small mask that is stretched over a box, one axis at a time.
// Samples are bilinear, and the mask is 0 all around.
#pragma once

#include "geometry/scalar.h"

namespace rcnn {

// A point between the mask's cells `low` and `low + 1`. Either may be outside the mask.
template <class T>
struct MaskSample {
  int low;
  T fraction;
};

template <class V>
RCNN_INLINE V blend(V low, V high, Lane<V> fraction) {
  return low * (1 - fraction) + high * fraction;
}

template <class T>
class PasteAxis {
 public:
  // `aligned` stretches the mask over the box exactly, as detectron2 does. Otherwise, as in
  // torchvision, a border of one cell is added, and the grown box is cut to whole pixels.
  RCNN_INLINE PasteAxis(T low, T high, int cells, int pixels, bool aligned) : cells_(cells) {
    T first, past_last;
    if (aligned) {
      start_ = low;
      step_ = T(cells) / (high - low);
      border_ = 0;
      const T half_cell = (high - low) / T(2 * cells);
      first = floor(low - half_cell);
      past_last = ceil(high + half_cell);
    } else {
      const T centre = (high + low) * T(0.5);
      const T reach = (high - low) * T(0.5) * (T(cells + 2) / T(cells));
      first = start_ = trunc(centre - reach);
      past_last = trunc(centre + reach) + 1;
      step_ = T(cells + 2) / (past_last - first);
      border_ = 1;
    }
    const bool is_proper = step_ > 0 && is_finite(step_);
    begin_ = is_proper ? int(clamp_index(first, T(0), T(pixels))) : 0;
    end_ = is_proper ? int(clamp_index(past_last, T(0), T(pixels))) : 0;
  }

  // Pixels outside this range are 0.
  RCNN_INLINE int begin() const { return begin_; }
  RCNN_INLINE int end() const { return end_; }

  RCNN_INLINE MaskSample<T> sample(int pixel) const {
    const T position = (T(pixel) - start_ + T(0.5)) * step_ - (border_ + T(0.5));
    const T near = clamp_index(position, T(-1), T(cells_)), low = floor(near);
    return {int(low), near - low};
  }

 private:
  T start_, step_, border_;
  int cells_, begin_, end_;
};

}  // namespace rcnn
