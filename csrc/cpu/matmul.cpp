// The dense product, for the tall and thin shapes of recommenders. A tile of six rows stays in
// registers while it runs down a packed panel of b. Where and in what order a sum is cut depends on
// the shapes alone, so the bits do not depend on the threads.
#include "cpu/matmul.h"

#include <algorithm>
#include <type_traits>

#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace mmrec::MMREC_ISA {
namespace {

constexpr int64_t kFewestTasks = 16;      // a product with fewer blocks has its depth cut too
constexpr int64_t kShortestRounded = 24;  // with a shorter side, rounding costs more than it saves
constexpr int64_t kKeptHeader =
    16;  // a cache line, whose first word says whether the rest is filled

template <class T>
struct Tile {
  const T* a[kRows];  // rows past the last repeat it, and are not stored
  int64_t a_step;
  const T* ahead[2 * kRows];  // stretches of `depth` numbers that later tiles need, to prefetch
  const T* panel;
  int64_t depth;
  const T* addend;
  int64_t addend_stride;
  T* out;
  int64_t stride;
  int rows;
  int columns;
};

template <class T, int kCount = kVectors>
void multiply_tile(const Tile<T>& tile) {
  constexpr int kStep = kLanes<T>, kLine = 64 / sizeof(T);
  if constexpr (kCount > 1) {
    if (tile.columns <= (kCount - 1) * kStep) return multiply_tile<T, kCount - 1>(tile);
  }
  Vec<T> sums[kRows][kCount] = {};
  const T* b = tile.panel;
  for (int64_t line = 0, at = 0; line < tile.depth; line += kLine) {
#pragma GCC unroll 12
    for (const T* stretch : tile.ahead) __builtin_prefetch(stretch + line, 0, 2);
    for (const T* end = b + lesser<int64_t>(kLine, tile.depth - line) * kVectors * kStep; b < end;
         b += kVectors * kStep, at += tile.a_step) {
      Vec<T> across[kCount];
#pragma GCC unroll 4
      for (int v = 0; v < kCount; ++v) across[v] = load(b + v * kStep);
#pragma GCC unroll 6
      for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
        for (int v = 0; v < kCount; ++v) sums[r][v] += tile.a[r][at] * across[v];
      }
    }
  }
  const int tail = tile.columns - (kCount - 1) * kStep;
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    if (r >= tile.rows) break;
#pragma GCC unroll 4
    for (int v = 0; v < kCount; ++v) {
      const bool whole = v < kCount - 1 || tail == kStep;
      Vec<T> sum = sums[r][v];
      if (tile.addend) {
        const T* from = tile.addend + r * tile.addend_stride + v * kStep;
        sum += whole ? load(from) : load_first(from, tail);
      }
      T* to = tile.out + r * tile.stride + v * kStep;
      whole ? store(to, sum) : store_first(to, sum, tail);
    }
  }
}

template <class T>
struct Product {
  static constexpr int64_t kPanel = kVectors * kLanes<T>;
  const Matmul& job;

  void pack(int64_t first, int64_t depth, Range columns, T* packed) const {
    const int64_t width = columns.end - columns.begin;
    for (int64_t k = 0; k < depth; ++k) {
      const T* from = job.b_row<T>(first + k) + columns.begin;
      for (int64_t c = 0; c < width; c += kLanes<T>) {
        store(packed + (c / kPanel * depth + k) * kPanel + c % kPanel,
              c + kLanes<T> <= width ? load(from + c) : load_first(from + c, width - c));
      }
    }
  }

  // Without a transpose, a and the result are the large tables, and are met a tile at a time.
  void look_down(Tile<T>& tile, int64_t row, int64_t k) const {
    const int64_t later =
        lesser<int64_t>(2 * kRows, greater<int64_t>(0, job.out.rows - row - kRows));
    for (int r = 0; r < tile.rows; ++r) {
      tile.ahead[r] = job.a_row<T>(row + later + r) + k;
      tile.ahead[kRows + r] = tile.out + (later + r) * tile.stride;
    }
  }

  // With one, a and b are, and each tile fetches part of the next block of both.
  void look_deeper(Tile<T>& tile, int64_t k, Range columns, int64_t& done) const {
    const bool contiguous = !job.rows && columns.end - columns.begin == job.b.cols;
    const int64_t first = k + tile.depth, left = lesser(kBlockDepth, job.a.rows - first);
    for (int r = 0; r < kRows; ++r, ++done) {
      const int64_t at = done * tile.depth;
      if (at < left * job.a.cols) tile.ahead[r] = job.a.row<T>(first) + at;
      if (contiguous ? at < left * job.b.cols : done < left) {
        tile.ahead[kRows + r] =
            contiguous ? job.b_row<T>(first) + at : job.b_row<T>(first + done) + columns.begin;
      }
    }
  }

  // A result of one row, such as a table's column sums, uses each number of b once, so packs
  // nothing.
  void multiply_row(const Block<T>& block) const {
    const int64_t first = block.columns.begin, width = block.columns.size();
    T* __restrict out = block.out + first, * __restrict sums = block.scratch;
    for (int64_t c = 0; c < width; ++c) out[c] = 0;
    for (int64_t k = block.span.begin; k < block.span.end; k += kBlockDepth) {
      std::fill_n(sums, width, T(0));
      for (int64_t at = k; at < lesser(k + kBlockDepth, block.span.end); ++at) {
        const T factor = job.a.as<T>()[at], *__restrict row = job.b_row<T>(at) + first;
        for (int64_t c = 0; c < width; ++c) sums[c] += factor * row[c];
      }
      for (int64_t c = 0; c < width; ++c) out[c] += sums[c];
    }
  }

  void multiply(const Block<T>& block) const {
    if (job.transposed && job.out.rows == 1 && !job.addend.data) return multiply_row(block);
    const Range rows = block.rows, columns = block.columns, span = block.span;
    const View& addend = block.addend;
    T *out = block.out, *packed = block.scratch;
    Tile<T> tile;
    tile.stride = job.out.cols;
    tile.a_step = job.transposed ? job.a.cols : 1;
    std::fill_n(tile.ahead, 2 * kRows, packed);
    for (int64_t k = span.begin; k == span.begin || k < span.end; k += kBlockDepth) {
      tile.depth = lesser(kBlockDepth, span.end - k);
      tile.addend_stride = k == span.begin && addend.rows == 1 ? 0 : tile.stride;
      const T* base = k == span.begin ? addend.as<T>() : out;
      pack(k, tile.depth, columns, packed);
      for (int64_t row = rows.begin, fetched = 0; row < rows.end; row += kRows) {
        tile.rows = lesser<int64_t>(kRows, rows.end - row);
        for (int r = 0; r < kRows; ++r) {
          tile.a[r] = job.a_row<T>(lesser(row + r, rows.end - 1)) + k * tile.a_step;
        }
        for (int64_t c = columns.begin; c < columns.end; c += kPanel) {
          tile.columns = lesser(kPanel, columns.end - c);
          tile.panel = packed + (c - columns.begin) * tile.depth;
          tile.addend = base ? base + row * tile.addend_stride + c : nullptr;
          tile.out = out + row * tile.stride + c;
          job.transposed ? look_deeper(tile, k, columns, fetched) : look_down(tile, row, k);
          multiply_tile(tile);
        }
      }
    }
  }

  void run(const Context& context) const {
    const int64_t m = job.out.rows, n = job.out.cols;
    const int64_t depth = job.transposed ? job.a.rows : job.a.cols;
    const int64_t width = n <= kBlockColumns * 3 / 2 ? greater<int64_t>(1, n) : kBlockColumns;
    const int64_t down = ceil_div(m, kBlockRows), across = ceil_div(n, width);
    const int64_t blocks = down * across;
    if (blocks == 0) return;
    const int64_t cuts = greater<int64_t>(1, kFewestTasks / blocks);
    const int64_t length = greater(2 * kBlockDepth, round_up(ceil_div(depth, cuts), kBlockDepth));
    const int64_t spans = greater<int64_t>(1, ceil_div(depth, length));
    const int64_t height = round_up(ceil_div(m, down), kRows);
    const int threads = threads_for(context, m * n * depth / 16);
    const bool rounds =
        kInt16IsFaster && job.rounded && std::min({m, n, depth}) >= kShortestRounded;
    const int64_t room = greater(lesser(depth, kBlockDepth) * round_up(width, kPanel),
                                 rounds ? rounded_scratch(height, width, depth) : 0);
    T* packed = context.allocate<T>(threads * room + (spans - 1) * m * n);
    T *partials = packed + threads * room, *out = job.out.as<T>();
    // Several blocks would write the same part of it, unless the other table is narrow.
    const bool keeps = rounds && (job.transposed ? down : across) == 1 &&
                       job.kept.rows >= kKeptHeader + rounded_kept(job);
    float* kept = keeps ? job.kept.as<float>() : nullptr;
    parallel_for(threads, blocks * spans, [&](int64_t task, int thread) {
      const int64_t span = task / blocks, at = task % blocks;
      const Block<T> block{{at / across, height, m},
                           {at % across, width, n},
                           {span, length, depth},
                           span ? View{} : job.addend,
                           span ? partials + (span - 1) * m * n : out,
                           packed + thread * room,
                           kept ? kept + kKeptHeader : nullptr,
                           kept && kept[0] != 0};
      if constexpr (std::is_same_v<T, float>) {
        if (rounds) return multiply_rounded(job, block);
      }
      multiply(block);
    });
    if (kept) kept[0] = 1;
    parallel_ranges(threads, spans > 1 ? m * n : 0, 4096, [&](int64_t begin, int64_t end, int) {
      for (const T* part = partials; part < partials + (spans - 1) * m * n; part += m * n) {
        for (int64_t i = begin; i < end; ++i) out[i] += part[i];
      }
    });
  }
};

// A few rows of the result at a time, so that its lines are written whole and in order.
template <class T>
void transpose_block(const Transpose job, Range rows, Range columns) {
  constexpr int kSide = kLanes<T>;
  for (int64_t c = columns.begin; c < columns.end; c += kSide) {
    const int width = lesser<int64_t>(kSide, columns.end - c);
    for (int64_t r = rows.begin; r < rows.end; r += kSide) {
      const int height = lesser<int64_t>(kSide, rows.end - r);
      Vec<T> square[kSide];
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i) {
        const T* from = job.x.row<T>(r + lesser(i, height - 1)) + c;
        square[i] = width == kSide ? load(from) : load_first(from, width);
      }
      transpose_square<T>(square);
#pragma GCC unroll 16
      for (int i = 0; i < kSide; ++i) {
        if (i >= width) break;
        T* to = job.out.row<T>(c + i) + r;
        height == kSide ? store(to, square[i]) : store_first(to, square[i], height);
      }
    }
  }
}

}  // namespace

void matmul(const Context& context, const Matmul& job) {
  with_real(job.out.dtype, [&](auto real) { Product<decltype(real)>{job}.run(context); });
}

// torch's copy takes ten times as long, on one thread.
void transpose(const Context& context, const Transpose& job) {
  const int64_t m = job.x.rows, n = job.x.cols, across = ceil_div(n, kBlockColumns);
  with_real(job.x.dtype, [&](auto real) {
    parallel_for(threads_for(context, m * n), ceil_div(m, kBlockColumns) * across,
                 [&](int64_t block, int) {
                   transpose_block<decltype(real)>(job, {block / across, kBlockColumns, m},
                                                   {block % across, kBlockColumns, n});
                 });
  });
}

}  // namespace mmrec::MMREC_ISA
