#include "cuda/roi_backward.cuh"
#include "cuda/roi_forward.cuh"
#include "kernels/roi_align.h"

namespace rcnn {
namespace {

struct Align {
  template <class T>
  using Axis = AlignAxis<T>;
  static constexpr bool kHasArgmax = false;

  template <class T, class Reader>
  static __device__ __forceinline__ Quad<T> pool(const Roi<Axis<T>>& roi, int bin_row,
                                                 int bin_column, const Reader& reader) {
    Quad<T> sum{};
    const auto add = [&](int row, int column, T weight) {
      T pixel[kQuad];
      reader.read(row, column, pixel);
      for (int c = 0; c < kQuad; ++c) {
        if (weight != 0) sum.values[c] = fma(weight, pixel[c], sum.values[c]);  // 0 * inf is NaN
      }
    };
    roi.y.for_each_sample(bin_row, [&](int top, T top_weight, int bottom, T bottom_weight) {
      roi.x.for_each_sample(bin_column, [&](int left, T left_weight, int right, T right_weight) {
        add(top, left, top_weight * left_weight);
        add(top, right, top_weight * right_weight);
        add(bottom, left, bottom_weight * left_weight);
        add(bottom, right, bottom_weight * right_weight);
      });
    });
    return sum;
  }
};

}  // namespace

void roi_align(const RoiParams& p, Device& device) { roi_forward<Align>(p, device); }

void roi_align_backward(const RoiParams& p, Device& device) { roi_backward<Align>(p, device); }

}  // namespace rcnn
