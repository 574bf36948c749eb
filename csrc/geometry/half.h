// The 16-bit storage types. Arithmetic on them is done in float.
#pragma once

#include "geometry/scalar.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace rcnn {

// In both types F is float or a vector of floats, and U is its unsigned twin.
struct Half {
  uint16_t bits;

  template <class F, class U>
  static RCNN_INLINE F decode(U half) {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(half));
#else
    const U body = (half & 0x7fffu) << 13;
    const U subnormal = bit_cast<U>(bit_cast<F>(body + (113u << 23)) - 0x1p-14f);
    const U finite = body < (1u << 23) ? subnormal : body + (112u << 23);
    return bit_cast<F>((body < (31u << 23) ? finite : body | 0x7f800000u) | (half & 0x8000u) << 16);
#endif
  }

  template <class U, class F>
  static RCNN_INLINE U encode(F value) {
#ifdef __CUDA_ARCH__
    return __half_as_ushort(__float2half_rn(value));
#else
    const U all = bit_cast<U>(value), body = all & 0x7fffffffu;
    // Adding 0.5 makes the hardware round to the spacing of half's subnormals.
    const U subnormal = bit_cast<U>(bit_cast<F>(body) + 0.5f) - 0x3f000000u;
    const U normal = (body - (112u << 23) + 0xfffu + (body >> 13 & 1u)) >> 13;
    const U finite = body < (113u << 23) ? subnormal : smaller(normal, splat<U>(0x7c00u));
    return (body > 0x7f800000u ? splat<U>(0x7e00u) : finite) | (all >> 16 & 0x8000u);
#endif
  }
};

struct BFloat16 {
  uint16_t bits;

  template <class F, class U>
  static RCNN_INLINE F decode(U half) {
    return bit_cast<F>(half << 16);
  }

  template <class U, class F>
  static RCNN_INLINE U encode(F value) {
    const U all = bit_cast<U>(value);
    return value == value ? (all + 0x7fffu + (all >> 16 & 1u)) >> 16 : splat<U>(0x7fc0u);
  }
};

template <class S>
constexpr bool kIsHalf = std::is_same_v<S, Half> || std::is_same_v<S, BFloat16>;

// The type in which values stored as S are computed.
template <class S>
using Compute = std::conditional_t<kIsHalf<S>, float, S>;

template <class To, class From>
RCNN_INLINE To convert(From from) {
  if constexpr (std::is_same_v<To, From>) {
    return from;
  } else if constexpr (kIsHalf<From>) {
    return To(From::template decode<float>(uint32_t{from.bits}));
  } else if constexpr (kIsHalf<To>) {
    return To{uint16_t(To::template encode<uint32_t>(float(from)))};
  } else {
    return To(from);
  }
}

}  // namespace rcnn
