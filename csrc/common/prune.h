// The random draws of prune_edges.
#pragma once

#include "common/rows.h"
#include "common/sampling.h"

namespace mmrec {

// Each edge's key is an exponential draw whose rate is the edge's weight. The k edges with the
// lowest keys are a sample without replacement, in proportion to weight. A draw depends only on the
// seed and the edge's two ends.
struct PruneEdges {
  Csr graph;
  const float* weights;
  const int64_t* row_numbers;  // optional: in the whole graph, of which these rows are a share
  const int64_t* seed;
  View keys;

  MMREC_SHARED int64_t count() const { return graph.rows; }
  int64_t cost() const { return graph.edges * 16; }
  DType dtype() const { return keys.dtype; }

  template <class Lanes, class T = typename Lanes::Real>
  MMREC_ROW void run(Lanes lanes, int64_t row) const {
    const int64_t first = graph.indptr[row];
    const uint64_t number = row_numbers ? row_numbers[row] : row;
    lanes.spread(graph.indptr[row + 1] - first, [&](int64_t e) {
      const uint64_t bits = random_bits(*seed, number << 32 | graph.indices[first + e]);
      keys.as<T>()[first + e] = -std::log(uniform_of(bits)) / std::fabs(weights[first + e]);
    });
  }
};

template <>
inline constexpr bool kGraphRows<PruneEdges> = true;

}  // namespace mmrec
