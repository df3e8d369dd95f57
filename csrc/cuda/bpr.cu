// BPR: a warp samples and scores a triple; gradients are scattered without atomics or a sort.
#include "cuda/kernels.cuh"
#include "cuda/scatter.cuh"

namespace mmrec::cuda {
namespace {

constexpr int kGroupTables = 4;

// As many item tables as one launch takes by value.
struct TableGroup {
  int first, count;
  const void* tables[kGroupTables];
  void* grads[kGroupTables];
};

TableGroup group_at(int first, const std::vector<View>& tables, const std::vector<View>& grads) {
  TableGroup group{first, lesser<int>(kGroupTables, tables.size() - first), {}, {}};
  for (int t = 0; t < group.count; ++t) {
    group.tables[t] = tables[first + t].data;
    group.grads[t] = grads.empty() ? nullptr : grads[first + t].data;
  }
  return group;
}

template <class T>
__global__ void __launch_bounds__(kBlockThreads)
    score_triples(View user_table, TableGroup group, int64_t items, double modal_weight,
                  View weights, Triples triples, TripleSource source, View slopes, T* losses) {
  const int64_t b = warp_number(), width = user_table.cols;
  if (b >= triples.count) return;
  const bool leader = lane_number() == 0;
  int negative = 0;
  if (leader) triples.negatives[b] = negative = source.negative(triples, b, user_table.rows, items);
  negative = __shfl_sync(kAllLanes, negative, 0);

  T margins[kGroupTables] = {};
  for (int64_t c = lane_number(); negative >= 0 && c < width; c += kWarp) {
    const T user = user_table.row<T>(triples.users[b])[c];
#pragma unroll
    for (int t = 0; t < kGroupTables; ++t) {
      if (t >= group.count) continue;
      const T* table = static_cast<const T*>(group.tables[t]) + c;
      margins[t] += user * (table[triples.positives[b] * width] - table[negative * width]);
    }
  }
  // Lane t takes table t from here.
  T margin = 0;
#pragma unroll
  for (int t = 0; t < kGroupTables; ++t) {
    const T sum = t < group.count ? warp_sum(margins[t]) : 0;
    if (t == lane_number()) margin = sum;
  }
  if (lane_number() >= group.count) return;
  const int table = group.first + lane_number();
  const T weight = table_weight(table, modal_weight, triples.count);
  const BprTerm<T> term = bpr_term(margin, weight * triple_weight<T>(weights, b));
  slopes.row<T>(table)[b] = term.slope;
  losses[table * triples.count + b] = negative >= 0 ? term.loss : NAN;
}

constexpr int kSumThreads = kWarp * kWarp;

// One block, so that the order of the sum is fixed.
template <class T>
__global__ void __launch_bounds__(kSumThreads)
    sum_losses(const T* losses, int64_t count, T* total) {
  double (&of_warp)[kWarp] = shared_memory<double[kWarp]>();
  double sum = 0;
#pragma unroll 4
  for (int64_t i = threadIdx.x; i < count; i += kSumThreads) sum += losses[i];
  sum = warp_sum(sum);
  if (lane_number() == 0) of_warp[threadIdx.x / kWarp] = sum;
  __syncthreads();
  if (threadIdx.x >= kWarp) return;
  sum = warp_sum(of_warp[threadIdx.x]);
  if (threadIdx.x == 0) *total = sum;
}

template <class T>
struct Backward {
  View user_table;
  T* user_grad;
  TableGroup group;
  Triples triples;
  View slopes;
  const T* loss_grad;

  __device__ __forceinline__ T slope(int t, int64_t b) const {
    return slopes.row<T>(group.first + t)[b];
  }
};

// What each triple adds to its user's row.
template <class T>
struct UserTerms {
  static constexpr int kTables = 1;
  const Backward<T>& job;

  __device__ __forceinline__ int64_t count() const { return job.triples.count; }
  __device__ __forceinline__ T* table(int) const { return job.user_grad; }

  __device__ __forceinline__ int64_t row(int64_t b) const {
    const int64_t user = job.triples.users[b];
    return job.triples.negatives[b] >= 0 ? user : -1;
  }

  __device__ __forceinline__ Pack<T, kTables> values(int64_t b, int64_t column) const {
    const int64_t width = job.user_table.cols;
    const int64_t positive = job.triples.positives[b], negative = job.triples.negatives[b];
    T sum = 0;
#pragma unroll
    for (int t = 0; t < kGroupTables; ++t) {
      if (t >= job.group.count) continue;
      const T* items = static_cast<const T*>(job.group.tables[t]) + column;
      sum += job.slope(t, b) * (items[positive * width] - items[negative * width]);
    }
    return {*job.loss_grad * sum};
  }
};

// Term 2b is what triple b adds to its positive's rows, and term 2b + 1 to its negative's.
template <class T>
struct ItemTerms {
  static constexpr int kTables = kGroupTables;
  const Backward<T>& job;

  __device__ __forceinline__ int64_t count() const { return 2 * job.triples.count; }
  __device__ __forceinline__ T* table(int t) const { return static_cast<T*>(job.group.grads[t]); }

  __device__ __forceinline__ int64_t row(int64_t term) const {
    const int64_t positive = job.triples.positives[term / 2];
    const int64_t negative = job.triples.negatives[term / 2];
    return term % 2 == 0 && negative >= 0 ? positive : negative;
  }

  __device__ __forceinline__ Pack<T, kTables> values(int64_t term, int64_t column) const {
    const int64_t b = term / 2;
    const T user = *job.loss_grad * job.user_table.template row<T>(job.triples.users[b])[column];
    Pack<T, kTables> values = {};
#pragma unroll
    for (int t = 0; t < kTables; ++t) {
      if (t < job.group.count) values.values[t] = job.slope(t, b) * (term % 2 == 0 ? user : -user);
    }
    return values;
  }
};

// The first `owners` blocks serve the user table, and the next `owners` all the item tables.
template <class T>
__global__ void __launch_bounds__(kScatterThreads)
    scatter_gradients(const __grid_constant__ Backward<T> job, int owners) {
  const int64_t width = job.user_table.cols;
  const Owner owner{static_cast<int>(blockIdx.x % owners), owners};
  if (blockIdx.x >= owners) return scatter<T>(ItemTerms<T>{job}, width, owner);
  if (job.user_grad != nullptr) scatter<T>(UserTerms<T>{job}, width, owner);
}

}  // namespace

void bpr_loss(const Context& context, const BprLoss& job) {
  with_real(job.user_table.dtype, [&](auto real) {
    using T = decltype(real);
    const int tables = job.item_tables.size();
    const int64_t terms = tables * job.triples.count;
    T* losses = context.allocate<T>(terms);
    for (int first = 0; first < tables; first += kGroupTables) {
      launch(context, score_triples<T>, warps_over(job.triples.count), job.user_table,
             group_at(first, job.item_tables, {}), job.item_tables[0].rows, job.modal_weight,
             job.weights, job.triples, job.source, job.slopes, losses);
    }
    launch(context, sum_losses<T>, {1, kSumThreads, kWarp * sizeof(double)}, losses, terms,
           job.loss.as<T>());
  });
}

void bpr_loss_gradients(const Context& context, const BprLossGradients& job) {
  with_real(job.user_table.dtype, [&](auto real) {
    using T = decltype(real);
    const auto clear = [&](const View& grad) {
      if (grad.data == nullptr) return;
      check(cudaMemsetAsync(grad.data, 0, grad.rows * grad.cols * sizeof(T), stream_of(context)));
    };
    clear(job.user_grad);
    for (const View& grad : job.item_grads) clear(grad);

    const int owners = owners_for(job.triples.count);
    const Shape shape{2 * owners, kScatterThreads, sizeof(ScatterMemory<T, kGroupTables>)};
    for (size_t first = 0; first < job.item_tables.size(); first += kGroupTables) {
      const Backward<T> backward{job.user_table,
                                 job.user_grad.as<T>(),
                                 group_at(first, job.item_tables, job.item_grads),
                                 job.triples,
                                 job.slopes,
                                 job.loss_grad.as<T>()};
      launch(context, scatter_gradients<T>, shape, backward, owners);
    }
  });
}

}  // namespace mmrec::cuda
