// Adds terms to the rows of tables in a fixed order, without atomics or a sort.
//
// Each row belongs to one block. A block looks at the terms' row numbers, a thread a term, and
// queues its own in order. It then takes them 32 at a time, a warp a term, so a row that most terms
// name costs its block no more than as many different rows.
//
// The Terms say what is added.
//   kTables, table(t)     the tables, which are equally wide; a null one is left out
//   count()               how many terms there are
//   row(term)             the row that a term is added to, or -1 for none
//   values(term, column)  a Pack with the term's value for each table
#pragma once

#include "cuda/packs.cuh"

namespace mmrec::cuda {

constexpr int kScatterThreads = kWarp * kWarp;
constexpr int kQueueSlots = 2 * kScatterThreads;  // a ring, for one look and what the last one left
constexpr int kMostOwners = 64;

// A block's place among those that share the rows. Their count is a power of two.
struct Owner {
  int number, count;

  __device__ __forceinline__ bool has(int64_t row) const {
    return row >= 0 && (row & (count - 1)) == number;
  }
};

// Each owner looks at every term, so few terms get few owners. A row's terms are summed in their
// own order however many there are.
inline int owners_for(int64_t terms) {
  int owners = 1;
  while (owners < kMostOwners && owners * kWarp < terms) owners *= 2;
  return owners;
}

template <class T, int kTables>
struct ScatterMemory {
  int found[kWarp];  // by warp
  int64_t queue[kQueueSlots];
  T values[kTables][kWarp][kWarp];  // by table, warp and lane
};

// Adds `count` queued terms, 32 at most. Of the warps whose terms share a row, the first adds all.
template <class T, class Terms>
__device__ __forceinline__ void add_queued(const Terms& terms, int64_t width, int64_t first_slot,
                                           int count) {
  auto& memory = shared_memory<ScatterMemory<T, Terms::kTables>>();
  const int lane = lane_number(), warp = threadIdx.x / kWarp;
  const auto queued = [&](int place) { return memory.queue[(first_slot + place) % kQueueSlots]; };
  const int64_t lane_row = lane < count ? terms.row(queued(lane)) : -1;
  const int64_t row = __shfl_sync(kAllLanes, lane_row, warp);
  const unsigned sharers = __ballot_sync(kAllLanes, lane_row == row);

  for (int64_t first_column = 0; first_column < width; first_column += kWarp) {
    const int64_t column = first_column + lane;
    const bool active = warp < count && column < width;
    const bool adds = active && __ffs(sharers) - 1 == warp;
    Pack<T, Terms::kTables> sums = {};
#pragma unroll
    for (int t = 0; t < Terms::kTables; ++t) {
      if (adds && terms.table(t)) sums.values[t] = terms.table(t)[row * width + column];
    }
    if (active) {
      const auto values = terms.values(queued(warp), column);
#pragma unroll
      for (int t = 0; t < Terms::kTables; ++t) memory.values[t][warp][lane] = values.values[t];
    }
    __syncthreads();
    for (unsigned others = adds ? sharers : 0; others; others &= others - 1) {
#pragma unroll
      for (int t = 0; t < Terms::kTables; ++t) {
        sums.values[t] += memory.values[t][__ffs(others) - 1][lane];
      }
    }
#pragma unroll
    for (int t = 0; t < Terms::kTables; ++t) {
      if (adds && terms.table(t)) terms.table(t)[row * width + column] = sums.values[t];
    }
    __syncthreads();
  }
}

// A whole block of kScatterThreads makes the call.
template <class T, class Terms>
__device__ __forceinline__ void scatter(const Terms& terms, int64_t width, Owner owner) {
  auto& memory = shared_memory<ScatterMemory<T, Terms::kTables>>();
  const int lane = lane_number(), warp = threadIdx.x / kWarp;
  int64_t queued = 0, added = 0;
  for (int64_t first = 0; first < terms.count(); first += kScatterThreads) {
    const int64_t term = first + threadIdx.x;
    const bool mine = term < terms.count() && owner.has(terms.row(term));
    const unsigned hits = __ballot_sync(kAllLanes, mine);
    if (lane == 0) memory.found[warp] = __popc(hits);
    __syncthreads();
    const int found = memory.found[lane];
    const int before = warp_sum(lane < warp ? found : 0) + __popc(hits & ((1u << lane) - 1));
    if (mine) memory.queue[(queued + before) % kQueueSlots] = term;
    queued += warp_sum(found);
    __syncthreads();

    const bool is_last_look = first + kScatterThreads >= terms.count();
    for (; queued - added >= (is_last_look ? 1 : kWarp); added += kWarp) {
      add_queued<T>(terms, width, added, lesser<int64_t>(queued - added, kWarp));
    }
  }
}

}  // namespace mmrec::cuda
