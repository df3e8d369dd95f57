// The softmax loss of each user's edges, between the dense products of ops/softmax.py.
//
// With Z a user's sum of exp(score) over the items, each of its edges costs log Z - score. Z is the
// exact sum over the user's own items, plus a weighted sum over those candidates that are not.
#pragma once

#include "common/rows.h"
#include "common/sampling.h"

namespace mmrec {

// The draws that choose the candidates.
struct Uniforms {
  const int64_t* seed;
  View out;

  MMREC_SHARED int64_t count() const { return out.rows; }
  int64_t cost() const { return out.rows; }
  DType dtype() const { return out.dtype; }

  template <class Lanes, class T = typename Lanes::Real>
  MMREC_ROW void run(Lanes, int64_t row) const {
    out.as<T>()[row] = uniform_of(random_bits(*seed, row));
  }
};

// Row b of `scores` is users[b] against the candidates. It becomes the gradient of that user's
// loss, and `user_grads` gets the part of the user's own gradient that is due to its edges.
struct SoftmaxUsers {
  Csr graph;
  const int64_t* users;
  View user_table;
  View item_table;
  const int64_t* candidates;  // ascending, perhaps with repeats; without them, every item
  View scores;
  View logs;    // log Z, at the user's own number
  View losses;  // summed over the user's edges
  View user_grads;
  Faults faults;

  MMREC_SHARED int64_t count() const { return scores.rows; }
  int64_t cost() const { return scores.rows * (scores.cols * 4 + user_table.cols); }
  DType dtype() const { return scores.dtype; }

  template <class Lanes, class T = typename Lanes::Real>
  MMREC_ROW void run(Lanes lanes, int64_t b) const {
    const int64_t user = users[b], width = user_table.cols, columns = scores.cols;
    T *score = scores.row<T>(b), *grad = user_grads.row<T>(b);
    clear_row(lanes, grad, width);
    const bool sound = faults.in_range(Fault::kUser, user, graph.rows);
    const int64_t degree = sound ? graph.indptr[user + 1] - graph.indptr[user] : 0;
    if (degree == 0) {
      losses.as<T>()[b] = sound ? 0 : NAN;
      return clear_row(lanes, score, columns);
    }
    const int32_t* own = graph.indices + graph.indptr[user];

    // The edges' sum is rescaled whenever the maximum rises, so each item is read once.
    const T* query = user_table.row<T>(user);
    T top = -INFINITY;
    double total = 0, edge_scores = 0;
    for (int64_t e = 0; e < degree; ++e) {
      const T value = row_dot(lanes, query, item_table.row<T>(own[e]), width);
      const T ratio = lanes.exp_once(-std::fabs(value - top));
      total = value > top ? total * ratio + 1 : total + ratio;
      top = greater(top, value);
      edge_scores += value;
    }

    auto most = top + typename Lanes::Values{};
    lanes.each(columns, [&](auto at) {
      const auto value = at.load(score, top);
      most = value > most ? value : most;
    });
    const T shift = lanes.most(most);
    lanes.spread(degree, [&](int64_t e) {
      const int64_t item = own[e];
      if (candidates == nullptr) return void(score[item] = -INFINITY);
      int64_t c = partition_point(columns, [&](int64_t i) { return candidates[i] < item; });
      for (; c < columns && candidates[c] == item; ++c) score[c] = -INFINITY;
    });
    lanes.sync();
    total *= lanes.exp_once(top - shift);
    for (int64_t first = 0; first < columns; first += kStretch) {
      typename Lanes::Values sum{};
      lanes.each(lesser(columns - first, +kStretch), [&](auto at) {
        const auto value = lanes.exp(at.load(score + first, T(-INFINITY)) - shift);
        at.store(score + first, value);
        sum += value;
      });
      total += lanes.sum(sum);
    }
    const double log_z = shift + std::log(total);
    logs.as<double>()[user] = log_z;
    losses.as<T>()[b] = degree * log_z - edge_scores;
    scale_row(lanes, score, static_cast<T>(degree / total), score, columns);
    for (int64_t e = 0; e < degree; ++e) {
      const T* item = item_table.row<T>(own[e]);
      add_row(lanes, grad, slope(lanes, query, item, width, degree, log_z), item, width);
    }
  }

  // The derivative of a user's loss by the score of one of its own items.
  template <class Lanes, class T>
  MMREC_ROW static T slope(Lanes lanes, const T* user, const T* item, int64_t width, int64_t degree,
                           double log_z) {
    return degree * lanes.exp_once(static_cast<T>(row_dot(lanes, user, item, width) - log_z)) - 1;
  }

  static constexpr int64_t kStretch = 1024;  // terms summed apart; whole warps and vectors
};

// Adds to each item's gradient the part that is due to its edges from the users of the batch.
struct SoftmaxItems {
  Csr graph;
  Csr transpose;
  const int32_t* repeats;  // how often each user is in the batch
  View user_table;
  View item_table;
  View logs;
  View item_grads;

  MMREC_SHARED int64_t count() const { return transpose.rows; }
  int64_t cost() const { return transpose.edges * 8; }
  DType dtype() const { return item_table.dtype; }

  template <class Lanes, class T = typename Lanes::Real>
  MMREC_ROW void run(Lanes lanes, int64_t item) const {
    const int32_t* users = transpose.indices + transpose.indptr[item];
    const int64_t width = item_table.cols;
    lanes.where(
        transpose.indptr[item + 1] - transpose.indptr[item],
        [&](int64_t e) { return repeats[users[e]] > 0; },
        [&](int64_t e) {
          const int64_t user = users[e], degree = graph.indptr[user + 1] - graph.indptr[user];
          const T* query = user_table.row<T>(user);
          const T slope = SoftmaxUsers::slope(lanes, query, item_table.row<T>(item), width, degree,
                                              logs.as<double>()[user]);
          add_row(lanes, item_grads.row<T>(item), repeats[user] * slope, query, width);
        });
  }
};

}  // namespace mmrec
