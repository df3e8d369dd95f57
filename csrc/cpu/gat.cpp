// Graph attention. A vector holds one edge's weights for a group of heads; a stretch of a row's
// weights is computed into a small buffer, and then applied to up to eight vectors of columns at a
// time.
#include "cpu/functions.h"
#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace mmrec::MMREC_ISA {
namespace {

constexpr int64_t kStretch = 128;
constexpr int kSlots = 8;

// Up to kLanes heads, from `first` on.
template <class T>
struct Heads {
  int64_t first;
  int count;

  MMREC_INLINE Vec<T> of(const View& view, int64_t row) const {
    return load_first(view.row<T>(row) + first, count);
  }
};

// Calls body(row, heads) for every row and group of heads.
template <class T, class Body>
void for_each_row(const Context& context, const Csr& graph, int64_t heads, int64_t width,
                  Body body) {
  parallel_rows(
      threads_for(context, cost_of(graph) * width), graph, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          for (int64_t h = 0; h < heads; h += kLanes<T>) {
            body(row, Heads<T>{h, static_cast<int>(lesser<int64_t>(kLanes<T>, heads - h))});
          }
        }
      });
}

template <class T>
void normalise_row(const GatNormalise& job, int64_t row, Heads<T> heads) {
  const int32_t *begin = job.graph.indices + job.graph.indptr[row],
                *end = job.graph.indices + job.graph.indptr[row + 1];
  const Vec<T> own = heads.of(job.row_scores, row);
  const T slope = job.slope;
  Vec<T> top = splat<T>(-INFINITY), sum{};
  for (const int32_t* column = begin; column < end; ++column) {
    const Vec<T> score = heads.of(job.column_scores, *column);
    top = score > top ? score : top;
  }
  top = leaky(own + top, slope);
  for (const int32_t* column = begin; column < end; ++column) {
    sum += exp_of(leaky(own + heads.of(job.column_scores, *column), slope) - top);
  }
  for (int h = 0; h < heads.count; ++h) {
    job.logs.row<T>(row)[heads.first + h] = begin < end ? top[h] + std::log(sum[h]) : 0;
  }
}

// Fills a vector of `weights` for each of `count` edges, and returns their part of the totals.
template <class T>
MMREC_INLINE Vec<T> weigh(const GatGather& job, int64_t row, Heads<T> heads, const int32_t* columns,
                          int64_t count, T* weights) {
  const Dropout dropout(job);
  const Vec<T> own = heads.of(job.row_scores, row);
  const T slope = job.slope, scale = dropout.scale;
  Vec<uint32_t, kLanes<T>> numbers;
  for (int h = 0; h < kLanes<T>; ++h) numbers[h] = heads.first + h;
  Vec<T> total{};
  for (int64_t e = 0; e < count; ++e) {
    const int64_t column = columns[e], attending = job.transposed ? column : row;
    const Vec<T> score = own + heads.of(job.column_scores, column);
    Vec<T> weight = exp_of(leaky(score, slope) - heads.of(job.logs, attending));
    if (job.sloped) weight = score > 0 ? weight : weight * slope;
    total += job.factors.data ? weight * heads.of(job.factors, column) : weight;
    if (dropout.threshold) {
      const auto keeps =
          dropout.keeps(dropout.edge_bits(attending, row + column - attending), numbers);
      weight *= __builtin_convertvector(keeps, Vec<T>) * -scale;
    }
    store(weights + e * kLanes<T>, weight);
  }
  return total;
}

// A slot is one vector of one head's columns. If kRagged, a head's last slot is not full.
template <class T, bool kRagged>
void gather_row(const GatGather& job, int64_t row, Heads<T> heads) {
  const int64_t stride = job.x.cols, width = stride / job.row_scores.cols;
  const int64_t begin = job.graph.indptr[row], end = job.graph.indptr[row + 1];
  const T* x = job.x.as<T>() + heads.first * width;
  T* out = job.out.row<T>(row) + heads.first * width;
  alignas(64) T weights[kStretch * kLanes<T>];
  Vec<T> total{};
  for (int64_t first = begin; first == begin || first < end; first += kStretch) {
    const int32_t* columns = job.graph.indices + first;
    const int64_t count = lesser(kStretch, end - first);
    total += weigh(job, row, heads, columns, count, weights);
    for (int64_t head = 0, column = 0; head < heads.count && width > 0;) {
      // Slots past the last repeat the first, and are not stored.
      int64_t at[kSlots];
      int head_of[kSlots], lanes[kSlots], used = 0;
      for (int s = 0; s < kSlots; ++s) {
        const bool real = head < heads.count;
        at[s] = real ? head * width + column : at[0];
        head_of[s] = real ? head : head_of[0];
        lanes[s] = real ? lesser<int64_t>(kLanes<T>, width - column) : lanes[0];
        used += real;
        if ((column += kLanes<T>) >= width) column = 0, ++head;
      }
      Vec<T> sums[kSlots] = {};
      const auto add_edges = [&](auto slots) __attribute__((always_inline)) {
        for (int64_t e = 0; e < count; ++e) {
          const T* from = x + columns[e] * stride;
#pragma GCC unroll 8
          for (int s = 0; s < decltype(slots)::value; ++s) {
            sums[s] += weights[e * kLanes<T> + head_of[s]] *
                       (kRagged ? load_first(from + at[s], lanes[s]) : load(from + at[s]));
          }
        }
      };
      if (used <= 2) {
        add_edges(std::integral_constant<int, 2>{});
      } else if (used <= 4) {
        add_edges(std::integral_constant<int, 4>{});
      } else {
        add_edges(std::integral_constant<int, kSlots>{});
      }
#pragma GCC unroll 8
      for (int s = 0; s < kSlots; ++s) {
        if (s >= used) break;
        if (first > begin) sums[s] += load_first(out + at[s], lanes[s]);
        store_first(out + at[s], sums[s], lanes[s]);
      }
    }
  }
  if (job.totals.data) store_first(job.totals.row<T>(row) + heads.first, total, heads.count);
}

}  // namespace

void gat_normalise(const Context& context, const GatNormalise& job) {
  with_real(job.logs.dtype, [&](auto real) {
    using T = decltype(real);
    for_each_row<T>(context, job.graph, job.logs.cols, 16,
                    [&](int64_t row, Heads<T> heads) { normalise_row(job, row, heads); });
  });
}

void gat_gather(const Context& context, const GatGather& job) {
  with_real(job.x.dtype, [&](auto real) {
    using T = decltype(real);
    const int64_t count = job.row_scores.cols;
    const auto gather = job.x.cols / count % kLanes<T> ? gather_row<T, true> : gather_row<T, false>;
    for_each_row<T>(context, job.graph, count, job.x.cols,
                    [&](int64_t row, Heads<T> heads) { gather(job, row, heads); });
  });
}

}  // namespace mmrec::MMREC_ISA
