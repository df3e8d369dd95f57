// The sparse products.
#pragma once

#include <array>
#include <vector>

#include "common/views.h"

namespace mmrec {

// out = alpha * (graph @ x) + beta * addend.
struct Spmm {
  Csr graph;
  View weights;
  View x;
  double alpha;
  View addend;  // optional
  double beta;
  View out;
  bool rounded = false;  // the CPU may gather from a bfloat16 copy
};

// out = factor * (graph @ x), over only the edges of the users in a batch. The graph is
// users x items, unless it is `transposed`.
struct BatchSpmm {
  Csr graph;
  bool transposed;
  const int32_t* edge_numbers;  // if transposed: each edge's number in the users x items graph
  const int32_t* repeats;       // how often each user is in the batch
  View weights;                 // in the order of the users x items graph
  View factor;                  // one number
  View x;
  View out;
  const int64_t* places;  // optional, on the CPU: each user's row in a table of some users, or -1

  MMREC_SHARED bool takes_row(int64_t row) const { return transposed || repeats[row] > 0; }
  MMREC_SHARED bool takes_column(int64_t column) const {
    return !transposed || repeats[column] > 0;
  }
  template <class T>
  MMREC_SHARED T weight(int64_t edge) const {
    return weights.as<T>()[transposed ? edge_numbers[edge] : edge];
  }
};

// Over a graph and over its transpose.
using BatchSpmms = std::array<BatchSpmm, 2>;

// out[e] = left[row of e] . right[column of e].
struct Sddmm {
  Csr graph;
  const int32_t* repeats;  // optional: the edges of a row with 0 here are left unwritten
  View left;
  View right;
  View out;
  const int64_t* places;  // optional, on the CPU: where each row that is taken lies in `left`

  MMREC_SHARED bool takes_row(int64_t row) const { return !repeats || repeats[row] > 0; }
};

// outs[i] = sum over l of weights[l] * (layer l of table i). Table i gathers over graph i from the
// other table, or from itself if it is the only one.
struct LayerSum {
  struct Side {
    Csr graph;
    View edge_weights;
    View table;
    View out;
    View rows;  // optional, and only for float32 on the CPU: the ascending rows that `out` has
  };
  std::vector<Side> sides;
  std::vector<double> weights;  // two at least
  bool rounded;                 // the CPU may gather from bfloat16 copies
  bool tables_have_rows;  // `rows` are those of `table` instead, which counts as zero elsewhere

  // Horner's rule for one output, w0 x + g(w1 x + g(w2 x + ...)), as steps that write each row
  // once. The chains of two outputs are independent. Sums of half tables are carried in float32.
  std::vector<Spmm> chain(const Context& context, size_t target) const {
    const Side* of_parity[2] = {&sides[target], &sides[sides.size() - 1 - target]};
    const View& result = sides[target].out;
    const bool wide = result.dtype == DType::kFloat64;
    const DType carried = wide ? DType::kFloat64 : DType::kFloat32;
    View buffers[2] = {result.dtype == carried ? result : View{}, {}};

    const size_t layers = weights.size() - 1;
    std::vector<Spmm> steps;
    for (size_t layer = layers; layer-- > 0;) {
      const Side& side = *of_parity[layer % 2];
      View& buffer = buffers[layer % 2];
      if (layer > 0 && buffer.data == nullptr) {
        const int64_t words = side.out.rows * side.out.cols * (wide ? 2 : 1);
        buffer = {context.allocate<float>(words), side.out.rows, side.out.cols, carried};
      }
      steps.push_back({side.graph, side.edge_weights,
                       steps.empty() ? of_parity[layers % 2]->table : steps.back().out,
                       steps.empty() ? weights[layers] : 1.0,
                       weights[layer] != 0 ? side.table : View{}, weights[layer],
                       layer > 0 ? buffer : result});
    }
    return steps;
  }
};

}  // namespace mmrec
