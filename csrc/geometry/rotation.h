// The sine and cosine of an angle in degrees. libm's and CUDA's differ in the last bit, take no
// vectors, and miss 0 at right angles.
#pragma once

#include "geometry/functions.h"
#include "geometry/lanes.h"

namespace rcnn {

template <class T>
constexpr T kRadiansPerDegree = T(0.017453292519943295769);

template <class V>
struct Rotation {
  V sine, cosine;
};

// The same angle from about -180 to 180, with no rounding.
template <class V>
RCNN_INLINE V without_whole_turns(V degrees) {
  using T = Lane<V>;
  // Past this, the product with 360 below might round. fmod never does, but is slow.
  if (any_lane(magnitude(degrees) > T(1 << 23))) {
    if constexpr (std::is_same_v<V, T>) {
      degrees = std::fmod(degrees, T(360));
    } else {
      for (size_t lane = 0; lane < sizeof(V) / sizeof(T); ++lane) {
        if (magnitude(degrees[lane]) > T(1 << 23)) degrees[lane] = std::fmod(degrees[lane], T(360));
      }
    }
  }
  return degrees - 360 * nearest_integer(degrees * (T(1) / 360));
}

// Within 2 units in the last place of V's lanes, exact at multiples of 90, and NaN for an angle
// that is not finite.
template <class V>
RCNN_INLINE Rotation<V> rotation_by(V degrees) {
  using T = Lane<V>;
  const V angle = without_whole_turns(degrees);
  const V quarters = nearest_integer(angle * (T(1) / 90));
  // At most 45 degrees are left, where the Taylor series are quick.
  const V rest = (angle - 90 * quarters) * kRadiansPerDegree<T>, square = rest * rest;
  V sine_tail{}, cosine_tail{};
  for (int power = sizeof(T) == 8 ? 16 : 10; power > 0; power -= 2) {
    sine_tail = square * (T(1) / T(power * (power + 1))) * (1 - sine_tail);
    cosine_tail = square * (T(1) / T(power * (power - 1))) * (1 - cosine_tail);
  }
  const V sine = rest - rest * sine_tail, cosine = 1 - cosine_tail;
  // `quarters` is from -2 to 2, so each product is with 0, 1 or -1.
  const V turn_cosine = 1 - magnitude(quarters), turn_sine = quarters * (1 + turn_cosine);
  return {sine * turn_cosine + cosine * turn_sine, cosine * turn_cosine - sine * turn_sine};
}

}  // namespace rcnn
