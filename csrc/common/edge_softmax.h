// A softmax over each row's edges.
#pragma once

#include "common/rows.h"

namespace mmrec {

// out = the softmax of `x` within each row. If `grad` is given, `x` is that softmax instead, and
// `out` gets the gradient of its scores. A row whose scores are all -inf gets zeros.
struct EdgeSoftmax {
  Csr graph;
  View x;
  View grad;
  View out;

  MMREC_SHARED int64_t count() const { return graph.rows; }
  int64_t cost() const { return graph.edges * 8 + graph.rows * 32; }
  DType dtype() const { return x.dtype; }

  template <class Lanes, class T = typename Lanes::Real>
  MMREC_ROW void run(Lanes lanes, int64_t row) const {
    constexpr T kNone = -INFINITY;
    const int64_t begin = graph.indptr[row], degree = graph.indptr[row + 1] - begin;
    const T* from = x.as<T>() + begin;
    T* to = out.as<T>() + begin;
    if (grad.data != nullptr) {
      const T* grads = grad.as<T>() + begin;
      const T mean = sum_row(lanes, degree, [&](auto at, int64_t first) {
        return at.load(from + first) * at.load(grads + first);
      });
      return lanes.each(degree,
                        [&](auto at) { at.store(to, at.load(from) * (at.load(grads) - mean)); });
    }
    auto most = kNone + typename Lanes::Values{};
    lanes.each(degree, [&](auto at) {
      const auto score = at.load(from, kNone);
      most = score > most ? score : most;
    });
    const T top = lanes.most(most), shift = top == kNone ? 0 : top;
    const double total = sum_row(lanes, degree, [&](auto at, int64_t first) {
      const auto value = lanes.exp(at.load(from + first, kNone) - shift);
      at.store(to + first, value);
      return value;
    });
    scale_row(lanes, to, static_cast<T>(total == 0 ? 0 : 1 / total), to, degree);
  }
};

template <>
inline constexpr bool kGraphRows<EdgeSoftmax> = true;

}  // namespace mmrec
