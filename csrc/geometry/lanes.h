// Lets code that is written for scalars and vectors alike skip work that no lane needs.
#pragma once

#include "geometry/scalar.h"

#if defined(__SSE2__) && !defined(__CUDACC__)
#include <immintrin.h>
#endif

namespace rcnn {

// Whether a comparison holds in any lane.
template <class Mask>
RCNN_INLINE bool any_lane(Mask mask) {
  if constexpr (std::is_arithmetic_v<Mask>) {
    return mask;
  } else {
#if defined(__AVX512F__)
    return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask));
#elif defined(__AVX2__)
    return _mm256_movemask_ps(__m256(mask));
#elif defined(__SSE2__) && !defined(__CUDACC__)
    return _mm_movemask_ps(__m128(mask));
#else
    uint64_t halves[2];
    memcpy(halves, &mask, sizeof halves);
    return halves[0] | halves[1];
#endif
  }
}

// As `magnitude`, in one instruction.
template <class V>
RCNN_INLINE V without_sign(V value) {
  if constexpr (std::is_arithmetic_v<V>) {
    return std::fabs(value);
  } else {
    using Mask = decltype(value < 0);
    return V(Mask(value) & ~Mask(-V{}));
  }
}

}  // namespace rcnn
