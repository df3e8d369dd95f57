// Exact top-k of a score with a sparse term. It has a CPU kernel only.
//
//     score(q, i) = queries[q] . items[i] + (history @ links + direct)[rows[q], i]
#pragma once

#include "common/views.h"

namespace mmrec {

struct SparseRows {
  const int32_t* indptr;  // null if the matrix is absent
  const int32_t* indices;
  const float* values;
};

struct SparseTopk {
  SparseRows history, links, direct;
  const int64_t* rows;
  int64_t columns;           // of the sparse term
  const int64_t* positions;  // optional: each column's row of `items`, or -1 if it is not offered
  const uint8_t* offered;    // optional: whether each row of `items` may be in a result
  Csr exclude;               // optional, in positions
  const int64_t* exclude_rows;
  // Without these four, the score is the sparse term alone, and only its support is ranked.
  View queries, items;
  View dense_scores, dense_indices;  // the top of the inner products alone, under `exclude`
  View scores, indices;

  bool offers(int64_t item) const { return item >= 0 && (!offered || offered[item]); }
};

}  // namespace mmrec
