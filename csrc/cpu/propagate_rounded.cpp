// Layer sums that gather from bfloat16 copies, and so move half the bytes. Sums are float32, and
// the last step adds the tables themselves, so layer 0 is exact.
//
// Columns are independent, so the work goes a panel of columns at a time, whose copies are small
// enough to stay in the cache. A 32-bit word holds columns c and c + kStep, which needs no shuffle.
#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace mmrec::MMREC_ISA {
namespace {

using Floats = Vec<float>;
using Words = Vec<uint32_t>;

constexpr int64_t kStep = kLanes<float>;
constexpr int kMostPairs = 4;  // of vectors in a panel
constexpr int64_t kPrefetchEdges = 16;
constexpr int64_t kPrefetchRows = 8;

// To the nearest bfloat16, in the high half. The payload of a NaN could carry into its sign.
MMREC_INLINE Words rounded(Floats x) { return x == x ? (Words)x + 0x8000 : 0x7fc00000u; }

// One panel of a table.
struct Copy {
  uint32_t* words = nullptr;
  uint8_t* is_used = nullptr;  // optional: whether each row has anything but zeros
};

template <int kPairs>
struct Row {
  static constexpr int64_t kWords = kPairs * kStep;
  Floats sums[2 * kPairs] = {};

  MMREC_INLINE void add(float weight, const uint32_t* from) {
#pragma GCC unroll 4
    for (int p = 0; p < kPairs; ++p) {
      const Words pair = load(from + p * kStep);
      sums[2 * p] += weight * (Floats)(pair << 16);
      sums[2 * p + 1] += weight * (Floats)(pair & 0xffff0000u);
    }
  }
  MMREC_INLINE void add(float weight, const float* from) {
#pragma GCC unroll 8
    for (int v = 0; v < 2 * kPairs; ++v) sums[v] += weight * load(from + v * kStep);
  }
  MMREC_INLINE void write(uint32_t* to) const {
#pragma GCC unroll 4
    for (int p = 0; p < kPairs; ++p) {
      store(to + p * kStep, rounded(sums[2 * p]) >> 16 | (rounded(sums[2 * p + 1]) & 0xffff0000u));
    }
  }
  MMREC_INLINE void write(float* to) const {
#pragma GCC unroll 8
    for (int v = 0; v < 2 * kPairs; ++v) store(to + v * kStep, sums[v]);
  }
  MMREC_INLINE bool is_zero() const {
    Words bits = {};
#pragma GCC unroll 8
    for (int v = 0; v < 2 * kPairs; ++v) bits |= (Words)sums[v];
    return !at_least((bits << 1) != 0 ? splat(1.0f) : 0.0f, splat(1.0f));
  }
};

// Returns how many of the rows are not zero. A loss's gradient is zero outside its batch.
template <int kPairs>
int64_t copy_rows(const View table, int64_t column, const Copy to, int64_t begin, int64_t end) {
  int64_t used = 0;
  for (int64_t r = begin; r < end; ++r) {
    Row<kPairs> row;
    prefetch(table.row<float>(lesser(r + kPrefetchRows, end - 1)) + column, sizeof row.sums);
    row.add(1, table.row<float>(r) + column);
    row.write(to.words + r * row.kWords);
    used += to.is_used[r] = !row.is_zero();
  }
  return used;
}

// out = scale * (graph @ source) + weight * base. The last step's base is the table itself.
struct Step {
  const LayerSum::Side& side;
  int64_t column;
  Copy source;
  float scale;
  Copy base;
  float weight;
  uint32_t* out;  // null for the last step, which writes the side's result
};

template <int kPairs, bool kSkipsZeros>
void sum_rows(const Step step, int64_t begin, int64_t end) {
  constexpr int64_t kWords = Row<kPairs>::kWords;
  const Csr graph = step.side.graph;
  const View table = step.side.table, result = step.side.out;
  const float* weights = step.side.edge_weights.as<float>();
  for (int64_t r = begin; r < end; ++r) {
    Row<kPairs> row;
    for (int64_t e = graph.indptr[r], stop = graph.indptr[r + 1]; e < stop; ++e) {
      const int64_t other = graph.indices[e];
      if constexpr (kSkipsZeros) {
        if (!step.source.is_used[other]) continue;
      } else {
        const int64_t ahead = graph.indices[lesser(e + kPrefetchEdges, graph.edges - 1)];
        prefetch(step.source.words + ahead * kWords, kWords * sizeof(uint32_t));
      }
      row.add(step.scale * weights[e], step.source.words + other * kWords);
    }
    const bool has_base = !step.base.is_used || step.base.is_used[r];
    if (step.out) {
      if (has_base) row.add(step.weight, step.base.words + r * kWords);
      row.write(step.out + r * kWords);
    } else {
      const int64_t later = lesser(r + kPrefetchRows, end - 1);
      if (!step.base.is_used) prefetch(table.row<float>(later) + step.column, sizeof row.sums);
      prefetch(result.row<float>(later) + step.column, sizeof row.sums);
      if (has_base) row.add(step.weight, table.row<float>(r) + step.column);
      row.write(result.row<float>(r) + step.column);
    }
  }
}

// A panel's copies of each side's table, and two running sums for each output.
struct Scratch {
  Copy copies[2];
  uint32_t* sums[2][2];
};

template <int kPairs>
void sum_panel(const LayerSum& job, int64_t column, Scratch scratch, int threads) {
  const int count = job.sides.size(), layers = job.weights.size() - 1;
  for (int side = 0; side < count; ++side) {
    const View& table = job.sides[side].table;
    std::atomic<int64_t> used = 0;
    parallel_ranges(threads, table.rows, 1024, [&](int64_t begin, int64_t end, int) {
      used += copy_rows<kPairs>(table, column, scratch.copies[side], begin, end);
    });
    if (4 * used > table.rows) scratch.copies[side].is_used = nullptr;  // looking would not pay
  }
  // Horner's rule, as in LayerSum::chain. Layer l of an output lies on the side of parity l.
  for (int target = 0; target < count; ++target) {
    const auto side_of = [&](int layer) { return layer % 2 ? count - 1 - target : target; };
    Copy source = scratch.copies[side_of(layers)];
    for (int layer = layers - 1; layer >= 0; --layer) {
      const int side = side_of(layer);
      const Step step{job.sides[side],
                      column,
                      source,
                      static_cast<float>(layer == layers - 1 ? job.weights[layers] : 1),
                      scratch.copies[side],
                      static_cast<float>(job.weights[layer]),
                      layer ? scratch.sums[side][count == 1 ? layer % 2 : 0] : nullptr};
      parallel_rows(threads, step.side.graph, [&](int64_t begin, int64_t end) {
        (source.is_used ? sum_rows<kPairs, true> : sum_rows<kPairs, false>)(step, begin, end);
      });
      source = {step.out};
    }
  }
}

}  // namespace

bool propagate_rounded(const Context& context, const LayerSum& job) {
  const int64_t width = job.sides[0].table.cols, count = job.sides.size();
  if (job.sides[0].table.dtype != DType::kFloat32 || width == 0 || width % (2 * kStep))
    return false;
  const int threads = threads_for(context, cost_of(job.sides[0].graph) * width);
  // With whole panels to each thread, none reads what another wrote.
  const int64_t pairs = width / (2 * kStep);
  int64_t panel_pairs = lesser<int64_t>(pairs, kMostPairs);
  if (ceil_div(pairs, panel_pairs) < threads && panel_pairs * kVectorBytes >= 128) panel_pairs /= 2;
  const int64_t panels = ceil_div(pairs, panel_pairs);
  const int teams = panels % threads == 0 && pairs % panel_pairs == 0 ? threads : 1;

  std::vector<Scratch> scratch(teams);
  for (Scratch& own : scratch) {
    for (int side = 0; side < count; ++side) {
      const int64_t rows = job.sides[side].table.rows, words = rows * panel_pairs * kStep;
      uint32_t* memory =
          context.allocate<uint32_t>((count == 1 ? 3 : 2) * words + ceil_div(rows, 4));
      own.sums[side][0] = memory + words;
      own.sums[side][1] = memory + 2 * words;
      own.copies[side] = {memory,
                          reinterpret_cast<uint8_t*>(memory + (count == 1 ? 3 : 2) * words)};
    }
  }
  parallel_for(teams, panels, [&](int64_t panel, int team) {
    constexpr decltype(&sum_panel<1>) kBySize[] = {sum_panel<1>, sum_panel<2>, sum_panel<3>,
                                                   sum_panel<4>};
    const int64_t first = panel * panel_pairs;
    kBySize[lesser(panel_pairs, pairs - first) - 1](job, first * 2 * kStep, scratch[team],
                                                    threads / teams);
  });
  return true;
}

}  // namespace mmrec::MMREC_ISA
