// BPR: sampling, gather, loss and gradient, with no batch x width temporary.
#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace mmrec::MMREC_ISA {
namespace {

constexpr int64_t kTaskTriples = 128;  // fixed, since it sets the order of the loss's sum
constexpr int64_t kPrefetchTriples = 4;

template <class T>
MMREC_INLINE void prefetch_row(const View& table, int64_t row) {
  prefetch(table.row<T>(row), lesser<int64_t>(table.cols * sizeof(T), 512));
}

template <class T>
MMREC_INLINE T margin(const T* user, const T* positive, const T* negative, int64_t width) {
  Vec<T> sum{};
  int64_t c = 0;
  for (; c + kLanes<T> <= width; c += kLanes<T>) {
    sum += load(user + c) * (load(positive + c) - load(negative + c));
  }
  if (const int rest = width - c) {
    sum += load_first(user + c, rest) *
           (load_first(positive + c, rest) - load_first(negative + c, rest));
  }
  return sum_lanes<T>(sum);
}

template <class T>
double forward_range(const BprLoss& job, int64_t begin, int64_t end) {
  const Triples& triples = job.triples;
  bool sound = true;
  for (int64_t b = begin; b < end; ++b) {
    triples.negatives[b] =
        job.source.negative(triples, b, job.user_table.rows, job.item_tables[0].rows);
    sound &= triples.negatives[b] >= 0;
  }
  if (!sound) return NAN;

  double loss = 0;
  for (size_t t = 0; t < job.item_tables.size(); ++t) {
    const View& items = job.item_tables[t];
    T* slopes = job.slopes.row<T>(t);
    // The margins first, so that the loads of many triples overlap.
    for (int64_t b = begin; b < end; ++b) {
      const int64_t ahead = lesser(b + kPrefetchTriples, end - 1);
      prefetch_row<T>(job.user_table, triples.users[ahead]);
      prefetch_row<T>(items, triples.positives[ahead]);
      prefetch_row<T>(items, triples.negatives[ahead]);
      slopes[b] =
          margin(job.user_table.row<T>(triples.users[b]), items.row<T>(triples.positives[b]),
                 items.row<T>(triples.negatives[b]), items.cols);
    }
    const T weight = table_weight(t, job.modal_weight, triples.count);
    for (int64_t b = begin; b < end; ++b) {
      const BprTerm<T> term = bpr_term(slopes[b], weight * triple_weight<T>(job.weights, b));
      slopes[b] = term.slope;
      loss += term.loss;
    }
  }
  return loss;
}

// One thread's share of a gradient: it zeroes a range of rows, then walks the whole batch and adds
// what falls in that range. A row is thus summed in batch order, whatever the number of shares.
template <class T>
struct Share {
  View grad;
  int64_t first, last;

  Share(const View& of, int64_t share, int64_t shares)
      : grad(of), first(of.rows * share / shares), last(of.rows * (share + 1) / shares) {
    std::fill(grad.row<T>(first), grad.row<T>(last), T(0));
  }

  // Calls add(gradient row, b) for each triple b whose entry of `rows` is in this share.
  template <class Fetch, class Add>
  void for_each(const int64_t* rows, int64_t count, Fetch fetch, Add add) const {
    constexpr int64_t kBlock = 512;
    int64_t mine[kBlock];
    for (int64_t begin = 0; begin < count; begin += kBlock) {
      int64_t found = 0;
      for (int64_t b = begin; b < lesser(count, begin + kBlock); ++b) {
        mine[found] = b;
        found += (rows[b] >= first) & (rows[b] < last);
      }
      for (int64_t i = 0; i < found; ++i) {
        const int64_t ahead = mine[lesser(i + kPrefetchTriples, found - 1)];
        prefetch_row<T>(grad, rows[ahead]);
        fetch(ahead);
        add(grad.row<T>(rows[mine[i]]), mine[i]);
      }
    }
  }
};

template <class T>
void user_gradient(const BprLossGradients& job, const Share<T>& share) {
  const Triples& triples = job.triples;
  const int64_t width = job.user_table.cols;
  const auto fetch = [&](int64_t b) {
    for (const View& items : job.item_tables) {
      prefetch_row<T>(items, triples.positives[b]);
      prefetch_row<T>(items, triples.negatives[b]);
    }
  };
  share.for_each(triples.users, triples.count, fetch, [&](T* __restrict grad, int64_t b) {
    for (size_t t = 0; t < job.item_tables.size(); ++t) {
      const T slope = job.slopes.row<T>(t)[b] * *job.loss_grad.as<T>();
      const T* positive = job.item_tables[t].row<T>(triples.positives[b]);
      const T* negative = job.item_tables[t].row<T>(triples.negatives[b]);
      for (int64_t c = 0; c < width; ++c) grad[c] += slope * (positive[c] - negative[c]);
    }
  });
}

template <class T>
void item_gradient(const BprLossGradients& job, int64_t table, const Share<T>& share) {
  const Triples& triples = job.triples;
  const int64_t width = job.user_table.cols;
  const auto fetch = [&](int64_t b) { prefetch_row<T>(job.user_table, triples.users[b]); };
  for (const bool positive : {true, false}) {
    const T factor = (positive ? 1 : -1) * *job.loss_grad.as<T>();
    const int64_t* rows = positive ? triples.positives : triples.negatives;
    share.for_each(rows, triples.count, fetch, [&](T* __restrict grad, int64_t b) {
      const T slope = job.slopes.row<T>(table)[b] * factor;
      const T* user = job.user_table.row<T>(triples.users[b]);
      for (int64_t c = 0; c < width; ++c) grad[c] += slope * user[c];
    });
  }
}

}  // namespace

void bpr_loss(const Context& context, const BprLoss& job) {
  with_real(job.user_table.dtype, [&](auto real) {
    using T = decltype(real);
    const int64_t batch = job.triples.count;
    std::vector<double> losses(ceil_div(batch, kTaskTriples));
    const int threads = threads_for(context, batch * job.item_tables.size() * job.user_table.cols);
    parallel_ranges(threads, batch, kTaskTriples, [&](int64_t begin, int64_t end, int) {
      losses[begin / kTaskTriples] = forward_range<T>(job, begin, end);
    });
    double loss = 0;
    for (const double part : losses) loss += part;
    *job.loss.as<T>() = loss;
  });
}

// A fault has been raised by the time the forward call returns, so every triple here is sound.
void bpr_loss_gradients(const Context& context, const BprLossGradients& job) {
  with_real(job.user_table.dtype, [&](auto real) {
    using T = decltype(real);
    const int64_t rows = job.user_table.rows + job.item_tables[0].rows + job.triples.count;
    const int threads = threads_for(context, rows * job.user_table.cols);
    const int64_t grads = 1 + job.item_grads.size();
    parallel_for(threads, grads * threads, [&](int64_t task, int) {
      const int64_t table = task / threads - 1;
      const View& grad = table < 0 ? job.user_grad : job.item_grads[table];
      if (grad.data == nullptr) return;
      const Share<T> share(grad, task % threads, threads);
      table < 0 ? user_gradient(job, share) : item_gradient(job, table, share);
    });
  });
}

}  // namespace mmrec::MMREC_ISA
