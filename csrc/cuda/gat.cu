// Graph attention. A lane owns 16 bytes of one head of a row, and computes that head's weights for
// itself: an exponential costs less than the load that it weighs.
#include "cuda/kernels.cuh"
#include "cuda/reduce_rows.cuh"

namespace mmrec::cuda {
namespace {

// Calls body(column) for each of the edges.
template <class Body>
__device__ __forceinline__ void for_each_column(const Csr& graph, Edges edges, Body body) {
  for (unsigned first = edges.begin; first < edges.end; first += edges.stride) {
#pragma unroll 2
    for (unsigned e = first; e < lesser(first + kInFlight, edges.end); ++e) body(graph.indices[e]);
  }
}

// The online softmax, with a lane for each head. The sum is rescaled whenever the maximum rises, so
// the row is read once.
template <class T>
struct Normaliser {
  using Sums = Pack<T, 2>;  // the highest score, and the sum of exp(score - highest)
  GatNormalise job;

  MMREC_SHARED const Csr& graph() const { return job.graph; }
  MMREC_SHARED unsigned lanes() const { return job.logs.cols; }

  __device__ __forceinline__ static void merge(Sums& sums, const Sums& other) {
    const T top = sums.values[0], sum = sums.values[1];
    const T other_top = other.values[0], other_sum = other.values[1];
    if (other_sum == 0) return;
    const T ratio = std::exp(-std::fabs(other_top - top));
    const T total = other_top > top ? sum * ratio + other_sum : sum + other_sum * ratio;
    sums = sum == 0 ? other : Sums{{greater(top, other_top), total}};
  }

  __device__ __forceinline__ Sums gather(int64_t row, unsigned head, Edges edges) const {
    const T own = job.row_scores.row<T>(row)[head], slope = job.slope;
    Sums sums = {};
    for_each_column(job.graph, edges, [&](int64_t column) {
      merge(sums, {{leaky(own + job.column_scores.row<T>(column)[head], slope), 1}});
    });
    return sums;
  }

  __device__ __forceinline__ T* start(int64_t row, unsigned head) const {
    return job.logs.row<T>(row) + head;
  }

  __device__ __forceinline__ void finish(int64_t, unsigned, T* log, const Sums& sums) const {
    *log = sums.values[1] == 0 ? 0 : sums.values[0] + std::log(sums.values[1]);
  }
};

// The sums are kCount columns of the output, and then the total of the weights.
template <class T, int kCount>
struct WeightedGather : Adding<T, kCount + 1> {
  using Sums = Pack<T, kCount + 1>;
  GatGather job;
  unsigned lanes_a_head;

  MMREC_SHARED const Csr& graph() const { return job.graph; }
  MMREC_SHARED unsigned lanes() const { return job.x.cols / kCount; }

  __device__ __forceinline__ Sums gather(int64_t row, unsigned lane, Edges edges) const {
    const unsigned head = lane / lanes_a_head;
    const Dropout dropout(job);
    const T own = job.row_scores.row<T>(row)[head], slope = job.slope, scale = dropout.scale;
    Sums sums = {};
    for_each_column(job.graph, edges, [&](int64_t column) {
      const int64_t attending = job.transposed ? column : row;
      const auto x = load_pack<kCount>(job.x.row<T>(column), lane);
      const T score = own + job.column_scores.row<T>(column)[head];
      T weight = std::exp(leaky(score, slope) - job.logs.row<T>(attending)[head]);
      if (job.sloped && !(score > 0)) weight *= slope;
      sums.values[kCount] += job.factors.data ? weight * job.factors.row<T>(column)[head] : weight;
      if (dropout.threshold) {
        const uint32_t edge = dropout.edge_bits(attending, row + column - attending);
        weight *= dropout.keeps(edge, head) ? scale : 0;
      }
      add_scaled(sums, weight, x);
    });
    return sums;
  }

  __device__ __forceinline__ T* start(int64_t row, unsigned) const { return job.out.row<T>(row); }

  __device__ __forceinline__ void finish(int64_t row, unsigned lane, T* out,
                                         const Sums& sums) const {
    Pack<T, kCount> columns;
#pragma unroll
    for (int c = 0; c < kCount; ++c) columns.values[c] = sums.values[c];
    store_pack(out, lane, columns);
    if (job.totals.data && lane % lanes_a_head == 0) {
      job.totals.row<T>(row)[lane / lanes_a_head] = sums.values[kCount];
    }
  }
};

}  // namespace

void gat_normalise(const Context& context, const GatNormalise& job) {
  with_real(job.logs.dtype,
            [&](auto real) { RowReducing{context}(std::vector{Normaliser<decltype(real)>{job}}); });
}

void gat_gather(const Context& context, const GatGather& job) {
  with_real(job.x.dtype, [&](auto real) {
    using T = decltype(real);
    const unsigned head_width = job.x.cols / job.row_scores.cols;
    with_pack_size<T>(head_width, aligned(job.x, job.out), [&](auto count) {
      constexpr int kCount = decltype(count)::value;
      RowReducing{context}(std::vector{WeightedGather<T, kCount>{{}, job, head_width / kCount}});
    });
  });
}

}  // namespace mmrec::cuda
