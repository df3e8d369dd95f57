// The entry points that each instruction set, and CUDA, provides.
#pragma once

#include "common/bpr.h"
#include "common/gat.h"
#include "common/matmul.h"
#include "common/most_shared.h"
#include "common/propagate.h"
#include "common/row_jobs.h"
#include "common/sparse_topk.h"
#include "common/topk.h"

namespace mmrec {

template <class Job>
using Kernel = void (*)(const Context&, const Job&);

struct Kernels {
  Kernel<Spmm> spmm;
  Kernel<LayerSum> propagate;
  Kernel<BatchSpmms> batch_spmm;
  Kernel<Sddmm> sddmm;
  Kernel<MeasureRows> measure_rows;
  Kernel<Search> topk;
  Kernel<Search> knn;
  Kernel<SampleNegatives> sample_negatives;
  Kernel<BprLoss> bpr_loss;
  Kernel<BprLossGradients> bpr_loss_gradients;
  Kernel<SampleNeighbors> sample_neighbors;
  Kernel<GatNormalise> gat_normalise;
  Kernel<GatGather> gat_gather;
  Kernel<RowJob> rows;
  // The rest are the CPU's alone.
  Kernel<Matmul> matmul;
  Kernel<Transpose> transpose;
  Kernel<MostShared> most_shared;
  Kernel<SparseTopk> sparse_topk;
  // Top-k for a few queries, with no filter, norms or weights. False if a score is not finite.
  bool (*topk_scan)(const Context&, const Search&);
};

}  // namespace mmrec
