// Sparse products. A lane owns 16 bytes of an output row, so sixteen lanes cover a 64-wide float32
// row and gather each neighbour in one 256-byte load.
#include "cuda/kernels.cuh"
#include "cuda/reduce_rows.cuh"

namespace mmrec::cuda {
namespace {

template <class X>
using SumOf = std::conditional_t<std::is_same_v<X, double>, double, float>;

// Calls body(pointer) with a view's data as its own type, which goes with sums of type Sum.
template <class Sum, class Body>
__device__ __forceinline__ void with_typed(const View& view, Body body) {
  if constexpr (std::is_same_v<Sum, float>) {
    if (view.dtype == DType::kFloat16) return body(view.as<__half>());
    if (view.dtype == DType::kBFloat16) return body(view.as<__nv_bfloat16>());
  }
  body(view.as<Sum>());
}

// The sum of weight(edge) * x[column of edge] over those edges whose column is `taken`.
template <class X, int kCount, class Taken, class Weight>
__device__ __forceinline__ Pack<SumOf<X>, kCount> weighted_rows(const Csr& graph, const View& x,
                                                                unsigned lane, Edges edges,
                                                                Taken taken, Weight weight) {
  Pack<SumOf<X>, kCount> sums = {};
  const int32_t* indices = graph.indices;
  const X* table = x.as<X>() + lane * kCount;
  const unsigned width = x.cols;
  for (unsigned e = edges.begin; e < edges.end; e += edges.stride) {
    unsigned columns[kInFlight];
    bool live[kInFlight];
    SumOf<X> weights[kInFlight];
    Pack<X, kCount> rows[kInFlight];
    // Past the end, the last edge is read again from the cache, which keeps the loads together.
#pragma unroll
    for (unsigned i = 0; i < kInFlight; ++i) columns[i] = indices[lesser(e + i, edges.end - 1)];
#pragma unroll
    for (unsigned i = 0; i < kInFlight; ++i) live[i] = taken(columns[i]) & (e + i < edges.end);
#pragma unroll
    for (unsigned i = 0; i < kInFlight; ++i) {
      weights[i] = live[i] ? weight(e + i) : 0;
      rows[i] =
          live[i] ? load_pack<kCount>(table + uint64_t{columns[i]} * width, 0) : Pack<X, kCount>{};
    }
#pragma unroll
    for (unsigned i = 0; i < kInFlight; ++i) add_scaled(sums, weights[i], rows[i]);
  }
  return sums;
}

// Tables of type X are gathered. The addend and the output may be of a narrower or wider type,
// since layer sums of half tables are carried in float32.
template <class X, int kCount>
struct Product : Adding<SumOf<X>, kCount> {
  using Sum = SumOf<X>;
  using Sums = Pack<Sum, kCount>;
  Spmm job;

  MMREC_SHARED const Csr& graph() const { return job.graph; }
  MMREC_SHARED unsigned lanes() const { return job.x.cols / kCount; }

  __device__ __forceinline__ Sums gather(int64_t, unsigned lane, Edges edges) const {
    const Sum* weights = job.weights.as<Sum>();
    return weighted_rows<X, kCount>(
        job.graph, job.x, lane, edges, [](unsigned) { return true; },
        [&](unsigned edge) { return weights[edge]; });
  }

  __device__ __forceinline__ Sums start(int64_t row, unsigned lane) const {
    Sums addend = {};
    if (job.addend.data == nullptr) return addend;
    with_typed<Sum>(job.addend, [&](auto* table) {
      addend = converted<Sum>(load_pack<kCount>(table + row * job.x.cols, lane));
    });
    return addend;
  }

  __device__ __forceinline__ void finish(int64_t row, unsigned lane, const Sums& addend,
                                         Sums sums) const {
#pragma unroll
    for (int c = 0; c < kCount; ++c) sums.values[c] *= static_cast<Sum>(job.alpha);
    add_scaled(sums, static_cast<Sum>(job.beta), addend);
    with_typed<Sum>(job.out, [&](auto* out) { store_pack(out + row * job.x.cols, lane, sums); });
  }
};

template <class T, int kCount>
struct BatchProduct : Adding<T, kCount> {
  using Sums = Pack<T, kCount>;
  BatchSpmm job;

  MMREC_SHARED const Csr& graph() const { return job.graph; }
  MMREC_SHARED unsigned lanes() const { return job.x.cols / kCount; }

  __device__ __forceinline__ Sums gather(int64_t row, unsigned lane, Edges edges) const {
    if (!job.takes_row(row)) return {};
    return weighted_rows<T, kCount>(
        job.graph, job.x, lane, edges, [&](unsigned column) { return job.takes_column(column); },
        [&](unsigned edge) { return job.weight<T>(edge); });
  }

  __device__ __forceinline__ T start(int64_t, unsigned) const { return *job.factor.as<T>(); }

  __device__ __forceinline__ void finish(int64_t row, unsigned lane, T factor, Sums sums) const {
#pragma unroll
    for (int c = 0; c < kCount; ++c) sums.values[c] *= factor;
    store_pack(job.out.row<T>(row), lane, sums);
  }
};

// One or two products of tables of one dtype and width, in one launch.
void multiply(RowReducing& reduce, const std::vector<Spmm>& jobs) {
  const auto of_type = [&](auto element) {
    using X = decltype(element);
    bool packs = true;
    for (const Spmm& job : jobs) packs &= aligned(job.x, job.addend, job.out);
    with_pack_size<X>(jobs[0].x.cols, packs, [&](auto count) {
      std::vector<Product<X, decltype(count)::value>> products;
      for (const Spmm& job : jobs) products.push_back({{}, job});
      reduce(products);
    });
  };
  if (jobs[0].x.dtype == DType::kFloat16) return of_type(__half{});
  if (jobs[0].x.dtype == DType::kBFloat16) return of_type(__nv_bfloat16{});
  with_real(jobs[0].x.dtype, of_type);
}

constexpr unsigned kDotLanes = 8;

// Eight lanes take an edge. A short row is one warp's work, and a piece of a long row a block's.
template <class T, int kCount>
__global__ void __launch_bounds__(kBlockThreads) edge_products(Sddmm job) {
  const Plan& plan = job.graph.plan;
  const bool whole_block = blockIdx.x < plan.piece_count;
  const int64_t short_number = warp_number() - plan.piece_count * (kBlockThreads / kWarp);
  if (short_number >= plan.short_count) return;
  const RowEdges row = whole_block ? plan.pieces[blockIdx.x].row : plan.short_rows[short_number];
  if (!job.takes_row(row.number)) return;

  const unsigned stride = (whole_block ? kBlockThreads : kWarp) / kDotLanes;
  const unsigned warp_start = whole_block ? (threadIdx.x - lane_number()) / kDotLanes : 0;
  const T* left = job.left.row<T>(row.number);
  for (unsigned first = row.begin + warp_start; first < row.end; first += stride) {
    const unsigned edge = first + lane_number() / kDotLanes;
    const T* right = job.right.row<T>(job.graph.indices[lesser(edge, row.end - 1)]);
    double dot = 0;
#pragma unroll 4
    for (int64_t place = threadIdx.x % kDotLanes; place < job.left.cols / kCount;
         place += kDotLanes) {
      const auto a = load_pack<kCount>(left, place), b = load_pack<kCount>(right, place);
#pragma unroll
      for (int c = 0; c < kCount; ++c) dot += static_cast<double>(a.values[c]) * b.values[c];
    }
    dot = warp_sum<kDotLanes>(dot);
    if (edge < row.end && threadIdx.x % kDotLanes == 0) job.out.as<T>()[edge] = dot;
  }
}

}  // namespace

void spmm(const Context& context, const Spmm& job) {
  RowReducing reduce(context);
  multiply(reduce, {job});
}

// At each step, one chain gathers over the graph and the other over its transpose.
void propagate(const Context& context, const LayerSum& job) {
  std::vector<std::vector<Spmm>> layers(job.weights.size() - 1);
  for (size_t side = 0; side < job.sides.size(); ++side) {
    const std::vector<Spmm> chain = job.chain(context, side);
    for (size_t step = 0; step < chain.size(); ++step) layers[step].push_back(chain[step]);
  }
  RowReducing reduce(context);
  for (const std::vector<Spmm>& layer : layers) multiply(reduce, layer);
}

void batch_spmm(const Context& context, const BatchSpmms& jobs) {
  with_real(jobs[0].x.dtype, [&](auto real) {
    using T = decltype(real);
    const bool packs = aligned(jobs[0].x, jobs[0].out, jobs[1].x, jobs[1].out);
    with_pack_size<T>(jobs[0].x.cols, packs, [&](auto count) {
      using Reducer = BatchProduct<T, decltype(count)::value>;
      RowReducing{context}(std::vector<Reducer>{{{}, jobs[0]}, {{}, jobs[1]}});
    });
  });
}

void sddmm(const Context& context, const Sddmm& job) {
  require_plan(job.graph);
  const Plan& plan = job.graph.plan;
  with_real(job.left.dtype, [&](auto real) {
    using T = decltype(real);
    with_pack_size<T>(job.left.cols, aligned(job.left, job.right), [&](auto count) {
      launch(context, edge_products<T, decltype(count)::value>,
             {plan.piece_count + warps_over(plan.short_count).blocks}, job);
    });
  });
}

}  // namespace mmrec::cuda
