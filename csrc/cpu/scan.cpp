// Top-k for a few queries, in one pass over the items as they are.
//
// Products in the items' own precision rule most pairs out. Such a product is within
// (width + 4) epsilon |query| |item| of the exact one, rounding included, and a tile of items takes
// the length of all its rows together for each one's. What is left is scored in float64.
#include <algorithm>
#include <atomic>
#include <limits>

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/shortlist.h"

namespace mmrec::MMREC_ISA {
namespace {

constexpr int64_t kScanItems = 1024;
constexpr int64_t kTilesAhead = 2;

// The best k seen so far, as a heap with the worst on top.
struct alignas(64) Best {
  Scored* heap;
  int64_t count;

  bool wants(const Scored& candidate, int64_t k) const { return count < k || candidate < heap[0]; }
  void add(const Scored& candidate, int64_t k) {
    if (count == k) std::pop_heap(heap, heap + count--);
    heap[count++] = candidate;
    std::push_heap(heap, heap + count);
  }
};

template <class T>
MMREC_INLINE T squares_of(const T* const* rows, int count, int64_t width) {
  Vec<T> sums[4] = {};
  for (int r = 0; r < count; ++r) {
    const T* x = rows[r];
    int64_t c = 0;
    for (; c + 4 * kLanes<T> <= width; c += 4 * kLanes<T>) {
      for (int v = 0; v < 4; ++v)
        sums[v] += load(x + c + v * kLanes<T>) * load(x + c + v * kLanes<T>);
    }
    for (; c < width; c += kLanes<T>) {
      const Vec<T> rest = load_first(x + c, lesser<int64_t>(kLanes<T>, width - c));
      sums[0] += rest * rest;
    }
  }
  return sum_lanes<T>(sums[0] + sums[1] + sums[2] + sums[3]);
}

// No less than the length of `count` numbers, even if their squares underflow. Infinite or NaN
// where their products could overflow, so that nothing is ruled out.
template <class T>
MMREC_INLINE T length_bound(T squares, int64_t count) {
  return std::sqrt(4 * squares + 4 * (count + 1) * std::numeric_limits<T>::min());
}

template <class T>
MMREC_INLINE bool all_below(Vec<T> a, Vec<T> b) {
  const auto below = a < b;
  if constexpr (sizeof(T) == 4) {
    return !at_least(below ? 0.0f : splat(1.0f), splat(1.0f));
  } else {
    return sum_lanes<int64_t>((Vec<int64_t>)below) == -kLanes<T>;
  }
}

template <class T>
class Scan {
  static constexpr int kStep = kLanes<T>;
  static constexpr int kTile = kStep < 8 ? 8 : kStep;  // items at a time

 public:
  Scan(const Context& context, const Search& search)
      : search_(search),
        queries_(search.queries.rows),
        padded_(round_up(queries_, kStep)),
        width_(search.items.cols),
        k_(search.k()),
        among_(search.among.as<int64_t>()),
        count_(among_ ? search.among.rows : search.items.rows),
        threads_(threads_for(context, count_ * width_ * (3 + queries_) / 64)),
        heaps_(threads_ * queries_ * k_),
        best_(threads_ * queries_),
        columns_(padded_ * width_),
        errors_(padded_),
        floors_(threads_ * (padded_ + 64), INFINITY) {
    for (size_t i = 0; i < best_.size(); ++i) best_[i] = {heaps_.data() + i * k_, 0};
    for (int t = 0; t < threads_; ++t) std::fill_n(floors_of(t), queries_, -INFINITY);
    for (int64_t q = 0; q < queries_; ++q) {
      const T* query = search.queries.row<T>(q);
      errors_[q] = (width_ + 4) * std::numeric_limits<T>::epsilon() *
                   length_bound(squares_of(&query, 1, width_), width_);
      for (int64_t c = 0; c < width_; ++c)
        columns_[(q / kStep * width_ + c) * kStep + q % kStep] = query[c];
    }
  }

  bool run() {
    parallel_ranges(threads_, count_, kScanItems, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t first = begin; first < end && finite_; first += kTile) {
        tile(thread, first, lesser<int64_t>(kTile, end - first),
             first + (1 + kTilesAhead) * kTile <= count_);
      }
    });
    for (int64_t q = 0; q < queries_; ++q) finish(q);
    return finite_;
  }

 private:
  T* floors_of(int thread) { return floors_.data() + thread * (padded_ + 64); }

  int64_t item_at(int64_t place) const { return among_ ? among_[place] : place; }

  void tile(int thread, int64_t first, int count, bool more) {
    const int64_t width = width_;
    const T* rows[kTile];
    for (int r = 0; r < kTile; ++r)
      rows[r] = search_.items.row<T>(item_at(first + lesser(r, count - 1)));
    for (int r = 0; more && among_ && r < kTile; ++r) {
      prefetch(search_.items.row<T>(item_at(first + kTile + r)), width * sizeof(T));
    }
    const bool adjacent = rows[count - 1] == rows[0] + (count - 1) * width;
    const T squares =
        adjacent ? squares_of(rows, 1, count * width) : squares_of(rows, count, width);
    const T length = length_bound(squares, count * width), *floors = floors_of(thread);
    const T tiny = (width + 1) * std::numeric_limits<T>::min();  // for products that underflow
    if (4 * queries_ <= kStep) {
      for (int64_t q = 0; q < queries_; ++q) {
        for (int r = 0; r < count; r += kStep) {
          const Vec<T> upper =
              dots(rows + r, search_.queries.row<T>(q)) + (errors_[q] * length + tiny);
          if (all_below<T>(upper, splat(floors[q]))) continue;
          for (int lane = 0; lane < lesser(kStep, count - r); ++lane) {
            if (!(upper[lane] < floors[q])) rescore(thread, q, item_at(first + r + lane));
          }
        }
      }
      return;
    }
    // A lane a query.
    for (int64_t q = 0; q < queries_; q += kStep) {
      Vec<T> sums[kTile] = {};
      const T* columns = columns_.data() + q * width;
      // Later rows are fetched a little at a time, so that the wait hides behind the products.
      const T* later = rows[0] + (among_ || !more ? 0 : kTilesAhead * kTile * width);
      for (int64_t c = 0; c < width; ++c) {
        __builtin_prefetch(later + c * kTile);
        const Vec<T> across = load(columns + c * kStep);
#pragma GCC unroll 16
        for (int r = 0; r < kTile; ++r) sums[r] += rows[r][c] * across;
      }
      const Vec<T> error = load(errors_.data() + q) * length + tiny;
      Vec<T> uppers[kTile];
#pragma GCC unroll 16
      for (int r = 0; r < kTile; ++r) uppers[r] = sums[r] + error;
      for (int r = 0; r < count; ++r) {
        if (all_below<T>(uppers[r], load(floors + q))) continue;
        for (int lane = 0; lane < lesser<int64_t>(kStep, queries_ - q); ++lane) {
          if (!(uppers[r][lane] < floors[q + lane])) rescore(thread, q + lane, item_at(first + r));
        }
      }
    }
  }

  // A lane an item.
  MMREC_INLINE Vec<T> dots(const T* const* rows, const T* query) const {
    Vec<T> sums[kStep] = {};
    int64_t c = 0;
    for (; c + kStep <= width_; c += kStep) {
#pragma GCC unroll 16
      for (int r = 0; r < kStep; ++r) sums[r] += load(rows[r] + c) * load(query + c);
    }
    if (const int tail = width_ - c) {
#pragma GCC unroll 16
      for (int r = 0; r < kStep; ++r)
        sums[r] += load_first(rows[r] + c, tail) * load_first(query + c, tail);
    }
    transpose_square<T>(sums);
#pragma GCC unroll 16
    for (int r = 1; r < kStep; ++r) sums[0] += sums[r];
    return sums[0];
  }

  void rescore(int thread, int64_t q, int64_t item) {
    const double dot = wide_dot(search_.queries.row<T>(q), search_.items.row<T>(item), width_);
    if (!std::isfinite(dot)) return void(finite_ = false);
    const Scored candidate{search_.score<T>(q, item, dot), static_cast<int32_t>(item), 0};
    Best& best = best_[thread * queries_ + q];
    if (!best.wants(candidate, k_) || search_.skipped(q).has(item)) return;
    best.add(candidate, k_);
    if (best.count == k_) floors_of(thread)[q] = best.heap[0].score;
  }

  void finish(int64_t q) {
    Best& all = best_[q];
    for (int t = 1; t < threads_; ++t) {
      const Best& part = best_[t * queries_ + q];
      for (int64_t i = 0; i < part.count; ++i) {
        if (all.wants(part.heap[i], k_)) all.add(part.heap[i], k_);
      }
    }
    std::sort_heap(all.heap, all.heap + all.count);
    for (int64_t i = 0; i < all.count; ++i)
      search_.write<T>(q, i, all.heap[i].score, all.heap[i].item);
    search_.write_padding<T>(q, all.count);
  }

  const Search& search_;
  const int64_t queries_, padded_, width_, k_;
  const int64_t* among_;  // ascending
  const int64_t count_;
  const int threads_;
  std::vector<Scored> heaps_;
  std::vector<Best> best_;
  std::vector<T> columns_;  // the queries, transposed a vector of them at a time
  std::vector<T> errors_;   // for an item of length 1
  std::vector<T> floors_;   // for each thread, each query's kth best score
  std::atomic<bool> finite_ = true;
};

}  // namespace

bool topk_scan(const Context& context, const Search& search) {
  bool finite = true;
  with_real(search.items.dtype,
            [&](auto real) { finite = Scan<decltype(real)>(context, search).run(); });
  return finite;
}

}  // namespace mmrec::MMREC_ISA
