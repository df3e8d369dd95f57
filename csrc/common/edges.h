// A number for each edge of a graph.
#pragma once

#include "common/rows.h"
#include "common/sampling.h"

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

// When each edge's clock rings: an exponential draw with the edge's weight for its rate. The first
// k to ring are a sample without replacement, in proportion to weight. A draw depends on the seed
// and the edge's two ends alone.
struct RaceEdges {
  Csr graph;
  const float* weights;
  const int64_t* row_numbers;  // optional: in the whole graph, of which these rows are a share
  const int64_t* seed;
  View times;

  MMREC_SHARED int64_t count() const { return graph.rows; }
  int64_t cost() const { return graph.edges * 16; }
  DType dtype() const { return times.dtype; }

  template <class Lanes, class T = typename Lanes::Real>
  MMREC_ROW void run(Lanes lanes, int64_t row) const {
    const int64_t first = graph.indptr[row];
    const uint64_t number = row_numbers ? row_numbers[row] : row;
    lanes.spread(graph.indptr[row + 1] - first, [&](int64_t e) {
      const uint64_t bits = random_bits(*seed, number << 32 | graph.indices[first + e]);
      times.as<T>()[first + e] = -std::log(uniform_of(bits)) / std::fabs(weights[first + e]);
    });
  }
};

}  // namespace mmrec
