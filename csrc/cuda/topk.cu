// Top-k and kNN, from the float16 products of unit rows that the library's tensor-core kernels
// give.
//
// One pass over a query's products finds the best bounds in each of kGroups groups of items. The
// k-th best lower bound among them is a floor, and only the groups that reach it are read again.
#include "cuda/kernels.cuh"
#include "cuda/packs.cuh"
#include "cuda/shortlist.cuh"

namespace mmrec::cuda {
namespace {

// A row of products is cut into stretches, and the lanes of a warp take turns at a stretch's packs.
// The packs that one lane takes from one stretch are a group.
constexpr int kPack = 8;
constexpr int kStretches = 8;
constexpr int kGroups = kStretches * kWarp;
static_assert(kGroups == kBlockThreads, "a block bounds one query's groups");
constexpr int kStepItems = kWarp * kPack;  // what a warp reads with one load a lane
constexpr int kLoadsInFlight = 4;

// Rounding an element to float16 errs by 2^-11 of it, or by 2^-25 if it is subnormal, so a unit row
// moves by at most r and a product by 2r + r^2. Tensor cores truncate as they accumulate; each of
// `width` additions is allowed 2^-22, twice the last place of a sum just above 1. Storing the
// product in float16 adds 2^-11. The constant covers the float32 roundings from there to the final
// score.
float product_error(int64_t width) {
  const double r = 1.001 * 0x1p-11 + std::sqrt(static_cast<double>(width)) * 0x1p-25;
  return static_cast<float>(2 * r + r * r + width * 0x1p-22 + 0x1p-11 + 0x1p-19);
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads) measure(MeasureRows job) {
  const int64_t r = warp_number();
  if (r >= job.x.rows) return;
  const T* row = job.x.row<T>(r);
  double squares = 0, fingerprint = 0;
#pragma unroll 4
  for (int64_t c = lane_number(); c < job.x.cols; c += kWarp) {
    const double value = row[c];
    squares += value * value;
    fingerprint += value * fingerprint_weight(c);
  }
  const double norm = std::sqrt(warp_sum(squares)), scale = norm > 0 ? 1 / norm : 0;
  fingerprint = warp_sum(fingerprint);
  __half* __restrict__ unit = job.units.row<__half>(r);
#pragma unroll 4
  for (int64_t c = lane_number(); c < job.units.cols; c += kWarp) {
    unit[c] = static_cast<__half>(c < job.x.cols ? static_cast<float>(row[c] * scale) : 0.0f);
  }
  if (lane_number() != 0) return;
  job.norms.as<double>()[r] = norm;
  job.fingerprints.as<double>()[r] = fingerprint;
}

struct alignas(8) Bounds {
  float lower, upper;
};

// The products of a search, and the best bounds of their groups.
struct Groups {
  Bounds* best;  // queries x kGroups
  int steps;     // the packs in a group, at most
  int packs;     // in a row
  float error;

  __device__ __forceinline__ int place(int group, int step) const {
    return (group / kWarp * steps + step) * kWarp + group % kWarp;
  }
};

// Items past the last get its weight. Their products are NaN.
__device__ __forceinline__ Pack<float, kPack> weights_at(const Search& search, int place) {
  const int64_t first = int64_t{place} * kPack;
  if (search.neighbors()) return {1, 1, 1, 1, 1, 1, 1, 1};
  if (first + kPack <= search.items.rows) return load_pack<kPack>(search.weights, place);
  Pack<float, kPack> weights;
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    weights.values[i] = search.weights[lesser(first + i, search.items.rows - 1)];
  }
  return weights;
}

__device__ __forceinline__ float upper_bound_of(__half product, float error, float weight) {
  return (static_cast<float>(product) + error) * weight;
}

// A warp takes one stretch. It first makes the products NaN where the query must skip the item.
__global__ void __launch_bounds__(kBlockThreads) bound_groups(Search search, Groups groups) {
  const int64_t query = warp_number() / kStretches;
  const int lane = lane_number(), group = thread_number() % kGroups;
  __half* products = search.products.row<__half>(query);
  const int64_t begin = int64_t{groups.place(group - lane, 0)} * kPack,
                end = lesser(begin + int64_t{groups.steps} * kStepItems, search.products.cols);
  const auto erase = [&](int64_t item) {
    if (item >= begin && item < end) products[item] = static_cast<__half>(NAN);
  };
  const Skipped skip = search.skipped(query);
  for (int64_t i = lane; i < skip.count; i += kWarp) erase(skip.items[i]);
  erase(lane < kPack ? search.items.rows + lane : lane == kPack ? skip.self : -1);
  __syncwarp();

  Bounds best{-INFINITY, -INFINITY};
  for (int step = 0; step < groups.steps; step += kLoadsInFlight) {
    Pack<__half, kPack> loaded[kLoadsInFlight];
    int places[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      places[i] = step + i < groups.steps ? groups.place(group, step + i) : groups.packs;
      if (places[i] < groups.packs) loaded[i] = load_pack<kPack>(products, places[i]);
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (places[i] >= groups.packs) break;
      const Pack<float, kPack> weights = weights_at(search, places[i]);
#pragma unroll
      for (int c = 0; c < kPack; ++c) {
        const float upper = upper_bound_of(loaded[i].values[c], groups.error, weights.values[c]);
        best.upper = fmaxf(best.upper, upper);  // which passes over NaN
        best.lower = fmaxf(best.lower, lower_bound_of(upper, groups.error, weights.values[c]));
      }
    }
  }
  groups.best[query * kGroups + group] = best;
}

// The groups of one query that reach a floor, which k of the groups' lower bounds reach too.
struct ChosenGroups {
  float floor;
  int count;
};

__device__ __forceinline__ ChosenGroups choose_groups(const Bounds* best, int k, uint8_t* chosen) {
  const int lane = lane_number();
  Bounds mine[kStretches];
#pragma unroll
  for (int s = 0; s < kStretches; ++s) mine[s] = best[s * kWarp + lane];
  ChosenGroups found{floor_reached_by(k, 0, [&](auto visit) {
#pragma unroll
    for (int s = 0; s < kStretches; ++s) visit(key_of(mine[s].lower));
  })};
#pragma unroll
  for (int s = 0; s < kStretches; ++s) {
    const bool reaches = mine[s].upper >= found.floor;
    const int slot = next_slot(reaches, found.count);
    if (reaches) chosen[slot] = s * kWarp + lane;
  }
  __syncwarp();
  return found;
}

using ChosenMemory = uint8_t[kBlockThreads / kWarp][kGroups];

// A warp lists the items of one query that reach its floor, rescores them and writes the result.
template <class T>
__global__ void __launch_bounds__(kBlockThreads, 3)
    select_best(Search search, Groups groups, ShortlistStore store) {
  const int64_t query = warp_number();
  const int lane = lane_number();
  if (query >= search.queries.rows) return;
  if (search.query_norms[query] == 0) {
    if (lane == 0) search.write_zero_query<T>(query);
    return;
  }
  uint8_t* chosen = shared_memory<ChosenMemory>()[threadIdx.x / kWarp];
  auto [floor, chosen_count] = choose_groups(groups.best + query * kGroups, search.k(), chosen);

  Shortlist<T> list{search, store, query, query * store.capacity, 0};
  const int64_t limit = store.capacity - kStepItems;
  const int packs = chosen_count * groups.steps;
  for (int first = 0; first < packs; first += kWarp) {
    const int number = first + lane;
    const int wanted = number < packs
                           ? groups.place(chosen[number / groups.steps], number % groups.steps)
                           : groups.packs;
    const bool real = wanted < groups.packs;
    const int place = real ? wanted : 0;
    const auto products = load_pack<kPack>(search.products.row<__half>(query), place);
    const Pack<float, kPack> weights = weights_at(search, place);
#pragma unroll
    for (int c = 0; c < kPack; ++c) {
      const float upper = upper_bound_of(products.values[c], store.error, weights.values[c]);
      const bool reaches = real && upper >= floor;
      const int slot = next_slot(reaches, list.count);
      if (reaches) list.put(slot, upper, place * kPack + c);
    }
    __syncwarp();
    if (list.count > limit) floor = greater(floor, list.make_room(limit));
  }
  list.prune(0);
  list.settle();
  for (int i = lane; i < list.count; i += kWarp)
    search.write<T>(query, i, list.score(i), list.item(i));
  if (lane == 0) search.write_padding<T>(query, list.count);
}

}  // namespace

void measure_rows(const Context& context, const MeasureRows& job) {
  with_real(job.x.dtype, [&](auto real) {
    launch(context, measure<decltype(real)>, warps_over(job.x.rows), job);
  });
}

void topk(const Context& context, const Search& search) {
  const int64_t queries = search.queries.rows, packs = search.products.cols / kPack;
  const Groups groups{context.allocate<Bounds>(queries * kGroups),
                      static_cast<int>(ceil_div(packs, kGroups)), static_cast<int>(packs),
                      product_error(search.items.cols)};
  launch(context, bound_groups, threads_over(queries * kGroups), search, groups);

  const int64_t capacity = round_up(2 * int64_t{search.k()} + 48, kWarp) + kStepItems;
  const ShortlistStore store{context.allocate<float>(queries * capacity),
                             context.allocate<int32_t>(queries * capacity),
                             context.allocate<double>(queries * capacity), capacity, groups.error};
  with_real(search.items.dtype, [&](auto real) {
    launch(context, select_best<decltype(real)>,
           {warps_over(queries).blocks, kBlockThreads, sizeof(ChosenMemory)}, search, groups,
           store);
  });
}

}  // namespace mmrec::cuda
