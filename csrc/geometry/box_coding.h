// Box deltas (Girshick et al. 2014, appendix C): a shift of the centre in units of the box's size,
// and the logarithm of a change of size.
#pragma once

#include "geometry/box.h"
#include "geometry/functions.h"

namespace rcnn {

template <class V>
struct alignas(Box<V>) Deltas {
  V x, y, width, height;
};

template <class T>
struct ImageSize {
  T height, width;
};

struct BoxCoding {
  Real weights[4];     // deltas are divided by these
  Real max_log_scale;  // keeps an untrained head from overflowing the exponential

  template <class V, class T = Lane<V>>
  RCNN_INLINE Box<V> decode(const Deltas<V>& deltas, const Box<V>& box) const {
    const V width = box.width(), height = box.height();
    const V x = deltas.x / T(weights[0]) * width + (box.x1 + width / 2);
    const V y = deltas.y / T(weights[1]) * height + (box.y1 + height / 2);
    const V half_width = scale(deltas.width, 2) * width / 2;
    const V half_height = scale(deltas.height, 3) * height / 2;
    return {x - half_width, y - half_height, x + half_width, y + half_height};
  }

  // FCOS's coding (Tian et al. 2019): the four deltas are how far the left, top, right and bottom
  // sides are from the centre of `box`, in units of its size.
  template <class T>
  RCNN_INLINE Box<T> decode_distances(const Deltas<T>& deltas, const Box<T>& box) const {
    const T x = (box.x1 + box.x2) / 2, y = (box.y1 + box.y2) / 2;
    return {x - deltas.x / T(weights[0]) * box.width(), y - deltas.y / T(weights[1]) * box.height(),
            x + deltas.width / T(weights[2]) * box.width(),
            y + deltas.height / T(weights[3]) * box.height()};
  }

  // Returns the gradient of `deltas`, and adds that of `box` to `by_box`.
  template <class T>
  RCNN_INLINE Deltas<T> gradient(const Deltas<T>& deltas, const Box<T>& box, const Box<T>& upstream,
                                 Box<T>& by_box) const {
    Deltas<T> by_deltas;
    const auto one_axis = [&](int axis, T shift, T growth, T size, T by_low, T by_high, T& by_shift,
                              T& by_growth, T& by_box_low, T& by_box_high) {
      const T by_centre = by_low + by_high,
              by_size = (by_high - by_low) / 2 * scale(growth, axis + 2);
      const T shift_weight = T(weights[axis]), growth_weight = T(weights[axis + 2]);
      by_shift = by_centre * size / shift_weight;
      by_growth = growth / growth_weight > T(max_log_scale) ? 0 : by_size * size / growth_weight;
      const T by_old_size = by_centre * (shift / shift_weight) + by_size;
      by_box_low += by_centre / 2 - by_old_size;
      by_box_high += by_centre / 2 + by_old_size;
    };
    one_axis(0, deltas.x, deltas.width, box.width(), upstream.x1, upstream.x2, by_deltas.x,
             by_deltas.width, by_box.x1, by_box.x2);
    one_axis(1, deltas.y, deltas.height, box.height(), upstream.y1, upstream.y2, by_deltas.y,
             by_deltas.height, by_box.y1, by_box.y2);
    return by_deltas;
  }

 private:
  template <class V, class T = Lane<V>>
  RCNN_INLINE V scale(V delta, int weight) const {
    return exponential(smaller(splat<V>(T(max_log_scale)), delta / T(weights[weight])));
  }
};

// NaN stays NaN.
template <class T>
RCNN_INLINE Box<T> clip(const Box<T>& box, ImageSize<T> image) {
  const auto to = [](T value, T limit) { return smaller(limit, larger(T(0), value)); };
  return {to(box.x1, image.width), to(box.y1, image.height), to(box.x2, image.width),
          to(box.y2, image.height)};
}

template <class T>
RCNN_INLINE bool has_sides_of(const Box<T>& box, T least) {
  return box.width() >= least && box.height() >= least;
}

}  // namespace rcnn
