// The step from a kind of box known at run time to a template argument.
#pragma once

#include "geometry/rotated_box.h"
#include "kernels/dtype.h"

namespace rcnn {

// `Stored` is a Box or a RotatedBox, of float or double.
template <class Stored>
using NumberOf = decltype(Stored{}.area());
template <class Stored>
using SizedOf = decltype(sized(Stored{}));

// Calls `body` with a value of the type.
template <class Body>
void with_box_type(DType dtype, bool rotated, Body body) {
  with_compute_type(dtype, [&](auto type) {
    using T = decltype(type);
    rotated ? body(RotatedBox<T>{}) : body(Box<T>{});
  });
}

}  // namespace rcnn
