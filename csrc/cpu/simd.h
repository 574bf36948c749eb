// Vectors as wide as the instruction set that this file is compiled for.
#pragma once

#include <utility>

#include "geometry/half.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

namespace rcnn {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int Lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Lanes * sizeof(T))));
};
template <class T>
struct VectorOf<T, 1> {
  using type = T;
};

template <class T>
using Vec = typename VectorOf<T, kVectorBytes / sizeof(T)>::type;

template <class V>
constexpr int kLanes = sizeof(V) / sizeof(Lane<V>);

// As many lanes as V, of another type.
template <class T, class V>
using Like = typename VectorOf<T, kLanes<V>>::type;

// Signed integers as wide as V's lanes, which a comparison of V can select between.
template <class V>
using Indices = Like<std::make_signed_t<Bits<Lane<V>>>, V>;

// Loads and stores convert between the stored type and V's lanes, and need no alignment.
template <class V, class S>
RCNN_INLINE V load(const S* from) {
  if constexpr (kLanes<V> == 1) {
#ifdef __F16C__
    if constexpr (std::is_same_v<S, Half>) return _cvtsh_ss(from->bits);
#endif
    return convert<V>(*from);
  } else if constexpr (kIsHalf<S>) {
#if defined(__AVX512F__)
    const __m256i bits = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
    if constexpr (std::is_same_v<S, Half>) return _mm512_maskz_cvtph_ps(0xffff, bits);
    const auto wide = Like<uint32_t, V>(_mm512_maskz_cvtepu16_epi32(0xffff, bits));
#elif defined(__AVX2__)
    const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    if constexpr (std::is_same_v<S, Half>) return _mm256_cvtph_ps(bits);
    const auto wide = Like<uint32_t, V>(_mm256_cvtepu16_epi32(bits));
#else
    const auto wide = load<Like<uint32_t, V>>(&from->bits);
#endif
    return S::template decode<V>(wide);
  } else {
    Like<S, V> stored;
    memcpy(&stored, from, sizeof stored);
    return __builtin_convertvector(stored, V);
  }
}

template <class S, class V>
RCNN_INLINE void store(S* to, V value) {
  if constexpr (kLanes<V> == 1) {
    *to = convert<S>(value);
  } else if constexpr (kIsHalf<S>) {
#if defined(__AVX2__)
    if constexpr (std::is_same_v<S, Half>) {
#if defined(__AVX512F__)
      const __m256i bits = _mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT);
#else
      const __m128i bits = _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#endif
      memcpy(to, &bits, sizeof bits);
      return;
    }
#endif
    const auto wide = S::template encode<Like<uint32_t, V>>(value);
#if defined(__AVX2__) && !defined(__AVX512F__)
    // The compiler narrows lanes one at a time here.
    const __m128i bits = _mm_packus_epi32(_mm256_castsi256_si128(__m256i(wide)),
                                          _mm256_extracti128_si256(__m256i(wide), 1));
    memcpy(to, &bits, sizeof bits);
#else
    store(&to->bits, wide);
#endif
  } else {
    const auto stored = __builtin_convertvector(value, Like<S, V>);
    memcpy(to, &stored, sizeof stored);
  }
}

// Touches the first `count` elements alone, or a whole vector if there are more. Other lanes are 0.
template <class V, class S>
RCNN_INLINE V load_first(const S* from, int64_t count) {
  if (count >= kLanes<V>) return load<V>(from);
  static_assert(kLanes<V> * sizeof(S) <= 64);
  alignas(64) S padded[64 / sizeof(S)] = {};
#ifdef __AVX512F__
  _mm512_store_si512(padded, _mm512_maskz_loadu_epi8((1ull << count * sizeof(S)) - 1, from));
#else
  if (count > 0) memcpy(padded, from, count * sizeof(S));  // an empty tensor's `from` is null
#endif
  return load<V>(padded);
}

template <class S, class V>
RCNN_INLINE void store_first(S* to, V value, int64_t count) {
  if (count >= kLanes<V>) return store(to, value);
  static_assert(kLanes<V> * sizeof(S) <= 64);
  alignas(64) S padded[64 / sizeof(S)] = {};
  store(padded, value);
#ifdef __AVX512F__
  _mm512_mask_storeu_epi8(to, (1ull << count * sizeof(S)) - 1, _mm512_load_si512(padded));
#else
  for (int lane = 0; lane < kLanes<V>; ++lane) {
    if (lane < count) to[lane] = padded[lane];
  }
#endif
}

// Copies whole, aligned cache lines without first reading them into the cache. The thread calls
// `finish_streaming` before another may read them.
inline void stream_lines(void* to, const void* from, int64_t bytes) {
#if defined(__AVX512F__)
  for (int64_t i = 0; i < bytes / 64; ++i) {
    _mm512_stream_si512(static_cast<__m512i*>(to) + i, static_cast<const __m512i*>(from)[i]);
  }
#elif defined(__AVX2__)
  for (int64_t i = 0; i < bytes / 32; ++i) {
    _mm256_stream_si256(static_cast<__m256i*>(to) + i, static_cast<const __m256i*>(from)[i]);
  }
#elif defined(__SSE2__)
  for (int64_t i = 0; i < bytes / 16; ++i) {
    _mm_stream_si128(static_cast<__m128i*>(to) + i, static_cast<const __m128i*>(from)[i]);
  }
#else
  memcpy(to, from, bytes);
#endif
}

inline void finish_streaming() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

// Bit i is set where a comparison holds in lane i.
template <class Mask>
RCNN_INLINE uint32_t lanes_where(Mask mask) {
  [[maybe_unused]] constexpr bool kNarrow = sizeof(Lane<Mask>) == 4;
#if defined(__AVX512F__)
  return kNarrow ? _mm512_movepi32_mask(__m512i(mask)) : _mm512_movepi64_mask(__m512i(mask));
#elif defined(__AVX2__)
  return kNarrow ? _mm256_movemask_ps(__m256(mask)) : _mm256_movemask_pd(__m256d(mask));
#elif defined(__SSE2__)
  return kNarrow ? _mm_movemask_ps(__m128(mask)) : _mm_movemask_pd(__m128d(mask));
#else
  uint32_t bits = 0;
  for (int lane = 0; lane < kLanes<Mask>; ++lane) bits |= uint32_t(mask[lane]) & 1u << lane;
  return bits;
#endif
}

// Bit i is set where a[i] > b[i].
template <class V>
RCNN_INLINE uint32_t lanes_greater(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Lane<V>) == 4) return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
  if constexpr (sizeof(Lane<V>) == 8) return _mm512_cmp_pd_mask(a, b, _CMP_GT_OQ);
#else
  return lanes_where(a > b);
#endif
}

// A bit for each of the first `count` lanes, or for all if there are fewer.
template <class V>
RCNN_INLINE uint32_t first_lanes(int64_t count) {
  return (1u << smaller<int64_t>(kLanes<V>, count)) - 1;
}

// Folds the lanes from first to last.
template <class V, class Combine>
RCNN_INLINE Lane<V> fold_lanes(V vector, Combine combine) {
  Lane<V> result = vector[0];
  for (int lane = 1; lane < kLanes<V>; ++lane) result = combine(result, vector[lane]);
  return result;
}

// Lane i of the result is lane `Pattern::source(i)` of `a` followed by `b`.
template <class Pattern, class V, int... I>
RCNN_INLINE V shuffle(V a, V b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(I)...);
#else
  return __builtin_shuffle(a, b, Indices<V>{Pattern::source(I)...});
#endif
}
template <class Pattern, class V>
RCNN_INLINE V shuffle(V a, V b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, kLanes<V>>{});
}

template <int Distance>
struct Butterfly {
  static constexpr int source(int lane) { return lane ^ Distance; }
};

// Of a vector with no NaN.
template <class V, int Distance = kLanes<V> / 2>
RCNN_INLINE Lane<V> least_lane(V vector) {
  vector = smaller(vector, shuffle<Butterfly<Distance>>(vector, vector));
  if constexpr (Distance > 1) return least_lane<V, Distance / 2>(vector);
  return vector[0];
}

}  // namespace rcnn
