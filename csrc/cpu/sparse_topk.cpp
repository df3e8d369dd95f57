// A thread sums one query's sparse term into a dense row, and merges its support with the top of
// the inner products. An item outside that top has at most the last one's inner product, which
// bounds its score, so most of the support needs no inner product of its own.
#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace mmrec::MMREC_ISA {
namespace {

struct Entry {
  float score;
  int32_t item;
};

constexpr auto kBetter = [](Entry a, Entry b) {
  return ranks_before(a.score, a.item, b.score, b.item);
};

// One thread's scratch memory. `sums`, `touched` and `done` are all zero between queries.
struct Scratch {
  float* sums;       // by column
  uint8_t* touched;  // by column
  int32_t* support;  // the touched columns
  float* terms;      // by position
  uint8_t* done;     // by position: it is excluded, or has been scored
  Entry* heap;       // the best so far, with the worst on top
};

class Query {
 public:
  Query(const SparseTopk& job, const Scratch& scratch, int64_t number)
      : job_(job), s_(scratch), number_(number) {}

  void run() {
    sum_term();
    for_support([&](int32_t column, int64_t item) { s_.terms[item] = s_.sums[column]; });
    mark_excluded(1);
    const bool has_dense = job_.dense_indices.data != nullptr;
    const Entry bound = has_dense ? offer_dense_top() : Entry{0, 0};
    for_support([&](int32_t, int64_t item) {
      const bool could_enter = size_ < k() || bound.score + s_.terms[item] >= s_.heap[0].score;
      if (could_enter && !s_.done[item]) offer(item, has_dense ? inner_product(item) : 0);
    });
    // Negative terms can push the dense top below items that neither list holds.
    if (has_dense && bound.item >= 0 && kBetter(bound, s_.heap[0])) {
      for_support([&](int32_t, int64_t item) { s_.done[item] = 1; });
      for (int64_t item = 0; item < job_.items.rows; ++item) {
        if (!s_.done[item] && job_.offers(item)) offer(item, inner_product(item));
      }
    }
    write();
    clean_up();
  }

 private:
  int64_t k() const { return job_.scores.cols; }

  MMREC_INLINE void add(int32_t column, float value) {
    s_.support[support_size_] = column;
    support_size_ += !s_.touched[column];
    s_.touched[column] = 1;
    s_.sums[column] += value;
  }

  void sum_term() {
    const int64_t row = job_.rows[number_];
    const SparseRows history = job_.history, links = job_.links, direct = job_.direct;
    for (int64_t h = history.indptr ? history.indptr[row] : 0;
         history.indptr && h < history.indptr[row + 1]; ++h) {
      const int32_t* bounds = links.indptr + history.indices[h];
      const float weight = history.values[h];
      for (int64_t e = bounds[0], end = bounds[1]; e < end; ++e) {
        add(links.indices[e], weight * links.values[e]);
      }
    }
    if (direct.indptr == nullptr) return;
    for (int64_t e = direct.indptr[row]; e < direct.indptr[row + 1]; ++e) {
      add(direct.indices[e], direct.values[e]);
    }
  }

  // Calls body(column, position) for each offered column of the support.
  template <class Body>
  MMREC_INLINE void for_support(Body body) const {
    for (int64_t i = 0; i < support_size_; ++i) {
      const int32_t column = s_.support[i];
      const int64_t item = job_.positions ? job_.positions[column] : column;
      if (job_.offers(item)) body(column, item);
    }
  }

  void mark_excluded(uint8_t mark) const {
    if (job_.exclude.indptr == nullptr) return;
    const int32_t* bounds =
        job_.exclude.indptr + (job_.exclude_rows ? job_.exclude_rows[number_] : number_);
    for (int64_t e = bounds[0]; e < bounds[1]; ++e) s_.done[job_.exclude.indices[e]] = mark;
  }

  float inner_product(int64_t item) const {
    return wide_dot(job_.queries.row<float>(number_), job_.items.row<float>(item), job_.items.cols);
  }

  // Returns its last entry, whose item is -1 if the dense top holds every item that is left.
  Entry offer_dense_top() {
    Entry last{};
    for (int64_t rank = 0; rank < job_.dense_indices.cols; ++rank) {
      last = {job_.dense_scores.row<float>(number_)[rank],
              static_cast<int32_t>(job_.dense_indices.row<int64_t>(number_)[rank])};
      if (last.item < 0) break;
      s_.done[last.item] = 1;
      offer(last.item, last.score);
    }
    return last;
  }

  void offer(int64_t item, float dense_score) {
    const Entry entry{dense_score + s_.terms[item], static_cast<int32_t>(item)};
    if (size_ == k()) {
      if (!kBetter(entry, s_.heap[0])) return;
      std::pop_heap(s_.heap, s_.heap + size_--, kBetter);
    }
    s_.heap[size_++] = entry;
    std::push_heap(s_.heap, s_.heap + size_, kBetter);
  }

  void write() const {
    std::sort_heap(s_.heap, s_.heap + size_, kBetter);
    for (int64_t rank = 0; rank < k(); ++rank) {
      job_.scores.row<float>(number_)[rank] = rank < size_ ? s_.heap[rank].score : -INFINITY;
      job_.indices.row<int64_t>(number_)[rank] = rank < size_ ? s_.heap[rank].item : -1;
    }
  }

  void clean_up() const {
    mark_excluded(0);
    for (int64_t rank = 0; rank < job_.dense_indices.cols; ++rank) {
      if (const int64_t item = job_.dense_indices.row<int64_t>(number_)[rank]; item >= 0) {
        s_.done[item] = 0;
      }
    }
    for_support([&](int32_t, int64_t item) { s_.terms[item] = s_.done[item] = 0; });
    for (int64_t i = 0; i < support_size_; ++i) {
      s_.sums[s_.support[i]] = s_.touched[s_.support[i]] = 0;
    }
  }

  const SparseTopk& job_;
  const Scratch s_;
  const int64_t number_;
  int64_t support_size_ = 0, size_ = 0;
};

}  // namespace

void sparse_topk(const Context& context, const SparseTopk& job) {
  const int64_t count = job.scores.rows, room = (job.columns + 64) / 64 * 64;
  const int threads = threads_for(context, count * 4096);
  // For each thread: the three arrays of four bytes per entry, and then the two of one byte.
  uint8_t* memory = context.allocate<uint8_t>(threads * 14 * room);
  Entry* heaps = context.allocate<Entry>(threads * job.scores.cols);
  std::fill_n(memory, threads * 14 * room, 0);
  parallel_ranges(threads, count, 16, [&](int64_t begin, int64_t end, int thread) {
    uint8_t* own = memory + thread * 14 * room;
    const Scratch scratch{reinterpret_cast<float*>(own),
                          own + 12 * room,
                          reinterpret_cast<int32_t*>(own + 4 * room),
                          reinterpret_cast<float*>(own + 8 * room),
                          own + 13 * room,
                          heaps + thread * job.scores.cols};
    for (int64_t number = begin; number < end; ++number) Query(job, scratch, number).run();
  });
}

}  // namespace mmrec::MMREC_ISA
