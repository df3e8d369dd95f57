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

// e^x = 2^n e^r with |r| <= ln(2) / 2, where Taylor's series to r^7 is good to 1e-8. For x up
// to 80. Results that would be subnormal are 0, and a NaN stays one.
MMREC_INLINE Vec<float> exp_of(Vec<float> x) {
  constexpr float kRound = 0x1.8p23f;  // adding it leaves a whole number in the low bits
  const Vec<float> shifted = x * 1.44269504f + kRound, n = shifted - kRound;
  const Vec<float> r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
  Vec<float> series = splat(1.0f / 5040);
  for (const float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f}) {
    series = series * r + term;
  }
  const Vec<float> power = (Vec<float>)(((Vec<uint32_t>)shifted + 127) << 23);
  return x < -80.0f ? 0.0f : power * (series * r) + power;
}

// x p(x^2) / q(x^2), fitted for the least largest relative error up to 9, past which tanh is 1 in
// float32. With rounding, that error is 4e-7.
MMREC_INLINE Vec<float> tanh_of(Vec<float> x) {
  x = x > 9.0f ? 9.0f : x;
  x = x < -9.0f ? -9.0f : x;
  const Vec<float> square = x * x;
  Vec<float> p = splat(1.34198244e-8f), q = splat(7.80473044e-7f);
  for (const float term : {2.0661264e-5f, 3.49899614e-3f, 0.133839801f, 1.0f})
    p = p * square + term;
  for (const float term : {3.29103845e-4f, 2.58902069e-2f, 0.46717301f, 1.0f})
    q = q * square + term;
  return x * p / q;
}

}  // namespace mmrec::MMREC_ISA
