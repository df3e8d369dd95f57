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

// Row b of `scores` is users[b] against the candidates. It becomes the gradient of that user's loss
// by those scores, and `slopes` gets the gradient by the scores of the user's edges.
struct SoftmaxLoss {
  Csr graph;
  const int64_t* users;
  const int32_t* repeats;     // how often each user is in the batch
  const int64_t* candidates;  // ascending, perhaps with repeats; without them, every item
  View edge_scores;
  View edge_weights;  // optional: what each edge's loss is multiplied by
  View scores;
  View losses;  // summed over the user's edges
  View slopes;  // summed over the user's repeats, each of which writes the same numbers
  Faults faults;

  MMREC_SHARED int64_t count() const { return scores.rows; }
  int64_t cost() const { return scores.rows * scores.cols * 4; }
  DType dtype() const { return scores.dtype; }

  template <class Lanes, class T = typename Lanes::Real>
  MMREC_ROW void run(Lanes lanes, int64_t b) const {
    constexpr T kNone = -INFINITY;
    const int64_t user = users[b], columns = scores.cols;
    T* score = scores.row<T>(b);
    const bool sound = faults.in_range(Fault::kUser, user, graph.rows);
    const int64_t degree = sound ? graph.indptr[user + 1] - graph.indptr[user] : 0;
    if (degree == 0) {
      losses.as<T>()[b] = sound ? 0 : NAN;
      return clear_row(lanes, score, columns);
    }
    const int32_t* own = graph.indices + graph.indptr[user];
    const T* own_score = edge_scores.as<T>() + graph.indptr[user];

    T top = kNone;
    lanes.spread(degree, [&](int64_t e) {
      top = greater(top, own_score[e]);
      const int64_t item = own[e];
      if (candidates == nullptr) return void(score[item] = kNone);
      int64_t c = partition_point(columns, [&](int64_t i) { return candidates[i] < item; });
      for (; c < columns && candidates[c] == item; ++c) score[c] = kNone;
    });
    lanes.sync();
    auto most = top + typename Lanes::Values{};
    lanes.each(columns, [&](auto at) {
      const auto value = at.load(score, kNone);
      most = value > most ? value : most;
    });
    const T shift = lanes.most(most);

    double total = sum_row(lanes, columns, [&](auto at, int64_t first) {
      const auto value = lanes.exp(at.load(score + first, kNone) - shift);
      at.store(score + first, value);
      return value;
    });
    total += sum_row(lanes, degree, [&](auto at, int64_t first) {
      return lanes.exp(at.load(own_score + first, kNone) - shift);
    });
    const T* weight = edge_weights.data ? edge_weights.as<T>() + graph.indptr[user] : nullptr;
    const double mass =
        weight == nullptr ? degree : sum_row(lanes, degree, [&](auto at, int64_t first) {
          return at.load(weight + first);
        });
    const T scale = mass / total, times = repeats[user];
    scale_row(lanes, score, scale, score, columns);
    T* slope = slopes.as<T>() + graph.indptr[user];
    const double gaps = sum_row(lanes, degree, [&](auto at, int64_t first) {
      const auto gap = shift - at.load(own_score + first, shift);
      const auto own_weight = weight ? at.load(weight + first) : typename Lanes::Values{} + 1;
      at.store(slope + first, times * (scale * lanes.exp(-gap) - own_weight));
      return own_weight * gap;
    });
    losses.as<T>()[b] = mass * std::log(total) + gaps;
  }
};

template <>
inline constexpr bool kLongRows<SoftmaxLoss> = true;

}  // namespace mmrec
