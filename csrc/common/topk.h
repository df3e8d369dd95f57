// What a search is, and how both devices order, bound and exclude its results.
//
// A low-precision product of unit rows gives each pair a value within `error` of its cosine. With
// the item's weight, its length over the longest item's, the pair's score lies in
//     [upper - 2 * error * weight, upper],   upper = (value + error) * weight,
// in units that are the same for all items of one query. A query's floor is a value that k lower
// bounds reach, so a pair whose upper bound is below the floor is not among the best k. What is
// left is rescored from the original rows in float64, and rounded once.
#pragma once

#include <cfloat>
#include <cmath>

#include "common/sampling.h"

namespace mmrec {

// Each row's length and a fingerprint that identical rows share, both float64.
struct MeasureRows {
  View x;
  View norms;
  View fingerprints;
};

// A fingerprint is the row's inner product with these fixed numbers.
MMREC_SHARED double fingerprint_weight(int64_t column) {
  return static_cast<double>(random_bits(0, column) >> 11) * 0x1p-53 + 0.5;
}

// The items that one query may not return.
struct Skipped {
  const int32_t* items;
  int64_t count;
  int64_t self;

  // How many of `items` lie below this one.
  MMREC_SHARED int64_t below(int64_t item) const {
    return partition_point(count, [&](int64_t i) { return items[i] < item; });
  }
  MMREC_SHARED bool has(int64_t item) const {
    const int64_t at = below(item);
    return item == self || (at < count && items[at] == item);
  }
};

struct Search {
  View queries;
  View items;
  const double* query_norms;
  const double* item_norms;
  const float* weights;         // NaN for an item that cannot be in any result
  Csr exclude;                  // optional
  const int64_t* exclude_rows;  // optional: each query's row of `exclude`
  int64_t first_item;  // -1, or the queries are the items from it on: score by cosine, skip oneself
  View scores;
  View indices;
  View among = {};  // optional, for the scan alone: the only rows of `items` to look at

  MMREC_SHARED bool neighbors() const { return first_item >= 0; }
  MMREC_SHARED int k() const { return static_cast<int>(lesser(scores.cols, items.rows)); }

  MMREC_SHARED Skipped skipped(int64_t query) const {
    if (exclude.indptr == nullptr) return {nullptr, 0, neighbors() ? first_item + query : -1};
    const int32_t* row = exclude.indptr + (exclude_rows ? exclude_rows[query] : query);
    return {exclude.indices + row[0], row[1] - row[0], -1};
  }

  // A zero query ties with every item, so it takes none through the filter: see write_zero_query.
  MMREC_SHARED float first_floor(int64_t query) const {
    return query_norms[query] > 0 ? -FLT_MAX : INFINITY;
  }

  template <class T>
  MMREC_SHARED T score(int64_t query, int64_t item, double dot) const {
    if (!neighbors()) return static_cast<T>(dot);
    const double lengths = query_norms[query] * item_norms[item];
    return lengths > 0 ? static_cast<T>(greater(-1.0, lesser(1.0, dot / lengths))) : T(0);
  }

  template <class T>
  MMREC_SHARED void write(int64_t query, int64_t rank, T value, int64_t item) const {
    scores.row<T>(query)[rank] = value;
    indices.row<int64_t>(query)[rank] = item;
  }

  template <class T>
  MMREC_SHARED void write_padding(int64_t query, int64_t from) const {
    for (int64_t rank = from; rank < scores.cols; ++rank) write<T>(query, rank, -INFINITY, -1);
  }

  template <class T>
  MMREC_SHARED void write_zero_query(int64_t query) const {
    const Skipped skip = skipped(query);
    int64_t rank = 0;
    for (int64_t item = 0; item < items.rows && rank < scores.cols; ++item) {
      if (!skip.has(item)) write<T>(query, rank++, 0, item);
    }
    write_padding<T>(query, rank);
  }
};

// Best first; ties go to the lower index.
template <class T>
MMREC_SHARED bool ranks_before(T score, int32_t item, T other_score, int32_t other_item) {
  return (score > other_score) | ((score == other_score) & (item < other_item));
}

// The constant covers weights so small that they underflow.
template <class Floats>
MMREC_SHARED Floats lower_bound_of(Floats upper, float error, Floats weight) {
  return upper - 2 * error * weight - 1e-24f;
}

// A shortlist that pruning leaves longer than this holds near-ties, which only rescoring can part.
MMREC_SHARED int64_t crowded_above(int64_t k, int64_t capacity) { return (k + capacity) / 2; }

}  // namespace mmrec
