// A graph's normalised edge weights.
#pragma once

#include "common/rows.h"

namespace mmrec {

// weights[e] = row_scales[row of e] * column_scales[column of e], rounded once from float64.
struct ScaleEdges {
  Csr graph;
  const double* row_scales;
  const double* column_scales;
  View weights;

  MMREC_SHARED int64_t count() const { return graph.rows; }
  int64_t cost() const { return graph.edges * 2; }
  DType dtype() const { return weights.dtype; }

  template <class Lanes, class T = typename Lanes::Real>
  MMREC_ROW void run(Lanes lanes, int64_t row) const {
    const int64_t first = graph.indptr[row];
    lanes.spread(graph.indptr[row + 1] - first, [&](int64_t e) {
      weights.as<T>()[first + e] = row_scales[row] * column_scales[graph.indices[first + e]];
    });
  }
};

template <>
inline constexpr bool kGraphRows<ScaleEdges> = true;

}  // namespace mmrec
