// BPR: a warp samples and scores a triple; gradients are scattered without atomics or a sort.
#include "cuda/kernels.cuh"

namespace mmrec::cuda {
namespace {

constexpr int kGroupTables = 4;
constexpr int kOwners = 2048;  // warps that share the rows of one gradient, at most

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

// Calls add(b), in batch order and on all lanes, for each sound triple whose row is this owner's.
// `owners` is a power of two.
template <class Add>
__device__ __forceinline__ void for_each_owned(const Triples& triples, const int64_t* rows,
                                               int owner, int owners, Add add) {
  for (int64_t first = 0; first < triples.count; first += kWarp) {
    const int64_t b = first + lane_number();
    const bool mine =
        b < triples.count && (rows[b] & (owners - 1)) == owner && triples.negatives[b] >= 0;
    for (unsigned hits = __ballot_sync(kAllLanes, mine); hits; hits &= hits - 1) {
      add(first + __ffs(hits) - 1);
    }
  }
}

// Row r of a gradient belongs to warp r % owners and each of its columns to one lane, so every
// element is summed by one thread in batch order. The first `owners` warps serve the user table,
// and the next `owners` all the item tables. The gradients start at zero.
template <class T>
__global__ void __launch_bounds__(kBlockThreads, 2)
    scatter_gradients(View user_table, T* user_grad, TableGroup group, Triples triples, View slopes,
                      const T* loss_grad, int owners) {
  const int64_t width = user_table.cols;
  const int owner = warp_number() % owners;
  const T factor = *loss_grad;
  if (warp_number() < owners) {
    if (user_grad == nullptr) return;
    for_each_owned(triples, triples.users, owner, owners, [&](int64_t b) {
      for (int64_t c = lane_number(); c < width; c += kWarp) {
        T sum = 0;
#pragma unroll
        for (int t = 0; t < kGroupTables; ++t) {
          if (t >= group.count) continue;
          const T* table = static_cast<const T*>(group.tables[t]) + c;
          sum += slopes.row<T>(group.first + t)[b] *
                 (table[triples.positives[b] * width] - table[triples.negatives[b] * width]);
        }
        user_grad[triples.users[b] * width + c] += factor * sum;
      }
    });
    return;
  }
  for (int sign = 1; sign >= -1; sign -= 2) {
    const int64_t* rows = sign > 0 ? triples.positives : triples.negatives;
    for_each_owned(triples, rows, owner, owners, [&](int64_t b) {
      for (int64_t c = lane_number(); c < width; c += kWarp) {
        const T user = sign * factor * user_table.row<T>(triples.users[b])[c];
#pragma unroll
        for (int t = 0; t < kGroupTables; ++t) {
          if (group.grads[t] == nullptr) continue;
          static_cast<T*>(group.grads[t])[rows[b] * width + c] +=
              slopes.row<T>(group.first + t)[b] * user;
        }
      }
    });
  }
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

    // Each owner reads all the batch's indices, so a small batch gets few of them.
    int owners = kBlockThreads / kWarp;
    while (owners < kOwners && 4 * owners < job.triples.count) owners *= 2;
    for (size_t first = 0; first < job.item_tables.size(); first += kGroupTables) {
      launch(context, scatter_gradients<T>, warps_over(2 * owners), job.user_table,
             job.user_grad.as<T>(), group_at(first, job.item_tables, job.item_grads), job.triples,
             job.slopes, job.loss_grad.as<T>(), owners);
    }
  });
}

}  // namespace mmrec::cuda
