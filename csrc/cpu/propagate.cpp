// Sparse products. A row's sum stays in registers, and is scaled, added to and stored once.
#include <type_traits>

#include "cpu/hubs.h"
#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace mmrec::MMREC_ISA {
namespace {

constexpr int kPanelVectors = 8;
constexpr int64_t kPrefetchEdges = 16;
constexpr int64_t kCachedElements = 4 << 20;

// The running sum of kVectors vectors of columns. If kRagged, the last has only `tail` lanes.
template <class T, int kVectors, bool kRagged>
struct Panel {
  int tail;
  Vec<T> sums[kVectors] = {};

  MMREC_INLINE void add(T weight, const T* row) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const T* from = row + v * kLanes<T>;
      add_product(sums[v], weight,
                  kRagged && v == kVectors - 1 ? load_first(from, tail) : load(from));
    }
  }

  MMREC_INLINE void gather(const Csr graph, const T* weights, const T* x, int64_t width,
                           EdgeRange edges) {
    for (int64_t e = edges.begin; e < edges.end; ++e) {
      const int64_t ahead = lesser(e + kPrefetchEdges, graph.edges - 1);
      prefetch(x + graph.indices[ahead] * width, sizeof sums);
      add(weights[e], x + graph.indices[e] * width);
    }
  }

  MMREC_INLINE void scale(T factor) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) sums[v] *= factor;
  }

  MMREC_INLINE void write(T* row) const {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      if (kRagged && v == kVectors - 1) {
        store_first(row + v * kLanes<T>, sums[v], tail);
      } else {
        store(row + v * kLanes<T>, sums[v]);
      }
    }
  }
};

// A whole row of a few columns. Masks and prefetches would cost it more than its sums.
template <class T, int kWidth>
struct NarrowPanel {
  std::conditional_t<kWidth == 1, T, Vec<T, kWidth>> sums = {};

  MMREC_INLINE void add(T weight, const T* row) {
    decltype(sums) values;
    std::memcpy(&values, row, sizeof values);
    sums += weight * values;
  }
  MMREC_INLINE void gather(const Csr graph, const T* weights, const T* x, int64_t,
                           EdgeRange edges) {
    for (int64_t e = edges.begin; e < edges.end; ++e)
      add(weights[e], x + int64_t{graph.indices[e]} * kWidth);
  }
  MMREC_INLINE void scale(T factor) { sums *= factor; }
  MMREC_INLINE void write(T* row) const { std::memcpy(row, &sums, sizeof sums); }
};

// Calls body(empty panel, first column) for the panels that cover `columns` from `column` on.
template <class T, int kVectors = kPanelVectors, class Body>
void for_each_panel(int64_t column, int64_t columns, Body body) {
  if constexpr ((kVectors & (kVectors - 1)) == 0 && kVectors * sizeof(T) <= 32) {
    if (column == 0 && columns == kVectors) return body(NarrowPanel<T, kVectors>{}, 0);
  }
  constexpr int64_t kFull = kVectors * kLanes<T>;
  for (; columns - column >= kFull; column += kFull) body(Panel<T, kVectors, false>{0}, column);
  const int64_t tail = columns - column - (kFull - kLanes<T>);
  if (tail > 0) {
    body(Panel<T, kVectors, true>{static_cast<int>(tail)}, column);
  } else if constexpr (kVectors > 1) {
    for_each_panel<T, kVectors - 1>(column, columns, body);
  }
}

template <class T>
void sum_piece(const Spmm& job, int64_t piece, T* partials) {
  const EdgeRange edges = Hubs::piece(job.graph, piece);
  if (edges.begin == edges.end) return;
  const int64_t width = job.x.cols;
  for_each_panel<T>(0, width, [&](auto&& panel, int64_t column) {
    panel.gather(job.graph, job.weights.as<T>(), job.x.as<T>() + column, width, edges);
    panel.write(partials + piece * width + column);
  });
}

template <class T>
void sum_rows(const Spmm& job, int64_t first, int64_t last, const T* partials) {
  for_each_panel<T>(0, job.x.cols, [&](const auto& empty, int64_t column) {
    // Locals, because a vector store could alias anything that is reached through `job`.
    const Csr graph = job.graph;
    const int64_t width = job.x.cols;
    const T *weights = job.weights.as<T>(), *x = job.x.as<T>(), *addend = job.addend.as<T>();
    const T alpha = job.alpha, beta = job.beta;
    T* out = job.out.as<T>();
    for (int64_t row = first, stop = last; row < stop; ++row) {
      const int64_t begin = graph.indptr[row], end = graph.indptr[row + 1];
      const int64_t head_end = Hubs::head_end(begin, end);
      auto panel = empty;
      panel.gather(graph, weights, x + column, width, {begin, head_end});
      for (int64_t cut = head_end; cut < end; cut += kHubSpan) {
        panel.add(1, partials + cut / kHubSpan * width + column);
      }
      panel.scale(alpha);
      if (addend) panel.add(beta, addend + row * width + column);
      panel.write(out + row * width + column);
    }
  });
}

// Room for the pieces of hubs, in either precision.
double* allocate_partials(const Context& context, const Spmm& job) {
  return context.allocate<double>(Hubs::pieces(job.graph) * job.x.cols);
}

void multiply(const Spmm& job, int threads, void* scratch) {
  with_real(job.x.dtype, [&](auto real) {
    auto* partials = static_cast<decltype(real)*>(scratch);
    const Csr& graph = job.graph;
    parallel_ranges(threads, Hubs::pieces(graph), 8, [&](int64_t begin, int64_t end, int) {
      for (int64_t piece = begin; piece < end; ++piece) sum_piece(job, piece, partials);
    });

    parallel_rows(threads, graph,
                  [&](int64_t begin, int64_t end) { sum_rows(job, begin, end, partials); });
  });
}

template <class T>
void sum_batch_rows(const BatchSpmm job, int64_t first, int64_t last) {
  const T factor = *job.factor.as<T>();
  const int64_t* out_places = job.transposed ? nullptr : job.places;
  const int64_t* x_places = job.transposed ? job.places : nullptr;
  for_each_panel<T>(0, job.x.cols, [&](const auto& empty, int64_t column) {
    for (int64_t row = first; row < last; ++row) {
      const int64_t place = out_places ? out_places[row] : row;
      if (place < 0) continue;
      auto panel = empty;
      const int64_t end = job.takes_row(row) ? job.graph.indptr[row + 1] : 0;
      for (int64_t e = job.graph.indptr[row]; e < end; ++e) {
        const int64_t other = job.graph.indices[e];
        if (!job.takes_column(other)) continue;
        panel.add(job.weight<T>(e), job.x.row<T>(x_places ? x_places[other] : other) + column);
      }
      panel.scale(factor);
      panel.write(job.out.row<T>(place) + column);
    }
  });
}

// Up to this width, no lane adds enough products for its rounding errors to build up.
constexpr int64_t kLongestShortDot = 256;

template <class T>
MMREC_INLINE T short_dot(const T* a, const T* b, int64_t width) {
  constexpr int kStep = kLanes<T>;
  Vec<T> even = {}, odd = {};
  int64_t c = 0;
  for (; c + 2 * kStep <= width; c += 2 * kStep) {
    even += load(a + c) * load(b + c);
    odd += load(a + c + kStep) * load(b + c + kStep);
  }
  for (; c < width; c += kStep) {
    const int count = lesser<int64_t>(kStep, width - c);
    even += load_first(a + c, count) * load_first(b + c, count);
  }
  return sum_lanes<T>(even + odd);
}

}  // namespace

void batch_spmm(const Context& context, const BatchSpmms& jobs) {
  for (const BatchSpmm& job : jobs) {
    const int threads = threads_for(context, job.graph.edges + job.out.rows * job.out.cols);
    with_real(job.x.dtype, [&](auto real) {
      parallel_rows(threads, job.graph, [&](int64_t begin, int64_t end) {
        sum_batch_rows<decltype(real)>(job, begin, end);
      });
    });
  }
}

void spmm(const Context& context, const Spmm& job) {
  const LayerSum::Side side{job.graph, job.weights, job.x, job.out, {}};
  if (!job.addend.data && propagate_panels(context, {{side}, {0, job.alpha}, job.rounded, false}))
    return;
  multiply(job, threads_for(context, cost_of(job.graph) * job.x.cols),
           allocate_partials(context, job));
}

void propagate(const Context& context, const LayerSum& job) {
  if (propagate_panels(context, job)) return;
  const int count = job.sides.size();
  std::vector<Spmm> chains[2];
  double* partials[2];
  for (int side = 0; side < count; ++side) {
    chains[side] = job.chain(context, side);
    partials[side] = allocate_partials(context, chains[side][0]);
  }
  // With a thread for each chain, no thread reads what another wrote. Sharing each step instead
  // took 1.7 ms against 1.0 on Amazon Baby, on two cores with separate last-level caches. That
  // holds only while the tables fit those caches.
  const int threads = threads_for(context, cost_of(job.sides[0].graph) * job.sides[0].out.cols);
  const int64_t elements =
      (job.sides[0].out.rows + job.sides[count - 1].out.rows) * job.sides[0].out.cols;
  const bool apart = threads == count && elements <= kCachedElements;
  parallel_for(apart ? threads : 1, count, [&](int64_t side, int) {
    for (const Spmm& step : chains[side]) multiply(step, apart ? 1 : threads, partials[side]);
  });
}

void sddmm(const Context& context, const Sddmm& job) {
  with_real(job.left.dtype, [&](auto real) {
    using T = decltype(real);
    const Csr& graph = job.graph;
    const int64_t width = job.left.cols;
    const int threads = threads_for(context, graph.edges * width);
    parallel_ranges(threads, graph.edges, kTaskEdges, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = row_of_edge(graph, begin); graph.indptr[row] < end; ++row) {
        if (!job.takes_row(row)) continue;
        const int64_t stop = lesser<int64_t>(end, graph.indptr[row + 1]);
        for (int64_t e = greater<int64_t>(begin, graph.indptr[row]); e < stop; ++e) {
          const int64_t ahead = lesser(e + kPrefetchEdges, (job.repeats ? stop : end) - 1);
          prefetch(job.right.row<T>(graph.indices[ahead]), lesser<int64_t>(width * sizeof(T), 512));
          // The softmax loss, which gives `repeats`, takes the exponential of a score's error too.
          const T* left = job.left.row<T>(job.places ? job.places[row] : row);
          const T* right = job.right.row<T>(graph.indices[e]);
          job.out.as<T>()[e] = job.repeats || width > kLongestShortDot
                                   ? wide_dot(left, right, width)
                                   : short_dot(left, right, width);
        }
      }
    });
  });
}

}  // namespace mmrec::MMREC_ISA
