// Kernels that take one row at a time, written once for both devices.
//
// Such a job has `count()` rows, `cost()` for the CPU to choose its threads by, `dtype()`, and
// `run(lanes, row)`. The lanes are a vector on the CPU and a warp on a GPU:
//   lanes.each(width, body)     calls body(at) across a row; at.load(p) and at.store(p, v) reach
//   the
//                               same elements for the same width, and at.load gives 0 past the end
//   lanes.sum(v), lanes.most(v) reduce what was gathered in a Lanes::Values to one number
//   lanes.spread(count, body)   calls body(i) once for each i, on any lane
//   lanes.where(count, test, body)  calls body(i) in order, on all lanes, for each i that passes
//   lanes.sync()                lets each lane read what another has written
// Code outside these runs on every lane alike, so it may write a number once, but not update it.
#pragma once

#include <cmath>

#include "common/views.h"

#ifdef __CUDACC__
#define MMREC_ROW __device__ __forceinline__
#else
#define MMREC_ROW inline __attribute__((always_inline))
#endif

namespace mmrec {

template <class Lanes, class T>
MMREC_ROW T row_dot(Lanes lanes, const T* a, const T* b, int64_t width) {
  typename Lanes::Values sum{};
  lanes.each(width, [&](auto at) { sum += at.load(a) * at.load(b); });
  return lanes.sum(sum);
}

// to += factor * from
template <class Lanes, class T>
MMREC_ROW void add_row(Lanes lanes, T* to, T factor, const T* from, int64_t width) {
  lanes.each(width, [&](auto at) { at.store(to, at.load(to) + factor * at.load(from)); });
}

template <class Lanes, class T>
MMREC_ROW void scale_row(Lanes lanes, T* to, T factor, const T* from, int64_t width) {
  lanes.each(width, [&](auto at) { at.store(to, factor * at.load(from)); });
}

template <class Lanes, class T>
MMREC_ROW void clear_row(Lanes lanes, T* to, int64_t width) {
  lanes.each(width, [&](auto at) { at.store(to, typename Lanes::Values{}); });
}

}  // namespace mmrec
