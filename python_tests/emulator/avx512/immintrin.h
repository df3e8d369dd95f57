// The AVX-512 intrinsics of csrc/cpu/simd.h, one lane at a time, so that the kernels' 64-byte forms
// can be tested on any processor. The rest of their vector code is GCC's, which needs no such help.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>

// Only simd.h's hint to the register allocator uses this, and it would need a 64-byte register.
#define asm(...)

typedef float __m256 __attribute__((vector_size(32)));
typedef float __m512 __attribute__((vector_size(64)));
typedef double __m512d __attribute__((vector_size(64)));
typedef int32_t __m512i __attribute__((vector_size(64)));

constexpr int _CMP_GE_OQ = 0x1d;

inline __m256 _mm256_loadu_ps(const float* from) {
  __m256 v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

// It rounds twice, since a fused one in software would slow the tests down.
inline __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) { return a * b + c; }

inline void _mm512_stream_ps(float* to, __m512 v) {
  if (reinterpret_cast<uintptr_t>(to) % 64 != 0) std::abort();  // as the processor would fault
  std::memcpy(to, &v, sizeof v);
}

inline __m512i _mm512_maskz_loadu_epi32(uint16_t mask, const void* from) {
  __m512i v{};
  for (int lane = 0; lane < 16; ++lane) {
    if (mask >> lane & 1) v[lane] = static_cast<const int32_t*>(from)[lane];
  }
  return v;
}

inline void _mm512_mask_storeu_epi32(void* to, uint16_t mask, __m512i v) {
  for (int lane = 0; lane < 16; ++lane) {
    if (mask >> lane & 1) static_cast<int32_t*>(to)[lane] = v[lane];
  }
}

inline __m512d _mm512_maskz_cvtps_pd(uint8_t mask, __m256 v) {
  __m512d wide{};
  for (int lane = 0; lane < 8; ++lane) {
    if (mask >> lane & 1) wide[lane] = v[lane];
  }
  return wide;
}

inline uint16_t _mm512_cmp_ps_mask(__m512 a, __m512 b, int comparison) {
  if (comparison != _CMP_GE_OQ) std::abort();
  uint16_t mask = 0;
  for (int lane = 0; lane < 16; ++lane) mask |= (a[lane] >= b[lane]) << lane;
  return mask;
}

inline __m512i _mm512_madd_epi16(__m512i a, __m512i b) {
  __m512i sums;
  for (int lane = 0; lane < 16; ++lane) {
    const int64_t low = static_cast<int16_t>(a[lane]) * static_cast<int16_t>(b[lane]);
    sums[lane] = static_cast<int32_t>(low + (a[lane] >> 16) * (b[lane] >> 16));
  }
  return sums;
}
