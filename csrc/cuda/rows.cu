// Runs the jobs of common/rows.h. A warp owns a row, and lane l its columns l, l + 32 and so on.
// A long row is a block's in the same way.
#include "cuda/kernels.cuh"

namespace mmrec::cuda {
namespace {

template <class T>
struct Column {
  int64_t column;

  __device__ __forceinline__ T load(const T* row, T = 0) const { return row[column]; }
  __device__ __forceinline__ void store(T* row, T value) const { row[column] = value; }
};

// With this many threads, none reads more than 80 numbers of a softmax row of 10,000 edges.
constexpr int kLongRowThreads = 512;
constexpr int kLongRowWarps = kLongRowThreads / kWarp;

template <class T, int kThreads>
struct ThreadLanes {
  using Real = T;
  using Values = T;
  enum : int64_t { kStretch = 64 * kThreads };

  template <class Body>
  __device__ __forceinline__ void spread(int64_t count, Body body) const {
    for (int64_t i = threadIdx.x % kThreads; i < count; i += kThreads) body(i);
  }
  template <class Body>
  __device__ __forceinline__ void each(int64_t width, Body body) const {
    spread(width, [&](int64_t column) { body(Column<T>{column}); });
  }
  __device__ __forceinline__ void sync() const {
    static_assert(kThreads > kWarp, "only a long row has a barrier");
    __syncthreads();
  }

  __device__ __forceinline__ T sum(T value) const {
    return reduce(value, [](T a, T b) { return a + b; });
  }
  __device__ __forceinline__ T most(T value) const {
    return reduce(value, [](T a, T b) { return greater(a, b); });
  }
  __device__ __forceinline__ T exp(T value) const { return std::exp(value); }
  __device__ __forceinline__ T tanh(T value) const { return std::tanh(value); }
  __device__ __forceinline__ T exp_once(T value) const { return std::exp(value); }

 private:
  template <class Combine>
  __device__ __forceinline__ T reduce(T value, Combine combine) const {
    value = warp_reduce(value, combine);
    if constexpr (kThreads > kWarp) {
      constexpr int kWarps = kThreads / kWarp;
      T(&of_warp)[kWarps] = shared_memory<T[kWarps]>();
      if (lane_number() == 0) of_warp[threadIdx.x / kWarp] = value;
      __syncthreads();
      value = of_warp[threadIdx.x % kWarps];
      __syncthreads();
      value = warp_reduce<kWarps>(value, combine);
    }
    return value;
  }
};

template <class T, class Job>
__global__ void __launch_bounds__(kBlockThreads, 2) run_rows(const __grid_constant__ Job job) {
  if (warp_number() < job.count()) job.run(ThreadLanes<T, kWarp>{}, warp_number());
}

template <class T, class Job>
__global__ void __launch_bounds__(kLongRowThreads, 1)
    run_long_rows(const __grid_constant__ Job job) {
  job.run(ThreadLanes<T, kLongRowThreads>{}, blockIdx.x);
}

// Each warp takes a row, and then the whole block takes those of its rows that have more edges than
// it has threads. A block's rows lie far apart, since hubs often have neighbouring numbers.
template <class T, class Job>
__global__ void __launch_bounds__(kLongRowThreads, 1)
    run_graph_rows(const __grid_constant__ Job job) {
  const auto row_of = [&](int warp) {
    return warp * ceil_div(job.count(), kLongRowWarps) + blockIdx.x;
  };
  // Lane w of every warp looks at the row of warp w.
  const int64_t row = row_of(lane_number());
  const bool is_hub =
      row < job.count() && job.graph.indptr[row + 1] - job.graph.indptr[row] > kLongRowThreads;
  unsigned hubs = __ballot_sync(kAllLanes, is_hub);

  const int warp = threadIdx.x / kWarp;
  if (row_of(warp) < job.count() && !(hubs >> warp & 1)) {
    job.run(ThreadLanes<T, kWarp>{}, row_of(warp));
  }
  for (; hubs; hubs &= hubs - 1) {
    job.run(ThreadLanes<T, kLongRowThreads>{}, row_of(__ffs(hubs) - 1));
  }
}

template <class T>
Shape long_row_blocks(int64_t blocks) {
  return {blocks, kLongRowThreads, kLongRowWarps * sizeof(T)};
}

template <class Job>
void launch_rows(const Context& context, const Job& job) {
  with_real(job.dtype(), [&](auto real) {
    using T = decltype(real);
    if constexpr (kLongRows<Job>) {
      launch(context, run_long_rows<T, Job>, long_row_blocks<T>(job.count()), job);
    } else if constexpr (kGraphRows<Job>) {
      const int64_t blocks = ceil_div(job.count(), kLongRowWarps);
      launch(context, run_graph_rows<T, Job>, long_row_blocks<T>(blocks), job);
    } else {
      launch(context, run_rows<T, Job>, warps_over(job.count()), job);
    }
  });
}

}  // namespace

void rows(const Context& context, const RowJob& any) {
  std::visit([&](const auto& job) { launch_rows(context, job); }, any);
}

}  // namespace mmrec::cuda
