// The dense product of float32 tables that are rounded to int16, at twice the rate of multiplying.
//
// Within each stretch of the depth, a row of a and a column of b are scaled to the same length, at
// which no int32 sum of their products can overflow. Each number is then within 1/64,000 of that
// length. A 32-bit word holds the numbers at depths k and k + kStep, which needs no shuffle.
#include <algorithm>
#include <cmath>

#include "cpu/matmul.h"

namespace mmrec::MMREC_ISA {
namespace {

using Floats = Vec<float>;
using Words = Vec<int32_t>;

constexpr int64_t kStep = kLanes<float>, kPanel = kVectors * kStep;
constexpr float kLength = 32000;
constexpr float kLeastSquares = 1e-30f;  // below it, a sum of squares loses its digits

int64_t words_for(int64_t depth) { return round_up(depth, 2 * kStep) / 2; }

MMREC_INLINE Words paired(Floats low, Floats high, Floats scale) {
  constexpr float kRound = 0x1.8p23f;  // adding it leaves a whole number in the low bits
  return (Words)(((Vec<uint32_t>)(low * scale + kRound) & 0xffff) |
                 (Vec<uint32_t>)(high * scale + kRound) << 16);
}

// What a rounded number is multiplied by to give it back. It is NaN if a number was not finite.
MMREC_INLINE float unit_of(float squares) {
  return std::sqrt(squares + kLeastSquares) * (1 / kLength) + 0 * squares;
}

// Rounds one panel's columns, each on its own scale. It is read twice, from the cache.
template <bool kWhole>
void round_panel(const float* const* rows, int64_t count, int64_t column, int64_t width,
                 int32_t* words, float* units) {
  const auto at = [&](int64_t k, int v) {
    const float* from = rows[k] + column + v * kStep;
    return kWhole ? load(from) : load_up_to(from, width - column - v * kStep);
  };
  Floats squares[2][kVectors] = {};
  for (int64_t k = 0; k < 2 * count; k += 2) {
    prefetch(rows[k] + column + kPanel, sizeof squares[0]);
    prefetch(rows[k + 1] + column + kPanel, sizeof squares[0]);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const Floats even = at(k, v), odd = at(k + 1, v);
      squares[0][v] += even * even;
      squares[1][v] += odd * odd;
    }
  }
  Floats scales[kVectors];
  for (int v = 0; v < kVectors; ++v) {
    Floats unit = squares[0][v] + squares[1][v];
    for (int lane = 0; lane < kStep; ++lane) unit[lane] = unit_of(unit[lane]);
    store(units + v * kStep, unit);
    scales[v] = 1 / unit;
  }
  for (int64_t first = 0; first < 2 * count; first += 2 * kStep) {
    for (int64_t k = first; k < first + kStep; ++k, words += kPanel) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        store(words + v * kStep, paired(at(k, v), at(k + kStep, v), scales[v]));
      }
    }
  }
}

// Rounds `depth` rows of `width` columns into panels. `row_at(k)` is where row k starts.
template <class RowAt>
void round_columns(RowAt row_at, int64_t depth, int64_t width, int32_t* words, float* units) {
  static const float kZeros[2 * kBlockColumns] = {};
  const int64_t count = words_for(depth);
  const float* rows[kBlockDepth];
  for (int64_t k = 0; k < 2 * count; ++k) rows[k] = k < depth ? row_at(k) : kZeros;
  for (int64_t c = 0; c < width; c += kPanel) {
    const auto round = c + kPanel <= width ? round_panel<true> : round_panel<false>;
    round(rows, count, c, width, words + c * (count + 1), units + c);
  }
}

// Rounds a stretch of `count` rows of a, each on its own scale.
void round_tile_rows(const Matmul& job, int64_t row, int count, int64_t first, int64_t depth,
                     int32_t* words, float* units) {
  const float* rows[kRows];
  int places[kRows];  // rows past the last repeat it
  for (int r = 0; r < kRows; ++r) {
    places[r] = lesser(r, count - 1);
    rows[r] = job.a_row<float>(row + places[r]) + first;
    prefetch(job.a_row<float>(lesser(row + r + kRows, job.out.rows - 1)) + first,
             depth * sizeof(float));
  }
  Floats squares[kRows] = {};
  for (int64_t k = 0; k < depth; k += kStep) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Floats x = load_up_to(rows[r] + k, depth - k);
      squares[r] += x * x;
    }
  }
  Floats scales[kRows];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    scales[r] = splat(1 / (units[places[r]] = unit_of(sum_lanes<float>(squares[r]))));
  }
  for (int64_t k = 0; k < depth; k += 2 * kStep) {
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      store(words + places[r] * (kBlockDepth / 2) + k / 2,
            paired(load_up_to(rows[r] + k, depth - k),
                   load_up_to(rows[r] + k + kStep, depth - k - kStep), scales[r]));
    }
  }
}

struct Tile {
  const int32_t* a[kRows];
  const float* a_units;
  const int32_t* panel;
  const float* b_units;
  int64_t words;
  const float* addend;
  int64_t addend_stride;
  float* out;
  int64_t stride;
  int rows;
  int columns;
};

// A row's words are kApart from each other in `tile.a`.
template <int kApart>
__attribute__((noinline)) void multiply_tile(const Tile& tile) {
  Words sums[kRows][kVectors] = {};
  const int32_t* b = tile.panel;
  int64_t at = 0;
  do {
    Words across[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) across[v] = load(b + v * kStep);
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Words word = splat(tile.a[r][at]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) add_pair_products(sums[r][v], word, across[v]);
    }
    b += kPanel;
  } while ((at += kApart) < tile.words * kApart);
  Floats products[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    products[i / kVectors][i % kVectors] =
        __builtin_convertvector(sums[i / kVectors][i % kVectors], Floats);
  }
  asm("" : "+m"(products));  // or GCC would spill a sum inside the loop above
  const Tile t = tile;       // a copy, so that no store below can be taken to change it
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    if (r >= t.rows) break;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const int left = t.columns - v * kStep;
      if (left <= 0) break;
      Floats sum = products[r][v] * t.a_units[r] * load(t.b_units + v * kStep);
      if (t.addend) sum += load_up_to(t.addend + r * t.addend_stride + v * kStep, left);
      float* to = t.out + r * t.stride + v * kStep;
      left >= kStep ? store(to, sum) : store_first(to, sum, left);
    }
  }
}

// With a spare row in each panel, so that panels do not share cache sets, and then the units.
int64_t room_for(int64_t columns, int64_t depth) {
  return (words_for(lesser(depth, kBlockDepth)) + 2) * round_up(columns, kPanel);
}

// Where a kept table has its stretches of depth. Those of b lie one after another, each cut into
// the blocks' columns. So do those of a, after the units of them all.
struct Kept {
  int64_t stretches, rows, columns;

  explicit Kept(const Matmul& job)
      : stretches(ceil_div(job.b.rows, kBlockDepth)), rows(job.out.rows), columns(job.out.cols) {}
  int64_t b_at(int64_t k, int64_t column) const {
    return k / kBlockDepth * room_for(columns, kBlockDepth) + room_for(column, kBlockDepth);
  }
  int64_t a_units_at(int64_t k, int64_t row) const { return k / kBlockDepth * rows + row; }
  int64_t a_words_at(int64_t k, int64_t row) const {
    return round_up(stretches * rows, 16) + (k / kBlockDepth * rows + row) * (kBlockDepth / 2);
  }
};

}  // namespace

int64_t rounded_scratch(int64_t height, int64_t width, int64_t depth) {
  return room_for(width, depth) + room_for(height + kRows, depth) + kRows * kBlockDepth;
}

int64_t rounded_kept(const Matmul& job) {
  const Kept kept(job);
  const int64_t end = kept.stretches * kBlockDepth;
  return job.transposed ? kept.b_at(end, 0) : kept.a_words_at(end, 0);
}

void multiply_rounded(const Matmul& job, const Block<float>& block) {
  const Range rows = block.rows, columns = block.columns, span = block.span;
  if (rows.size() == 0) return;
  const Kept kept(job);
  const bool keeps_a = block.kept && !job.transposed, keeps_b = block.kept && job.transposed;
  float* a_units = block.scratch + room_for(columns.size(), span.size());
  auto* a_words = reinterpret_cast<int32_t*>(a_units + round_up(rows.size() + kRows, kPanel));
  Tile tile;
  tile.stride = job.out.cols;
  for (int64_t k = span.begin; k < span.end; k += kBlockDepth) {
    const int64_t depth = lesser(kBlockDepth, span.end - k);
    tile.words = words_for(depth);
    tile.addend_stride = k == span.begin && block.addend.rows == 1 ? 0 : tile.stride;
    const float* base = k == span.begin ? block.addend.as<float>() : block.out;
    float* b_units = keeps_b ? block.kept + kept.b_at(k, columns.begin) : block.scratch;
    auto* b_words = reinterpret_cast<int32_t*>(b_units + round_up(columns.size(), kPanel));
    if (!(keeps_b && block.is_filled)) {
      round_columns([&](int64_t at) { return job.b_row<float>(k + at) + columns.begin; }, depth,
                    columns.size(), b_words, b_units);
    }
    if (job.transposed) {
      round_columns([&](int64_t at) { return job.a.row<float>(k + at) + rows.begin; }, depth,
                    rows.size(), a_words, a_units);
    }
    for (int64_t row = rows.begin; row < rows.end; row += kRows) {
      tile.rows = lesser<int64_t>(kRows, rows.end - row);
      if (job.transposed) {
        for (int r = 0; r < kRows; ++r) {
          const int64_t at = lesser(row + r, rows.end - 1) - rows.begin;
          tile.a[r] = a_words + at / kPanel * (tile.words + 1) * kPanel + at % kPanel;
        }
        tile.a_units = a_units + row - rows.begin;
      } else {
        float* units = keeps_a ? block.kept + kept.a_units_at(k, row) : a_units;
        auto* words =
            keeps_a ? reinterpret_cast<int32_t*>(block.kept) + kept.a_words_at(k, row) : a_words;
        if (!(keeps_a && block.is_filled))
          round_tile_rows(job, row, tile.rows, k, depth, words, units);
        for (int r = 0; r < kRows; ++r)
          tile.a[r] = words + lesser(r, tile.rows - 1) * (kBlockDepth / 2);
        tile.a_units = units;
      }
      for (int64_t c = 0; c < columns.size(); c += kPanel) {
        tile.columns = lesser(kPanel, columns.size() - c);
        tile.panel = b_words + c * (tile.words + 1);
        tile.b_units = b_units + c;
        tile.addend = base ? base + row * tile.addend_stride + columns.begin + c : nullptr;
        tile.out = block.out + row * tile.stride + columns.begin + c;
        for (int r = 0; r < tile.rows; ++r) __builtin_prefetch(tile.out + r * tile.stride, 1);
        if (keeps_a) {  // the next tile's rows, a part with each panel
          constexpr int64_t kTileWords = kRows * kBlockDepth / 2;
          const int64_t part = ceil_div(kTileWords * kPanel, columns.size());
          prefetch(tile.a[0] + kTileWords + c / kPanel * part, part * sizeof(int32_t));
        }
        job.transposed ? multiply_tile<kPanel>(tile) : multiply_tile<1>(tile);
      }
    }
  }
}

}  // namespace mmrec::MMREC_ISA
