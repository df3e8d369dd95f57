// Runs the jobs of common/rows.h, with a vector for their lanes.
#include "cpu/functions.h"
#include "cpu/kernels.h"
#include "cpu/parallel.h"

namespace mmrec::MMREC_ISA {
namespace {

template <class T>
struct Whole {
  int64_t column;

  MMREC_INLINE Vec<T> load(const T* row, T = 0) const { return MMREC_ISA::load(row + column); }
  MMREC_INLINE void store(T* row, Vec<T> v) const { MMREC_ISA::store(row + column, v); }
};

template <class T>
struct Tail {
  int64_t column;
  int count;

  MMREC_INLINE Vec<T> load(const T* row) const { return load_first(row + column, count); }
  MMREC_INLINE Vec<T> load(const T* row, T past_the_end) const {
    Vec<T> numbers;
    for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
    return numbers < static_cast<T>(count) ? load(row) : past_the_end;
  }
  MMREC_INLINE void store(T* row, Vec<T> v) const { store_first(row + column, v, count); }
};

template <class T>
struct VectorLanes {
  using Real = T;
  using Values = Vec<T>;
  static constexpr int64_t kStretch = 1024;

  template <class Body>
  MMREC_INLINE void each(int64_t width, Body body) const {
    int64_t column = 0;
    for (; column + kLanes<T> <= width; column += kLanes<T>) body(Whole<T>{column});
    if (column < width) body(Tail<T>{column, static_cast<int>(width - column)});
  }
  template <class Body>
  MMREC_INLINE void spread(int64_t count, Body body) const {
    for (int64_t i = 0; i < count; ++i) body(i);
  }
  void sync() const {}

  MMREC_INLINE T sum(Values v) const { return sum_lanes<T>(v); }
  MMREC_INLINE T most(Values v) const {
    T top = v[0];
    for (int lane = 1; lane < kLanes<T>; ++lane) top = greater(top, v[lane]);
    return top;
  }
  MMREC_INLINE Values exp(Values v) const { return exp_of(v); }
  MMREC_INLINE Values tanh(Values v) const { return tanh_of(v); }
  MMREC_INLINE T exp_once(T x) const { return sizeof(T) == 4 ? exp_of(splat(x))[0] : std::exp(x); }
};

// The job is a copy, so that no store through one of its views can be taken to change it.
template <class T, class Job>
__attribute__((flatten)) void run_range(const Job job, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) job.run(VectorLanes<T>{}, row);
}

}  // namespace

void rows(const Context& context, const RowJob& any) {
  std::visit(
      [&](const auto& job) {
        const int threads = threads_for(context, job.cost());
        with_real(job.dtype(), [&](auto real) {
          parallel_ranges(
              threads, job.count(), 1 + job.count() / (8 * threads),
              [&](int64_t begin, int64_t end, int) { run_range<decltype(real)>(job, begin, end); });
        });
      },
      any);
}

}  // namespace mmrec::MMREC_ISA
