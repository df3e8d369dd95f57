// BPR over one user table and several item tables that share their triples.
#pragma once

#include <cmath>
#include <vector>

#include "common/sampling.h"

namespace mmrec {

struct Triples {
  const int64_t* users;
  const int64_t* positives;
  int64_t* negatives;  // -1 marks a triple with a fault, which nothing may read through
  int64_t count;
};

// Checks a batch and settles its negatives: those given, or else fresh draws.
struct TripleSource {
  const int64_t* given;
  Sampler sampler;
  Faults faults;

  MMREC_SHARED int64_t negative(const Triples& triples, int64_t b, int64_t users,
                                int64_t items) const {
    if (!faults.in_range(Fault::kUser, triples.users[b], users)) return -1;
    if (!faults.in_range(Fault::kPositive, triples.positives[b], items)) return -1;
    if (given == nullptr) return sampler.draw(triples.users[b], b, faults);
    return faults.in_range(Fault::kNegative, given[b], items) ? given[b] : -1;
  }
};

struct BprLoss {
  View user_table;
  std::vector<View> item_tables;
  double modal_weight;  // of every table but the first
  View weights;         // optional: of each triple
  Triples triples;
  TripleSource source;
  View slopes;  // tables x batch: d loss / d margin
  View loss;
};

struct BprLossGradients {
  View user_table;
  std::vector<View> item_tables;
  Triples triples;
  View slopes;
  View loss_grad;
  View user_grad;  // each gradient is optional
  std::vector<View> item_grads;
};

template <class T>
struct BprTerm {
  T loss;
  T slope;
};

template <class T>
MMREC_SHARED T triple_weight(const View& weights, int64_t b) {
  return weights.data ? weights.as<T>()[b] : T(1);
}

// -log sigmoid(margin) and its derivative, in forms that cannot overflow.
template <class T>
MMREC_SHARED BprTerm<T> bpr_term(T margin, T weight) {
  const T decay = std::exp(-std::fabs(margin));
  const T loss = std::log1p(decay) - (margin < 0 ? margin : T(0));
  return {weight * loss, -weight * (margin < 0 ? T(1) : decay) / (1 + decay)};
}

// A table's weight in the mean over the batch.
MMREC_SHARED double table_weight(int64_t table, double modal_weight, int64_t batch) {
  return (table == 0 ? 1.0 : modal_weight) / static_cast<double>(batch);
}

}  // namespace mmrec
