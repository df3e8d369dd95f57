// Multi-head self-attention over each user's history, and then the mean over its slots.
//
// A row is one head of one user. Its keys and values are copied to scratch with a column per slot,
// so the lanes run across slots. A lane reads only the columns that it wrote, and needs no barrier.
#pragma once

#include "common/rows.h"

namespace mmrec {

struct HistoryAttention {
  View slots;              // a row per user and slot: its query, key and value, each head by head
  const int64_t* history;  // per user and slot: negative if the slot is empty
  int64_t length;          // slots per user
  int64_t padded;          // a multiple of any vector's lanes, and at least `length`
  int64_t heads;
  View kept;     // optional, a row per user, head and query: dropout's factor for each key
  View scratch;  // a row per user and head
  View grad;     // of the result. If it is given, `out` gets the gradient of `slots`.
  View out;

  MMREC_SHARED int64_t count() const { return scratch.rows; }
  int64_t cost() const { return slots.rows * length * slots.cols; }
  DType dtype() const { return slots.dtype; }

  template <class Lanes, class T = typename Lanes::Real>
  MMREC_ROW void run(Lanes lanes, int64_t row) const {
    using Values = typename Lanes::Values;
    constexpr T kNone = -INFINITY;
    const int64_t user = row / heads, width = slots.cols / 3, depth = width / heads;
    const int64_t head = row % heads * depth, first = user * length;
    const bool backward = grad.data != nullptr;
    T *masks = scratch.row<T>(row), *shares = masks + padded, *weights = shares + padded;
    T *weight_grads = weights + padded, *keys = weight_grads + padded;
    T *values = keys + depth * padded, *key_grads = values + depth * padded;
    const T* result_grad = backward ? grad.row<T>(user) + head : nullptr;
    const T scale = 1 / std::sqrt(static_cast<T>(depth));

    lanes.spread(padded, [&](int64_t s) {
      const bool filled = s < length && history[first + s] >= 0;
      const T* from = slots.row<T>(first + lesser(s, length - 1)) + head;
      T product = 0;
      for (int64_t c = 0; c < depth; ++c) {
        keys[c * padded + s] = filled ? scale * from[width + c] : 0;
        values[c * padded + s] = filled ? from[2 * width + c] : 0;
        if (!backward) continue;
        key_grads[c * padded + s] = 0;
        product += values[c * padded + s] * result_grad[c];
      }
      masks[s] = filled ? 0 : kNone;
      weights[s] = 0;
      weight_grads[s] = product;
    });
    int64_t filled = 0;
    for (int64_t s = 0; s < length; ++s) filled += history[first + s] >= 0;

    for (int64_t q = 0; q < length; ++q) {
      const T* query = slots.row<T>(first + q) + head;
      T* query_grad = backward ? out.row<T>(first + q) + head : nullptr;
      if (history[first + q] < 0) {
        if (backward) clear_row(lanes, query_grad, depth);
        continue;
      }
      Values most = kNone + Values{}, total{}, mean{};
      lanes.each(padded, [&](auto at) {
        Values score = at.load(masks);
        for (int64_t c = 0; c < depth; ++c) score += query[c] * at.load(keys + c * padded);
        at.store(shares, score);
        most = score > most ? score : most;
      });
      const T top = lanes.most(most);
      lanes.each(padded, [&](auto at) {
        const Values share = lanes.exp(at.load(shares) - top);
        at.store(shares, share);
        total += share;
      });
      const T inverse = 1 / lanes.sum(total), part = inverse / filled;
      const T* factors = kept.data ? kept.row<T>(row * length + q) : nullptr;
      const auto factor = [&](auto at) { return factors ? at.load(factors) : 1 + Values{}; };
      lanes.each(length, [&](auto at) {
        const Values weight = part * at.load(shares) * factor(at);
        at.store(weights, at.load(weights) + weight);
        mean += weight * at.load(weight_grads);
      });
      if (!backward) continue;

      // The shares become the gradients of the scores. Those of the padding stay 0.
      const T shift = lanes.sum(mean) * inverse;
      lanes.each(length, [&](auto at) {
        at.store(shares, at.load(shares) * (part * factor(at) * at.load(weight_grads) - shift));
      });
      for (int64_t c = 0; c < depth; ++c) {
        Values sum{};
        const T step = scale * query[c];
        lanes.each(padded, [&](auto at) {
          const Values slope = at.load(shares);
          sum += slope * at.load(keys + c * padded);
          at.store(key_grads + c * padded, at.load(key_grads + c * padded) + step * slope);
        });
        query_grad[c] = lanes.sum(sum);
      }
    }

    if (backward) {
      return lanes.spread(length, [&](int64_t s) {
        T* to = out.row<T>(first + s) + head;
        for (int64_t c = 0; c < depth; ++c) {
          to[width + c] = key_grads[c * padded + s];
          to[2 * width + c] = weights[s] * result_grad[c];
        }
      });
    }
    for (int64_t c = 0; c < depth; ++c) {
      Values sum{};
      lanes.each(padded, [&](auto at) { sum += at.load(weights) * at.load(values + c * padded); });
      out.row<T>(user)[head + c] = lanes.sum(sum);
    }
  }
};

}  // namespace mmrec
