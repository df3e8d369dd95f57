// Layer sums of float32 tables, a panel of columns at a time.
//
// A gather from the last-level cache is five times as fast as one from memory, and columns are
// independent. So one panel goes through all the layers as a packed copy, which fits the cache
// where the whole table does not. Exact sums have the bits of propagate.cpp's. Rounded ones keep
// their copies in bfloat16, where a 32-bit word holds columns c and c + kStep and so needs no
// shuffle.
#include <type_traits>

#include "cpu/hubs.h"
#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace mmrec::MMREC_ISA {
namespace {

using Floats = Vec<float>;
using Words = Vec<uint32_t>;

constexpr int64_t kStep = kLanes<float>;
constexpr int kMostPairs = 4;  // of vectors in a panel
constexpr int64_t kPanelBytes = 128;
constexpr int64_t kPrefetchEdges = 32;
constexpr int64_t kPrefetchRows = 8;
constexpr int64_t kFewestStreamedBytes = 6 << 20;

// To the nearest bfloat16, in the high half. Half a unit is added as a float, since as an integer
// it could carry a NaN's payload into its sign.
MMREC_INLINE Words rounded(Floats x) {
  return (Words)(x + (Floats)((Words)x & 0xff800000u) * 0x1p-8f);
}

// One row of a panel. Only its last pair of vectors can reach past a table's `columns`.
template <int kPairs>
struct Row {
  static constexpr int kVectors = 2 * kPairs;
  static constexpr int64_t kColumns = kVectors * kStep;
  Floats sums[kVectors] = {};

  MMREC_INLINE void add(float weight, const uint32_t* from) {
#pragma GCC unroll 4
    for (int p = 0; p < kPairs; ++p) {
      const Words pair = load(from + p * kStep);
      sums[2 * p] += weight * (Floats)(pair << 16);
      sums[2 * p + 1] += weight * (Floats)(pair & 0xffff0000u);
    }
  }
  MMREC_INLINE void add(float weight, const float* from, int64_t columns = kColumns) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const float* at = from + v * kStep;
      add_product(sums[v], weight,
                  v < kVectors - 2 ? load(at) : load_up_to(at, columns - v * kStep));
    }
  }
  MMREC_INLINE void scale(float factor) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) sums[v] *= factor;
  }
  MMREC_INLINE void write(uint32_t* to) const {
#pragma GCC unroll 4
    for (int p = 0; p < kPairs; ++p) {
      store(to + p * kStep, rounded(sums[2 * p]) >> 16 | (rounded(sums[2 * p + 1]) & 0xffff0000u));
    }
  }
  MMREC_INLINE void write(float* to, int64_t columns = kColumns) const {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const int64_t left = columns - v * kStep;
      if (v < kVectors - 2 || left >= kStep) {
        store(to + v * kStep, sums[v]);
      } else if (left > 0) {
        store_first(to + v * kStep, sums[v], left);
      }
    }
  }
  MMREC_INLINE void stream(float* to) const {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) store_streaming(to + v * kStep, sums[v]);
  }
  MMREC_INLINE bool is_zero() const {
    Words bits = {};
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) bits |= (Words)sums[v];
    return !at_least((bits << 1) != 0 ? splat(1.0f) : 0.0f, splat(1.0f));
  }
};

// A panel's columns of a table, or of a result.
struct Columns {
  float* first = nullptr;  // null where there is no such table
  int64_t stride = 0;
  int64_t count = 0;
  const int32_t* places = nullptr;  // if it has only some of the rows: where each lies, or -1

  MMREC_INLINE bool has(int64_t r) const { return !places || places[r] >= 0; }
  MMREC_INLINE float* row(int64_t r) const { return first + (places ? places[r] : r) * stride; }
};

// How many rows a side's table has when it is whole.
int64_t nodes_of(const LayerSum::Side& side) {
  return side.rows.data ? side.graph.rows : side.table.rows;
}

struct Scratch {
  uint32_t* sums[2];  // the running sums that lie on each side, or in turn if there is one side
  float* partials;    // of hubs
  uint8_t* is_used;
  const int32_t* places[2];  // of each side's `rows`, if it has any
};

// One panel of one output, by Horner's rule as in LayerSum::chain. `Word` is float, or uint32_t
// for two bfloat16.
template <class Word, int kPairs>
struct Chain {
  static constexpr int64_t kColumns = Row<kPairs>::kColumns;
  static constexpr int64_t kWords = std::is_same_v<Word, float> ? kColumns : kColumns / 2;

  // scale * (graph @ source) + weight * table, into `out`, or in the last step into `result`.
  struct Step {
    Csr graph;
    const float* edge_weights;
    const Word* source;
    const uint8_t* is_used;  // optional: the rows of `source` that are not zero
    float scale;
    float weight;
    Columns table;
    Word* out;
    Columns result;
    bool streams;  // the result goes past the cache
    float* partials;
  };

  // It prefetches no further than the edge `last`.
  template <bool kSkipsZeros>
  static MMREC_INLINE void gather(const Step& step, EdgeRange edges, int64_t last,
                                  Row<kPairs>& row) {
    const int32_t* indices = step.graph.indices;
    for (int64_t e = edges.begin; e < edges.end; ++e) {
      const int64_t other = indices[e];
      if constexpr (kSkipsZeros) {
        if (!step.is_used[other]) continue;
      } else {
        const int64_t ahead = indices[lesser(e + kPrefetchEdges, last)];
        prefetch(step.source + ahead * kWords, kWords * sizeof(Word));
      }
      row.add(step.edge_weights[e], step.source + other * kWords);
    }
  }

  template <bool kSkipsZeros>
  static void sum_pieces(const Step step, int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      const EdgeRange edges = Hubs::piece(step.graph, piece);
      if (edges.begin == edges.end) continue;
      Row<kPairs> row;
      gather<kSkipsZeros>(step, edges, edges.end - 1, row);
      row.write(step.partials + piece * kColumns);
    }
  }

  static MMREC_INLINE void prefetch_row(const Columns& table, int64_t r) {
    if (table.first) prefetch(table.row(r), kColumns * sizeof(float));
  }

  template <bool kSkipsZeros>
  static void sum_rows(const Step step, int64_t begin, int64_t end) {
    const Columns &table = step.table, &result = step.result;
    for (int64_t r = begin; r < end; ++r) {
      if (!result.has(r)) continue;
      // A table with only some of the rows is small, and a result with only some is not read in
      // order.
      if (const int64_t later = lesser(r + kPrefetchRows, end - 1); result.places) {
        prefetch_row(table, r);
      } else {
        if (!table.places) prefetch_row(table, later);
        if (!step.streams) prefetch_row(result, later);
      }
      Row<kPairs> row;
      const int64_t first = step.graph.indptr[r], stop = step.graph.indptr[r + 1];
      const int64_t head_end = Hubs::head_end(first, stop);
      const int64_t last = (result.places ? stop : step.graph.edges) - 1;
      gather<kSkipsZeros>(step, {first, head_end}, last, row);
      for (int64_t cut = head_end; cut < stop; cut += kHubSpan) {
        row.add(1, step.partials + cut / kHubSpan * kColumns);
      }
      if (step.scale != 1) row.scale(step.scale);
      if (table.first && table.has(r)) row.add(step.weight, table.row(r), table.count);
      if (step.out) {
        row.write(step.out + r * kWords);
      } else {
        step.streams ? row.stream(result.row(r)) : row.write(result.row(r), result.count);
      }
    }
    if (step.streams) end_streaming();
  }

  // Returns how many of the rows are not zero. A loss's gradient is zero outside its batch.
  static int64_t copy_rows(const Columns table, bool skips_absent, Word* to, uint8_t* is_used,
                           int64_t begin, int64_t end) {
    int64_t used = 0;
    for (int64_t r = begin; r < end; ++r) {
      is_used[r] = false;
      if (skips_absent && !table.has(r)) continue;
      if (!table.places) prefetch_row(table, lesser(r + kPrefetchRows, end - 1));
      Row<kPairs> row;
      if (table.has(r)) row.add(1, table.row(r), table.count);
      row.write(to + r * kWords);
      used += is_used[r] = !row.is_zero();
    }
    return used;
  }

  static void run(const LayerSum& job, int target, int64_t column, const Scratch& scratch,
                  int threads) {
    const int layers = job.weights.size() - 1, count = job.sides.size();
    const auto side_of = [&](int layer) -> const LayerSum::Side& {
      return job.sides[(target + layer) % count];
    };
    const auto sums_of = [&](int layer) {
      return reinterpret_cast<Word*>(scratch.sums[(target + layer) % 2]);
    };
    const auto columns_of = [&](const View& table, int layer, bool has_rows) {
      return Columns{table.as<float>() + column, table.cols, lesser(kColumns, table.cols - column),
                     has_rows ? scratch.places[(target + layer) % count] : nullptr};
    };
    const auto table_of = [&](int layer) {
      return columns_of(side_of(layer).table, layer, job.tables_have_rows);
    };

    // A large result would push the panel out of the cache. Only whole lines can go past it.
    const View& out = job.sides[target].out;
    const bool streams =
        layers > 1 && out.rows * out.cols * 4 >= kFewestStreamedBytes &&
        column + kColumns <= out.cols &&
        (reinterpret_cast<uintptr_t>(out.data) | 4 * (out.cols | column | kColumns)) % 64 == 0;

    // Looking for zeros pays only where three rows in four are.
    const int64_t rows = nodes_of(side_of(layers));
    const auto is_sparse = [&](int64_t used) { return 4 * used <= rows; };
    const bool skips_absent = is_sparse(side_of(layers).table.rows);
    std::atomic<int64_t> used = 0;
    parallel_ranges(threads, rows, 1024, [&](int64_t begin, int64_t end, int) {
      used +=
          copy_rows(table_of(layers), skips_absent, sums_of(layers), scratch.is_used, begin, end);
    });
    for (int layer = layers - 1; layer >= 0; --layer) {
      const LayerSum::Side& side = side_of(layer);
      const bool is_first = layer == layers - 1;
      const bool skips_zeros = is_first && is_sparse(used);
      const Step step{side.graph,
                      side.edge_weights.as<float>(),
                      sums_of(layer + 1),
                      scratch.is_used,
                      static_cast<float>(is_first ? job.weights[layers] : 1),
                      static_cast<float>(job.weights[layer]),
                      job.weights[layer] != 0 ? table_of(layer) : Columns{},
                      layer ? sums_of(layer) : nullptr,
                      layer ? Columns{} : columns_of(side.out, 0, !job.tables_have_rows),
                      streams && layer == 0,
                      scratch.partials};
      parallel_ranges(threads, Hubs::pieces(side.graph), 8, [&](int64_t begin, int64_t end, int) {
        (skips_zeros ? sum_pieces<true> : sum_pieces<false>)(step, begin, end);
      });
      parallel_rows(threads, side.graph, [&](int64_t begin, int64_t end) {
        (skips_zeros ? sum_rows<true> : sum_rows<false>)(step, begin, end);
      });
    }
  }
};

template <class Word>
constexpr int64_t kPanelPairs =
    lesser<int64_t>(kMostPairs, kPanelBytes / kVectorBytes / (std::is_same_v<Word, float> ? 2 : 1));

// Runs a chain with the fewest pairs of vectors that cover `columns`.
template <class Word, int kPairs = kPanelPairs<Word>, class... Arguments>
void run_chain(int64_t columns, const Arguments&... arguments) {
  if constexpr (kPairs > 1) {
    if (columns <= Row<kPairs - 1>::kColumns)
      return run_chain<Word, kPairs - 1>(columns, arguments...);
  }
  Chain<Word, kPairs>::run(arguments...);
}

template <class Word>
void sum_panels(const Context& context, const LayerSum& job) {
  const LayerSum::Side &first = job.sides.front(), &last = job.sides.back();
  const int64_t width = first.table.cols, count = job.sides.size();
  const int threads = threads_for(context, cost_of(first.graph) * width);
  const int64_t panel = lesser(round_up(width, 2 * kStep), 2 * kStep * kPanelPairs<Word>);
  const int64_t panels = ceil_div(width, panel), chains = panels * count;
  // With whole chains to each thread, none reads what another wrote.
  const int teams = chains % threads == 0 || chains >= 3 * threads ? threads : 1;

  const int64_t row_words = std::is_same_v<Word, float> ? panel : panel / 2;
  const bool is_one_product = count == 1 && job.weights.size() == 2;
  const int64_t sizes[] = {is_one_product ? 0 : round_up(nodes_of(first) * row_words, 16),
                           round_up(nodes_of(last) * row_words, 16),
                           Hubs::pieces(first.graph) * panel,
                           ceil_div(greater(nodes_of(first), nodes_of(last)), 4)};
  const int64_t room = round_up(sizes[0] + sizes[1] + sizes[2] + sizes[3], 16);
  uint32_t* memory = context.allocate<uint32_t>(teams * room);
  std::vector<int32_t> places[2];
  for (int side = 0; side < count; ++side) {
    const View& rows = job.sides[side].rows;
    if (rows.data) places[side].assign(job.sides[side].graph.rows, -1);
    for (int64_t place = 0; place < rows.rows; ++place)
      places[side][rows.as<int64_t>()[place]] = place;
  }
  parallel_for(teams, chains, [&](int64_t chain, int team) {
    uint32_t *sums = memory + team * room, *rest = sums + sizes[0] + sizes[1];
    const Scratch scratch{{sums, sums + sizes[0]},
                          reinterpret_cast<float*>(rest),
                          reinterpret_cast<uint8_t*>(rest + sizes[2]),
                          {first.rows.data ? places[0].data() : nullptr,
                           last.rows.data ? places[1].data() : nullptr}};
    // In this order, each half of the chains has every panel once, and both outputs in turn.
    const int64_t column = chain % panels * panel;
    const int target = (chain / panels + chain % panels) % count;
    run_chain<Word>(lesser(panel, width - column), job, target, column, scratch, threads / teams);
  });
}

}  // namespace

bool propagate_panels(const Context& context, const LayerSum& job) {
  constexpr int64_t kFewestColumns = 16, kFewestGathers = 4;  // of each copied row
  constexpr int64_t kSmallTableBytes = 10 << 20, kMostPanelBytes = 24 << 20;
  const LayerSum::Side &first = job.sides.front(), &last = job.sides.back();
  const int64_t width = first.table.cols, count = job.sides.size();
  if (first.table.dtype != DType::kFloat32 || width == 0) return false;
  const int64_t rows = nodes_of(first) + (count > 1 ? nodes_of(last) : 0);
  const bool copies_pay =
      width >= kFewestColumns &&
      (job.weights.size() > 2 || first.graph.edges * count >= kFewestGathers * rows);
  if (job.rounded && copies_pay) {
    sum_panels<uint32_t>(context, job);
    return true;
  }
  const bool fits_only_in_panels =
      rows * width * 4 > kSmallTableBytes && rows * kPanelBytes <= kMostPanelBytes;
  if (!first.rows.data && !last.rows.data && !(copies_pay && fits_only_in_panels)) return false;
  sum_panels<float>(context, job);
  return true;
}

}  // namespace mmrec::MMREC_ISA
