// Attention over modalities, from each modality's keys on. The products before it are matmul's.
#pragma once

#include "common/rows.h"

namespace mmrec {

constexpr int kMostModalities = 64;

// One table for each modality, all of one shape.
struct ModalTables {
  void* data[kMostModalities];

  template <class T>
  MMREC_SHARED T* row(int64_t modality, int64_t r, int64_t width) const {
    return static_cast<T*>(data[modality]) + r * width;
  }
};

// A modality's values, each through a sigmoid if `gated`.
template <class Lanes, class At, class T>
MMREC_ROW auto value_at(Lanes lanes, At at, const T* row, bool gated) {
  const auto value = at.load(row);
  return gated ? T(0.5) + T(0.5) * lanes.tanh(T(0.5) * value) : value;
}

// out = the sum over m of softmax_m(queries[m] . tanh(keys[m])) values[m]. The keys are replaced by
// their tanh, and `shares` gets each softmax before it is divided by its sum.
struct ModalAttention {
  ModalTables keys;
  ModalTables values;
  View queries;
  bool gated;
  View logits;  // rows x modalities, as is `shares`
  View shares;
  View out;

  MMREC_SHARED int64_t count() const { return out.rows; }
  int64_t cost() const { return out.rows * out.cols * queries.rows * 4; }
  DType dtype() const { return out.dtype; }

  template <class Lanes, class T = typename Lanes::Real>
  MMREC_ROW void run(Lanes lanes, int64_t row) const {
    const int64_t modalities = queries.rows, key_width = queries.cols, width = out.cols;
    T *logit = logits.row<T>(row), *share = shares.row<T>(row), *to = out.row<T>(row);
    T top = -INFINITY, total = 0;
    for (int64_t m = 0; m < modalities; ++m) {
      T* key = keys.row<T>(m, row, key_width);
      const T* query = queries.row<T>(m);
      typename Lanes::Values sum{};
      lanes.each(key_width, [&](auto at) {
        const auto bent = lanes.tanh(at.load(key));
        at.store(key, bent);
        sum += bent * at.load(query);
      });
      top = greater(top, logit[m] = lanes.sum(sum));
    }
    for (int64_t m = 0; m < modalities; ++m) total += share[m] = lanes.exp_once(logit[m] - top);
    const T scale = 1 / total;
    for (int64_t m = 0; m < modalities; ++m) {
      const T *value = values.row<T>(m, row, width), weight = share[m] * scale;
      lanes.each(width, [&](auto at) {
        const auto term = weight * value_at(lanes, at, value, gated);
        at.store(to, m ? at.load(to) + term : term);
      });
    }
  }
};

// The gradients of ModalAttention's keys and values. A run of rows also sums, into its own row of
// `sums`, the gradients of the queries and then those of the keys, which are the gradients of their
// biases.
struct ModalAttentionGradients {
  ModalTables keys;
  ModalTables values;
  ModalTables key_grads;
  ModalTables value_grads;
  View queries;
  bool gated;
  View shares;
  View products;  // scratch, like `shares`
  View grad;
  View sums;

  MMREC_SHARED int64_t count() const { return sums.rows; }
  int64_t cost() const { return grad.rows * grad.cols * queries.rows * 4; }
  DType dtype() const { return grad.dtype; }

  template <class Lanes, class T = typename Lanes::Real>
  MMREC_ROW void run(Lanes lanes, int64_t part) const {
    const int64_t modalities = queries.rows, key_width = queries.cols, width = grad.cols;
    const int64_t length = ceil_div(grad.rows, sums.rows);
    T* totals = sums.row<T>(part);
    for (int64_t m = 0; m < 2 * modalities; ++m)
      clear_row(lanes, totals + m * key_width, key_width);
    for (int64_t row = part * length; row < lesser(grad.rows, (part + 1) * length); ++row) {
      const T *share = shares.row<T>(row), *from = grad.row<T>(row);
      T *dots = products.row<T>(row), total = 0, mean = 0;
      for (int64_t m = 0; m < modalities; ++m) total += share[m];
      const T scale = 1 / total;
      for (int64_t m = 0; m < modalities; ++m) {
        const T *value = values.row<T>(m, row, width), weight = share[m] * scale;
        T* value_grad = value_grads.row<T>(m, row, width);
        typename Lanes::Values sum{};
        lanes.each(width, [&](auto at) {
          const auto passed = value_at(lanes, at, value, gated), change = at.load(from);
          sum += change * passed;
          at.store(value_grad, weight * (gated ? change * passed * (1 - passed) : change));
        });
        mean += weight * (dots[m] = lanes.sum(sum));
      }
      for (int64_t m = 0; m < modalities; ++m) {
        const T slope = share[m] * scale * (dots[m] - mean);
        const T *key = keys.row<T>(m, row, key_width), *query = queries.row<T>(m);
        T *key_grad = key_grads.row<T>(m, row, key_width), *query_sum = totals + m * key_width,
          *key_sum = query_sum + modalities * key_width;
        lanes.each(key_width, [&](auto at) {
          const auto bent = at.load(key), change = slope * at.load(query) * (1 - bent * bent);
          at.store(key_grad, change);
          at.store(query_sum, at.load(query_sum) + slope * bent);
          at.store(key_sum, at.load(key_sum) + change);
        });
      }
    }
  }
};

}  // namespace mmrec
