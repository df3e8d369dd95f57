// Kernels that take one row at a time, written once for both devices.
//
// Such a job has `count()` rows, `cost()` for the CPU to choose its threads by, `dtype()`, and
// `run(lanes, row)`. The lanes are a vector on the CPU. On a GPU they are a warp, or a whole block
// if kLongRows<Job> is true. If kGraphRows<Job> is true, the rows are those of `job.graph`, and
// only its hubs get a whole block.
//   lanes.each(width, body)    calls body(at) across a row. at.load(p) and at.store(p, v) reach the
//                              same elements for the same width, and at.load gives 0 past the end.
//   lanes.sum(v), lanes.most(v)  reduce what was gathered in a Lanes::Values to one number
//   lanes.spread(count, body)  calls body(i) once for each i, on any lane
//   lanes.sync()               lets each lane of a long row read what another has written
//   Lanes::kStretch            how many terms the lanes may sum before rounding errors build up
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

template <class Job>
constexpr bool kLongRows = false;
template <class Job>
constexpr bool kGraphRows = false;

// The sum of what term(at, first) gives across a row. `at` counts from column `first`.
template <class Lanes, class Term>
MMREC_ROW double sum_row(Lanes lanes, int64_t width, Term term) {
  double total = 0;
  for (int64_t first = 0; first < width; first += Lanes::kStretch) {
    typename Lanes::Values sum{};
    lanes.each(lesser(width - first, +Lanes::kStretch), [&](auto at) { sum += term(at, first); });
    total += lanes.sum(sum);
  }
  return total;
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
