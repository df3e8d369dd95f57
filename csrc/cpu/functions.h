// Elementary functions of whole vectors.
#pragma once

#include <cmath>

#include "cpu/simd.h"

namespace mmrec::MMREC_ISA {

MMREC_INLINE Vec<double> exp_of(Vec<double> x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = std::exp(x[lane]);
  return x;
}

MMREC_INLINE Vec<double> tanh_of(Vec<double> x) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = std::tanh(x[lane]);
  return x;
}

// e^x as power * (1 + rest): 2^n e^r with |r| <= ln(2) / 2, where Taylor's series to r^7 is good to
// 1e-8. For x from -80 to 80.
struct Exponential {
  Vec<float> power;
  Vec<float> rest;

  MMREC_INLINE explicit Exponential(Vec<float> x) {
    constexpr float kRound = 0x1.8p23f;  // adding it leaves a whole number in the low bits
    const Vec<float> shifted = x * 1.44269504f + kRound, n = shifted - kRound;
    const Vec<float> r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    Vec<float> series = splat(1.0f / 5040);
    for (const float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f}) {
      series = series * r + term;
    }
    power = (Vec<float>)(((Vec<uint32_t>)shifted + 127) << 23);
    rest = series * r;
  }
};

// Results that would be subnormal are 0, and a NaN stays one.
MMREC_INLINE Vec<float> exp_of(Vec<float> x) {
  const Exponential e(x);
  return x < -80.0f ? 0.0f : e.power * e.rest + e.power;
}

// From e^2x - 1, so that small arguments keep their digits.
MMREC_INLINE Vec<float> tanh_of(Vec<float> x) {
  const Exponential e(2 * (x > 10.0f ? 10.0f : x < -10.0f ? -10.0f : x));
  const Vec<float> less_one = e.power * e.rest + (e.power - 1);
  return less_one / (less_one + 2);
}

}  // namespace mmrec::MMREC_ISA
