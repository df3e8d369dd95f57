// Sums over each row's edges in one launch, following the graph's plan.
//
// A group of lanes covers the width of a row, and a short row is one group's work. A long row is a
// whole block's: its groups take turns at the edges, and their sums are merged in a fixed order.
// The longest rows are cut into pieces, a block each, and the block that finishes last merges the
// pieces, again in a fixed order. So the bits depend on the graph and the width alone.
//
// A Reducer says what is summed. `lane` counts across the whole width of a row.
//   Sums                          a Pack, which is all zeros for no edges
//   graph(), lanes()              the graph, and how many lanes cover a row
//   gather(row, lane, edges)      the Sums of those Edges
//   merge(sums, other)            adds `other` to `sums`
//   start(row, lane)              loads what `finish` needs, so that the load overlaps the gather
//   finish(row, lane, started, sums)
#pragma once

#include "cuda/packs.cuh"

namespace mmrec::cuda {

// The gathers that a thread starts before it uses the first.
constexpr unsigned kInFlight = 4;

// kInFlight edges from `begin`, as many from `begin + stride`, and so on, below `end`.
struct Edges {
  unsigned begin, end, stride;
};

// For reducers whose sums simply add up.
template <class T, int kCount>
struct Adding {
  using Sums = Pack<T, kCount>;

  __device__ __forceinline__ static void merge(Sums& sums, const Sums& other) {
#pragma unroll
    for (int c = 0; c < kCount; ++c) sums.values[c] += other.values[c];
  }
};

// One or two reductions over rows of one width, and where their blocks lie in the grid.
template <class Reducer>
struct RowReductions {
  struct Part {
    Reducer reducer;
    unsigned first_block;
    unsigned blocks_a_slice;  // a row wider than a warp is taken in slices, one after another
    unsigned split_pieces;    // an upper bound on the pieces of the rows that have several
    typename Reducer::Sums* piece_sums;  // slices x split_pieces x lanes of a group
    int* arrivals;  // slices x split_pieces: how many lanes have stored a piece of the row
  };
  Part parts[2];
  unsigned group_bits;  // a group has 2^group_bits lanes
};

template <class Sums>
struct MergeMemory {
  Sums of_thread[kBlockThreads];
  bool last;
};

// The total of all groups' sums. Only the block's first group gets it.
template <class Reducer, class Sums = typename Reducer::Sums>
__device__ __forceinline__ Sums merge_groups(Sums sums, unsigned group_lanes) {
  for (unsigned distance = group_lanes; distance < kWarp; distance *= 2) {
    Reducer::merge(sums, shuffle_xor(sums, distance));
  }
  Sums* of_thread = shared_memory<MergeMemory<Sums>>().of_thread;
  if (lane_number() < group_lanes) of_thread[threadIdx.x] = sums;
  __syncthreads();
  if (threadIdx.x < group_lanes) {
#pragma unroll 1
    for (int other = kWarp; other < kBlockThreads; other += kWarp) {
      Reducer::merge(sums, of_thread[other + threadIdx.x]);
    }
  }
  return sums;
}

template <class Reducer>
__global__ void __launch_bounds__(kBlockThreads, 2)
    reduce_rows(const __grid_constant__ RowReductions<Reducer> all) {
  using Sums = typename Reducer::Sums;
  const auto& part = all.parts[blockIdx.x >= all.parts[1].first_block];
  const Reducer& reducer = part.reducer;
  const Plan& plan = reducer.graph().plan;
  const unsigned slice = (blockIdx.x - part.first_block) / part.blocks_a_slice,
                 block = blockIdx.x - part.first_block - slice * part.blocks_a_slice;
  const unsigned group_lanes = 1u << all.group_bits, groups = kBlockThreads >> all.group_bits;
  const unsigned group = threadIdx.x >> all.group_bits, member = threadIdx.x & (group_lanes - 1);
  const unsigned lane = slice * group_lanes + member;
  const bool active = lane < reducer.lanes();

  if (block >= plan.piece_count) {
    const int64_t number = (block - plan.piece_count) * groups + group;
    if (number >= plan.short_count || !active) return;
    const RowEdges row = plan.short_rows[number];
    const auto started = reducer.start(row.number, lane);
    const Sums sums = reducer.gather(row.number, lane, {row.begin, row.end, kInFlight});
    return reducer.finish(row.number, lane, started, sums);
  }

  const Piece piece = plan.pieces[block];
  const RowEdges row = piece.row;
  const Edges edges{row.begin + group * kInFlight, row.end, groups * kInFlight};
  bool& last = shared_memory<MergeMemory<Sums>>().last;
  if (threadIdx.x == 0) last = false;
  Sums sums = active ? reducer.gather(row.number, lane, edges) : Sums{};
  sums = merge_groups<Reducer>(sums, group_lanes);

  if (piece.count > 1) {
    const int64_t first_slot = int64_t{slice} * part.split_pieces + piece.first;
    Sums* piece_sums = part.piece_sums + first_slot * group_lanes + member;
    if (group == 0) {
      piece_sums[(block - piece.first) * group_lanes] = sums;
      __threadfence();
      if (atomicAdd(&part.arrivals[first_slot], 1) == piece.count * group_lanes - 1) {
        part.arrivals[first_slot] = 0;  // for the next launch
        last = true;
        __threadfence();
      }
    }
    __syncthreads();
    if (!last) return;
    sums = {};
    for (unsigned other = group; other < piece.count; other += groups) {
      Reducer::merge(sums, piece_sums[other * group_lanes]);
    }
    sums = merge_groups<Reducer>(sums, group_lanes);
  }
  if (group == 0 && active) reducer.finish(row.number, lane, reducer.start(row.number, lane), sums);
}

inline void require_plan(const Csr& graph) {
  if (graph.plan.piece_count + graph.plan.short_count < graph.rows) {
    throw std::invalid_argument("a CUDA kernel needs the graph's plan");
  }
}

// Launches reductions. Those that follow one another on the same graphs share its scratch memory.
class RowReducing {
 public:
  explicit RowReducing(const Context& context) : context_(context) {}

  // One reducer, or two with the same number of lanes.
  template <class Reducer>
  void operator()(std::vector<Reducer> reducers) {
    using Sums = typename Reducer::Sums;
    // The graph with fewer rows has the longer ones, which should start first.
    if (reducers.back().graph().rows < reducers[0].graph().rows) {
      std::swap(reducers[0], reducers.back());
    }
    RowReductions<Reducer> all{};
    const int64_t lanes = reducers[0].lanes();
    while ((1 << all.group_bits) < lesser<int64_t>(lanes, kWarp)) ++all.group_bits;
    const int64_t slices = ceil_div(lanes, 1 << all.group_bits);

    int64_t slots = 0, blocks = 0;
    for (const Reducer& reducer : reducers) slots += slices * split_pieces(reducer.graph());
    reserve(slots, (slots << all.group_bits) * sizeof(Sums));
    slots = 0;
    all.parts[1].first_block = UINT32_MAX;
    for (size_t i = 0; i < reducers.size(); ++i) {
      const Csr& graph = reducers[i].graph();
      const int64_t blocks_a_slice =
          graph.plan.piece_count +
          ceil_div(graph.plan.short_count, kBlockThreads >> all.group_bits);
      all.parts[i] = {reducers[i],
                      static_cast<unsigned>(blocks),
                      static_cast<unsigned>(blocks_a_slice),
                      static_cast<unsigned>(split_pieces(graph)),
                      reinterpret_cast<Sums*>(piece_sums_) + (slots << all.group_bits),
                      arrivals_ + slots};
      blocks += slices * blocks_a_slice;
      slots += slices * split_pieces(graph);
    }
    launch(context_, reduce_rows<Reducer>, {blocks, kBlockThreads, sizeof(MergeMemory<Sums>)}, all);
  }

 private:
  // A row of p > 1 pieces adds p - 1 entries to the plan, which is at least half of p.
  static int64_t split_pieces(const Csr& graph) {
    require_plan(graph);
    const Plan& plan = graph.plan;
    return lesser(plan.piece_count, 2 * (plan.piece_count + plan.short_count - graph.rows));
  }

  void reserve(int64_t slots, int64_t bytes) {
    if (slots <= slots_ && bytes <= bytes_) return;
    slots_ = slots;
    bytes_ = bytes;
    piece_sums_ = context_.allocate<char>(bytes + slots * sizeof(int));
    arrivals_ = reinterpret_cast<int*>(piece_sums_ + bytes);
    check(cudaMemsetAsync(arrivals_, 0, slots * sizeof(int), stream_of(context_)));
  }

  const Context& context_;
  int64_t slots_ = 0, bytes_ = 0;
  char* piece_sums_ = nullptr;
  int* arrivals_ = nullptr;
};

}  // namespace mmrec::cuda
