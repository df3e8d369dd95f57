// Threads, from the OpenMP pool that torch uses.
#pragma once

#include <atomic>
#include <vector>

#include "common/views.h"
#include "cpu/threads.h"

namespace mmrec::MMREC_ISA {

// How many threads a job of about `work` multiply-adds is worth.
inline int threads_for(const Context& context, int64_t work) {
  constexpr int64_t kWorkPerThread = 1 << 15;
  return static_cast<int>(lesser<int64_t>(context.threads, 1 + work / kWorkPerThread));
}

// Calls body(task, thread) for each task. The body must not throw.
//
// A thread goes through its own run of the tasks, and only then helps with the others'. From one
// kernel to the next it thus meets the same rows of a table, which are still in its cache.
template <class Body>
void parallel_for(int threads, int64_t tasks, Body body) {
  if (threads <= 1 || tasks <= 1) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  struct alignas(64) Run {
    std::atomic<int64_t> next;
  };
  const auto start = [&](int run) { return ceil_div(tasks * run, threads); };
  std::vector<Run> runs(threads);
  for (int run = 0; run < threads; ++run) runs[run].next = start(run);
  auto work = [&] {
    for (int thread = thread_number(), turn = 0; turn < threads; ++turn) {
      const int run = (thread + turn) % threads;
      const int64_t end = start(run + 1);
      for (int64_t task; runs[run].next < end && (task = runs[run].next++) < end;)
        body(task, thread);
    }
  };
  on_threads(threads, [](void* data) { (*static_cast<decltype(work)*>(data))(); }, &work);
}

// Calls body(begin, end, thread) for consecutive ranges of [0, count), each `grain` long at most.
template <class Body>
void parallel_ranges(int threads, int64_t count, int64_t grain, Body body) {
  parallel_for(threads, ceil_div(count, grain), [&](int64_t task, int thread) {
    body(task * grain, lesser(count, (task + 1) * grain), thread);
  });
}

constexpr int64_t kTaskEdges = 8192;
constexpr int64_t kEdgesPerRow = 2;  // writing a row costs about as much as gathering two

inline int64_t cost_of(const Csr& graph) { return graph.edges + kEdgesPerRow * graph.rows; }

// Calls body(begin, end) for ranges of rows that hold about equal numbers of edges.
template <class Body>
void parallel_rows(int threads, const Csr& graph, Body body) {
  const auto row_at = [&](int64_t spent) {
    return partition_point(graph.rows,
                           [&](int64_t r) { return graph.indptr[r] + kEdgesPerRow * r < spent; });
  };
  const int64_t grain = lesser(kTaskEdges, 1 + cost_of(graph) / (4 * threads));
  parallel_ranges(threads, cost_of(graph), grain,
                  [&](int64_t begin, int64_t end, int) { body(row_at(begin), row_at(end)); });
}

}  // namespace mmrec::MMREC_ISA
