// Top-k and kNN: a float16 tensor-core filter that selects inside the tile, then exact rescoring.
#include "cuda/kernels.cuh"
#include "cuda/shortlist.cuh"

namespace mmrec::cuda {
namespace {

// A block takes kTile queries through its share of the items, kTile items and kChunk columns a
// step. Each warp owns 32 of the queries, with their sums, counts and lists, so selection needs no
// barrier wider than a warp.
constexpr int kTile = 128;
constexpr int kChunk = 32;
constexpr int kStages = 3;
constexpr int kFilterThreads = kTile;
constexpr int kRowHalves = kChunk + 8;  // 80 bytes, so that eight rows fall in eight sets of banks
constexpr int kMaxShares = 32;
// Queries go in batches whose lists take about this much for each block that the device holds.
constexpr int64_t kListBytes = 2 << 20;

struct FilterMemory {
  __half queries[kStages][kTile][kRowHalves];
  __half items[kStages][kTile][kRowHalves];
  float floors[kTile];
  int counts[kTile];
};
static_assert(sizeof(FilterMemory) <= 64 * 1024, "sm_75 has 64 KiB");

// Unit rows in float16, padded with zeros to whole tiles and chunks.
struct Rounded {
  __half* values;
  int64_t width;
};

struct Batch {
  int64_t first_query, queries;
  int shares;  // how many blocks divide the items; each has its own list for a query
  int64_t share_tiles;

  __device__ __forceinline__ int64_t list(int64_t query, int share) const {
    return (query - first_query) * shares + share;
  }
};

// Rounding an element to float16 errs by 2^-11 of it, or by 2^-25 if it is subnormal, so a unit row
// moves by at most r and a product by 2r + r^2. Tensor cores truncate as they accumulate; each of
// `width` additions is allowed 2^-22, twice the last place of a sum just above 1. The constant
// covers the float32 roundings between here and the final score.
float product_error(int64_t width) {
  const double r = 1.001 * 0x1p-11 + std::sqrt(static_cast<double>(width)) * 0x1p-25;
  return static_cast<float>(2 * r + r * r + width * 0x1p-22 + 0x1p-19);
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads) measure(MeasureRows job) {
  const int64_t r = warp_number();
  if (r >= job.x.rows) return;
  double squares = 0, fingerprint = 0;
  for (int64_t c = lane_number(); c < job.x.cols; c += kWarp) {
    const double value = job.x.row<T>(r)[c];
    squares += value * value;
    fingerprint += value * fingerprint_weight(c);
  }
  squares = warp_sum(squares);
  fingerprint = warp_sum(fingerprint);
  if (lane_number() != 0) return;
  job.norms.as<double>()[r] = std::sqrt(squares);
  job.fingerprints.as<double>()[r] = fingerprint;
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads)
    round_rows(View x, const double* norms, Rounded out) {
  const int64_t r = warp_number();
  const bool real = r < x.rows && norms[r] > 0;
  const double scale = real ? 1 / norms[r] : 0;
  for (int64_t c = lane_number(); c < out.width; c += kWarp) {
    const float value = real && c < x.cols ? static_cast<float>(x.row<T>(r)[c] * scale) : 0.0f;
    out.values[r * out.width + c] = static_cast<__half>(value);
  }
}

// Starts copying a chunk of kTile rows: four threads to a row, 16 bytes each.
__device__ __forceinline__ void copy_chunk(__half (&to)[kTile][kRowHalves], const Rounded& from,
                                           int64_t first_row, int chunk) {
  const int column = threadIdx.x % 4 * 8;
#pragma unroll
  for (int pass = 0; pass < 4; ++pass) {
    const int r = pass * (kTile / 4) + threadIdx.x / 4;
    copy_async(&to[r][column],
               from.values + (first_row + r) * from.width + chunk * kChunk + column);
  }
}

using TileSums = float[2][kTile / 8][4];  // [16 queries][8 items][as in multiply_add]

__device__ __forceinline__ void multiply_chunk(TileSums& sums, const FilterMemory& memory,
                                               int stage) {
  const int lane = lane_number(), first_row = threadIdx.x - lane;
#pragma unroll
  for (int column = 0; column < kChunk; column += 16) {
    uint32_t queries[2][4];
#pragma unroll
    for (int m = 0; m < 2; ++m) {
      load_matrices(queries[m],
                    &memory.queries[stage][first_row + m * 16 + lane % 16][column + lane / 16 * 8]);
    }
#pragma unroll
    for (int n = 0; n < kTile / 8; n += 2) {
      uint32_t items[4];  // left and right of eight items, then of the next eight
      load_matrices(
          items, &memory.items[stage][(n + lane / 16) * 8 + lane % 8][column + lane / 8 % 2 * 8]);
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        multiply_add(sums[m][n], queries[m], items[0], items[1]);
        multiply_add(sums[m][n + 1], queries[m], items[2], items[3]);
      }
    }
  }
}

// Appends each pair that reaches its query's floor. Every list has room for a whole tile.
__device__ __forceinline__ void select_tile(const TileSums& sums, FilterMemory& memory,
                                            const Search& search, const ShortlistStore& store,
                                            int64_t first_slot, int64_t row_slots,
                                            int64_t first_item) {
  const int lane = lane_number(), first_row = threadIdx.x - lane + lane / 4;
  float floors[4];
#pragma unroll
  for (int r = 0; r < 4; ++r) floors[r] = memory.floors[first_row + 8 * r];
#pragma unroll
  for (int column = 0; column < kTile / 4; ++column) {
    const int n = column / 2, side = column % 2;
    const int64_t item = first_item + n * 8 + lane % 4 * 2 + side;
    const float weight = item < search.items.rows ? search.weights[item] : NAN;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const float upper = (sums[r / 2][n][r % 2 * 2 + side] + store.error) * weight;
      if (upper >= floors[r]) {
        const int row = first_row + 8 * r;
        const int64_t slot = first_slot + row * row_slots + atomicAdd(&memory.counts[row], 1);
        store.uppers[slot] = upper;
        store.items[slot] = static_cast<int32_t>(item);
      }
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kFilterThreads, 2)
    filter(Search search, Rounded queries, Rounded items, ShortlistStore store, Batch batch) {
  FilterMemory& memory = shared_memory<FilterMemory>();
  const int share = blockIdx.x % batch.shares;
  const int64_t first_query =
      batch.first_query + static_cast<int64_t>(blockIdx.x / batch.shares) * kTile;
  const int64_t first_item = share * batch.share_tiles * kTile;
  const int tiles = lesser(batch.share_tiles, ceil_div(search.items.rows - first_item, kTile));
  const int chunks = items.width / kChunk;
  const int64_t my_query = first_query + threadIdx.x;
  const bool real = my_query < batch.first_query + batch.queries;
  memory.floors[threadIdx.x] = real ? search.first_floor(my_query) : INFINITY;
  memory.counts[threadIdx.x] = 0;

  int next_tile = 0, next_chunk = 0;
  const auto copy_next = [&](int stage) {
    if (next_tile < tiles) {
      copy_chunk(memory.queries[stage], queries, first_query, next_chunk);
      copy_chunk(memory.items[stage], items, first_item + static_cast<int64_t>(next_tile) * kTile,
                 next_chunk);
      if (++next_chunk == chunks) next_chunk = 0, ++next_tile;
    }
    commit_copies();
  };
  for (int stage = 0; stage < kStages - 1; ++stage) copy_next(stage);

  const int64_t limit = store.capacity - kTile;
  for (int tile = 0, stage = 0; tile < tiles; ++tile) {
    TileSums sums = {};
    for (int chunk = 0; chunk < chunks; ++chunk, stage = (stage + 1) % kStages) {
      // After the barrier this stage has landed, and no warp still reads the one before it.
      wait_copies<kStages - 2>();
      __syncthreads();
      copy_next((stage + kStages - 1) % kStages);
      multiply_chunk(sums, memory, stage);
    }
    select_tile(sums, memory, search, store, batch.list(first_query, share) * store.capacity,
                batch.shares * store.capacity, first_item + static_cast<int64_t>(tile) * kTile);
    __syncwarp();

    const int my_count = memory.counts[threadIdx.x];
    for (unsigned full = __ballot_sync(kAllLanes, my_count > limit); full; full &= full - 1) {
      const int owner = __ffs(full) - 1;
      const int64_t query = my_query - lane_number() + owner;
      Shortlist<T> list{search, store, query, batch.list(query, share) * store.capacity,
                        __shfl_sync(kAllLanes, my_count, owner)};
      const float floor = list.make_room(limit);
      if (lane_number() == owner) {
        memory.floors[threadIdx.x] = greater(memory.floors[threadIdx.x], floor);
        memory.counts[threadIdx.x] = list.count;
      }
    }
  }
  if (real) store.counts[batch.list(my_query, share)] = memory.counts[threadIdx.x];
}

// A warp pours a query's other lists into its first, rescores what is left and writes the result.
template <class T>
__global__ void __launch_bounds__(kBlockThreads, 2)
    finish(Search search, ShortlistStore store, Batch batch) {
  if (warp_number() >= batch.queries) return;
  const int64_t query = batch.first_query + warp_number(), first_list = batch.list(query, 0);
  const int lane = lane_number();
  if (search.query_norms[query] == 0) {
    if (lane == 0) search.write_zero_query<T>(query);
    return;
  }
  const int64_t limit = store.capacity - kTile;
  Shortlist<T> list{search, store, query, first_list * store.capacity, store.counts[first_list]};
  for (int share = 1; share < batch.shares; ++share) {
    const int64_t first = (first_list + share) * store.capacity;
    const int count = store.counts[first_list + share];
    for (int begin = 0; begin < count; begin += kTile) {
      const int moved = lesser(kTile, count - begin);
      for (int i = lane; i < moved; i += kWarp) {
        list.upper(list.count + i) = store.uppers[first + begin + i];
        list.item(list.count + i) = store.items[first + begin + i];
      }
      list.count += moved;
      __syncwarp();
      if (list.count > limit) list.make_room(limit);
    }
  }
  list.prune(0);
  list.settle();
  for (int i = lane; i < list.count; i += kWarp)
    search.write<T>(query, i, list.score(i), list.item(i));
  if (lane == 0) search.write_padding<T>(query, list.count);
}

template <class T>
Rounded rounded(const Context& context, const View& x, const double* norms) {
  const int64_t rows = round_up(x.rows, kTile),
                width = round_up(greater<int64_t>(x.cols, 1), kChunk);
  const Rounded out{context.allocate<__half>(rows * width), width};
  launch(context, round_rows<T>, warps_over(rows), x, norms, out);
  return out;
}

template <class T>
void topk_of(const Context& context, const Search& search) {
  const Rounded items = rounded<T>(context, search.items, search.item_norms);
  const Rounded queries = search.neighbors() && search.queries.rows == search.items.rows
                              ? items
                              : rounded<T>(context, search.queries, search.query_norms);

  const int64_t capacity = round_up(2 * static_cast<int64_t>(search.k()) + 48, kWarp) + kTile;

  // Few queries would leave the device idle, so the items are shared out until it holds no more
  // blocks. Each share must find its own floor, so it gets four tiles at least. It also gets enough
  // items to fill its list, since the lists of a large k would otherwise outgrow all the scores.
  const int resident = resident_blocks(context, filter<T>, kFilterThreads, sizeof(FilterMemory));
  const int64_t tiles = ceil_div(search.items.rows, kTile);
  const int64_t wanted = resident / ceil_div(search.queries.rows, kTile);
  const int64_t most_shares =
      lesser<int64_t>(kMaxShares, lesser(tiles / 4, search.items.rows / capacity));
  const int64_t share_tiles = ceil_div(tiles, greater<int64_t>(1, lesser(wanted, most_shares)));
  const int shares = ceil_div(tiles, share_tiles);

  const int64_t query_bytes =
      shares * capacity * (sizeof(float) + sizeof(int32_t) + sizeof(double));
  const int64_t batch_queries =
      lesser(search.queries.rows, round_up(1 + resident * kListBytes / query_bytes, kTile));
  const int64_t lists = batch_queries * shares;
  const ShortlistStore store{context.allocate<float>(lists * capacity),
                             context.allocate<int32_t>(lists * capacity),
                             context.allocate<double>(lists * capacity),
                             context.allocate<int32_t>(lists),
                             capacity,
                             product_error(items.width)};
  for (int64_t first = 0; first < search.queries.rows; first += batch_queries) {
    const Batch batch{first, lesser(batch_queries, search.queries.rows - first), shares,
                      share_tiles};
    const Shape shape{ceil_div(batch.queries, kTile) * shares, kFilterThreads,
                      sizeof(FilterMemory)};
    launch(context, filter<T>, shape, search, queries, items, store, batch);
    launch(context, finish<T>, warps_over(batch.queries), search, store, batch);
  }
}

}  // namespace

void measure_rows(const Context& context, const MeasureRows& job) {
  with_real(job.x.dtype, [&](auto real) {
    launch(context, measure<decltype(real)>, warps_over(job.x.rows), job);
  });
}

void topk(const Context& context, const Search& search) {
  with_real(search.items.dtype, [&](auto real) { topk_of<decltype(real)>(context, search); });
}

}  // namespace mmrec::cuda
