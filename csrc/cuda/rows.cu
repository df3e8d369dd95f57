// Runs the jobs of common/rows.h. A warp owns a row, and lane l its columns l, l + 32 and so on.
#include "cuda/kernels.cuh"

namespace mmrec::cuda {
namespace {

template <class T>
struct Column {
  int64_t column;

  __device__ __forceinline__ T load(const T* row, T = 0) const { return row[column]; }
  __device__ __forceinline__ void store(T* row, T value) const { row[column] = value; }
};

template <class T>
struct WarpLanes {
  using Real = T;
  using Values = T;

  template <class Body>
  __device__ __forceinline__ void spread(int64_t count, Body body) const {
    for (int64_t i = lane_number(); i < count; i += kWarp) body(i);
  }
  template <class Body>
  __device__ __forceinline__ void each(int64_t width, Body body) const {
    spread(width, [&](int64_t column) { body(Column<T>{column}); });
  }
  template <class Test, class Body>
  __device__ __forceinline__ void where(int64_t count, Test test, Body body) const {
    for (int64_t first = 0; first < count; first += kWarp) {
      const int64_t mine = first + lane_number();
      unsigned passed = __ballot_sync(kAllLanes, mine < count && test(mine));
      for (; passed; passed &= passed - 1) body(first + __ffs(passed) - 1);
    }
  }
  __device__ __forceinline__ void sync() const { __syncwarp(); }

  __device__ __forceinline__ T sum(T value) const { return warp_sum(value); }
  __device__ __forceinline__ T most(T value) const {
    return warp_reduce(value, [](T a, T b) { return greater(a, b); });
  }
  __device__ __forceinline__ T exp(T value) const { return std::exp(value); }
  __device__ __forceinline__ T tanh(T value) const { return std::tanh(value); }
  __device__ __forceinline__ T exp_once(T value) const { return std::exp(value); }
};

template <class T, class Job>
__global__ void __launch_bounds__(kBlockThreads, 2) run_rows(const __grid_constant__ Job job) {
  if (warp_number() < job.count()) job.run(WarpLanes<T>{}, warp_number());
}

template <class Job>
void launch_rows(const Context& context, const Job& job) {
  with_real(job.dtype(), [&](auto real) {
    launch(context, run_rows<decltype(real), Job>, warps_over(job.count()), job);
  });
}

}  // namespace

void rows(const Context& context, const RowJob& any) {
  std::visit([&](const auto& job) { launch_rows(context, job); }, any);
}

}  // namespace mmrec::cuda
