// Borrowed views of memory that Python has checked and allocated.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>

#ifdef __CUDACC__
#define MMREC_SHARED __host__ __device__ __forceinline__
#else
#define MMREC_SHARED inline
#endif

namespace mmrec {

enum class DType : int { kFloat32, kFloat64, kFloat16, kBFloat16, kInt32, kInt64, kBool };

// A contiguous rows x cols array; a vector has one column. An absent argument has no data.
struct View {
  void* data = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  DType dtype = DType::kFloat32;

  template <class T>
  MMREC_SHARED T* as() const {
    return static_cast<T*>(data);
  }
  template <class T>
  MMREC_SHARED T* row(int64_t r) const {
    return as<T>() + r * cols;
  }
};

// Some or all of one row's edges.
struct RowEdges {
  uint32_t number, begin, end;
};

// A part of a long row, whose parts are pieces `first` to `first + count - 1`.
struct Piece {
  RowEdges row;
  uint32_t first, count;
};

// How the CUDA kernels share out a graph's rows, made by mmrec_fast/graph/plan.py. Each row is
// either short or in pieces, and the rows of several pieces come first.
struct Plan {
  const Piece* pieces = nullptr;
  int64_t piece_count = 0;
  const RowEdges* short_rows = nullptr;
  int64_t short_count = 0;
};

// The edges of a graph, row by row. Columns ascend within a row and do not repeat.
struct Csr {
  const int32_t* indptr = nullptr;
  const int32_t* indices = nullptr;
  int64_t rows = 0;
  int64_t edges = 0;
  Plan plan = {};  // for the CUDA kernels that sum over rows
};

// Where a kernel runs, and where its scratch memory comes from.
struct Context {
  int threads = 1;
  int device = 0;
  void* stream = nullptr;
  std::function<uintptr_t(int64_t)> allocate_bytes;

  // Uninitialised, and valid until the kernel's work is done. Not for use in a parallel region.
  template <class T>
  T* allocate(int64_t count) const {
    return reinterpret_cast<T*>(allocate_bytes(count * static_cast<int64_t>(sizeof(T))));
  }
};

template <class T>
MMREC_SHARED constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
MMREC_SHARED constexpr T greater(T a, T b) {
  return a < b ? b : a;
}
MMREC_SHARED constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
MMREC_SHARED constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// The first i in [0, count) at which `before` is false, or count.
template <class Predicate>
MMREC_SHARED int64_t partition_point(int64_t count, Predicate before) {
  int64_t first = 0;
  while (count > 0) {
    const int64_t half = count / 2;
    const bool right = before(first + half);
    first = right ? first + half + 1 : first;
    count = right ? count - half - 1 : half;
  }
  return first;
}

MMREC_SHARED int64_t row_of_edge(const Csr& graph, int64_t edge) {
  return partition_point(graph.rows, [&](int64_t r) { return graph.indptr[r + 1] <= edge; });
}

// Calls body(T{}) with the C++ type of a float32 or float64 view.
template <class Body>
void with_real(DType dtype, Body body) {
  if (dtype == DType::kFloat32) return body(float{});
  if (dtype == DType::kFloat64) return body(double{});
  throw std::invalid_argument("this kernel takes float32 or float64");
}

}  // namespace mmrec
