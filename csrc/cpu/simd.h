// Vectors as wide as the instruction set that this file is being compiled for.
#pragma once

#include <cstring>
#include <utility>

#include "common/views.h"

#if defined(__AVX2__) || defined(__AVX512F__)
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__ARM_NEON)
#include <arm_neon.h>
#endif

#define MMREC_INLINE inline __attribute__((always_inline))

namespace mmrec::MMREC_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int kCount>
struct VectorOf {
  typedef T type __attribute__((vector_size(kCount * sizeof(T))));
};
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);
template <class T, int kCount = kLanes<T>>
using Vec = typename VectorOf<T, kCount>::type;

template <class T>
MMREC_INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

// sum += weight * v, for kernels that must give each other's bits. Where `v` comes from a branch, a
// compiler that is left to itself may fuse the product and the sum in one of them and not in
// another.
MMREC_INLINE void add_product(Vec<float>& sum, float weight, Vec<float> v) {
#if defined(__AVX512F__)
  sum = _mm512_fmadd_ps(splat(weight), v, sum);
#elif defined(__AVX2__)
  sum = _mm256_fmadd_ps(splat(weight), v, sum);
#else
  sum += weight * v;
#endif
}
MMREC_INLINE void add_product(Vec<double>& sum, double weight, Vec<double> v) { sum += weight * v; }

template <class T>
MMREC_INLINE Vec<T> load(const T* from) {
  Vec<T> v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <class T>
MMREC_INLINE void store(T* to, Vec<T> v) {
  std::memcpy(to, &v, sizeof v);
}

// To an aligned address, past the cache. Other threads may not see it until `end_streaming`.
MMREC_INLINE void store_streaming(float* to, Vec<float> v) {
#if defined(__AVX512F__)
  _mm512_stream_ps(to, v);
#elif defined(__AVX2__)
  _mm256_stream_ps(to, v);
#else
  store(to, v);
#endif
}

MMREC_INLINE void end_streaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

// Reads only the first `count` lanes; the others are zero.
template <class T>
MMREC_INLINE Vec<T> load_first(const T* from, int count) {
  [[maybe_unused]] const int words = count * (sizeof(T) / 4);
#if defined(__AVX512F__)
  return (Vec<T>)_mm512_maskz_loadu_epi32((1u << words) - 1, from);
#elif defined(__AVX2__)
  const Vec<int32_t> mask = Vec<int32_t>{0, 1, 2, 3, 4, 5, 6, 7} < words;
  return (Vec<T>)_mm256_maskload_epi32(reinterpret_cast<const int*>(from), (__m256i)mask);
#else
  Vec<T> v{};
  for (int i = 0; i < kLanes<T>; ++i) v[i] = i < count ? from[i] : T(0);
  return v;
#endif
}

// `load_first` for any count.
template <class T>
MMREC_INLINE Vec<T> load_up_to(const T* from, int64_t count) {
  return count >= kLanes<T> ? load(from) : count > 0 ? load_first(from, count) : Vec<T>{};
}

template <class T>
MMREC_INLINE void store_first(T* to, Vec<T> v, int count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi32(to, (1u << count * (sizeof(T) / 4)) - 1, (__m512i)v);
#else
  for (int i = 0; i < kLanes<T>; ++i) {
    if (i < count) to[i] = v[i];
  }
#endif
}

template <class T, int kCount = kLanes<T>>
MMREC_INLINE T sum_lanes(Vec<T, kCount> v) {
  if constexpr (kCount == 2) {
    return v[0] + v[1];
  } else {
    Vec<T, kCount / 2> halves[2];
    std::memcpy(halves, &v, sizeof v);
    return sum_lanes<T, kCount / 2>(halves[0] + halves[1]);
  }
}

// The first or second halves of a and b, lane by lane in turn.
template <class T, int kHalf, size_t... kLane>
MMREC_INLINE Vec<T> zip(Vec<T> a, Vec<T> b, std::index_sequence<kLane...>) {
  return Vec<T>{(kLane % 2 ? b : a)[kHalf * kLanes<T> / 2 + kLane / 2]...};
}

template <class T>
MMREC_INLINE void transpose_square(Vec<T> (&rows)[kLanes<T>]) {
  constexpr auto kAll = std::make_index_sequence<kLanes<T>>();
#pragma GCC unroll 4
  for (int round = 1; round < kLanes<T>; round *= 2) {
    Vec<T> zipped[kLanes<T>];
#pragma GCC unroll 8
    for (int r = 0; r < kLanes<T> / 2; ++r) {
      zipped[2 * r] = zip<T, 0>(rows[r], rows[r + kLanes<T> / 2], kAll);
      zipped[2 * r + 1] = zip<T, 1>(rows[r], rows[r + kLanes<T> / 2], kAll);
    }
#pragma GCC unroll 16
    for (int r = 0; r < kLanes<T>; ++r) rows[r] = zipped[r];
  }
}

MMREC_INLINE Vec<double> load_wide(const double* from) { return load(from); }
MMREC_INLINE Vec<double> load_wide(const float* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
#elif defined(__AVX2__)
  return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
  return Vec<double>{from[0], from[1]};
#endif
}

// The inner product in float64. The order of the sum depends on the width alone.
template <class A, class B>
MMREC_INLINE double wide_dot(const A* a, const B* b, int64_t width) {
  constexpr int kStep = kLanes<double>;
  Vec<double> sums[4] = {};
  int64_t c = 0;
  for (; c + 4 * kStep <= width; c += 4 * kStep) {
    for (int v = 0; v < 4; ++v) {
      sums[v] += load_wide(a + c + v * kStep) * load_wide(b + c + v * kStep);
    }
  }
  for (; c + kStep <= width; c += kStep) sums[0] += load_wide(a + c) * load_wide(b + c);
  double sum = sum_lanes<double>((sums[0] + sums[1]) + (sums[2] + sums[3]));
  for (; c < width; ++c) sum += static_cast<double>(a[c]) * b[c];
  return sum;
}

// Bit i is set where a[i] >= b[i], and so never for a NaN.
MMREC_INLINE uint64_t at_least(Vec<float> a, Vec<float> b) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ));
#elif defined(__SSE2__)
  return _mm_movemask_ps(_mm_cmpge_ps(a, b));
#else
  const Vec<int32_t> bits = (a >= b) & Vec<int32_t>{1, 2, 4, 8};
  return sum_lanes<int32_t>(bits);
#endif
}

// On x86, one instruction makes twice as many int16 products as float32 ones. On Arm it does not.
#ifdef __SSE2__
constexpr bool kInt16IsFaster = true;
#else
constexpr bool kInt16IsFaster = false;
#endif

// Each 32-bit lane of a and b holds two int16; adds their two products to the lane of `sum`.
// All the lanes of a must be equal.
MMREC_INLINE void add_pair_products(Vec<int32_t>& sum, Vec<int32_t> a, Vec<int32_t> b) {
#if defined(__AVX512VNNI__)
  // With the intrinsic, GCC 12 copies every accumulator on every step.
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__AVX512F__)
  sum += (Vec<int32_t>)_mm512_madd_epi16((__m512i)a, (__m512i)b);
  asm("" : "+v"(sum));
#elif defined(__AVX2__)
  asm("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16((__m256i)a, (__m256i)b)));
#elif defined(__SSE2__)
  sum += (Vec<int32_t>)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(__ARM_NEON)
  const int16x4_t pair = vreinterpret_s16_s32(vset_lane_s32(a[0], int32x2_t{}, 0));
  sum = vmlal_lane_s16(vmlal_lane_s16(sum, vmovn_s32(b), pair, 0), vshrn_n_s32(b, 16), pair, 1);
#else
  const auto low = [](Vec<int32_t> v) { return (Vec<int32_t>)((Vec<uint32_t>)v << 16) >> 16; };
  sum += low(a) * low(b) + (a >> 16) * (b >> 16);
#endif
}

MMREC_INLINE void prefetch(const void* from, int64_t bytes) {
  for (int64_t b = 0; b < bytes; b += 64) __builtin_prefetch(static_cast<const char*>(from) + b);
}

}  // namespace mmrec::MMREC_ISA
