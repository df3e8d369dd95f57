// The kernels of one instruction set. MMREC_ISA names it, and the build compiles each once.
#pragma once

#include "common/kernels.h"

namespace mmrec::MMREC_ISA {

void spmm(const Context& context, const Spmm& job);
void propagate(const Context& context, const LayerSum& job);
// False, with nothing done, where panels would not pay.
bool propagate_panels(const Context& context, const LayerSum& job);
void batch_spmm(const Context& context, const BatchSpmms& jobs);
void sddmm(const Context& context, const Sddmm& job);
void measure_rows(const Context& context, const MeasureRows& job);
void topk(const Context& context, const Search& search);
bool topk_scan(const Context& context, const Search& search);
void knn(const Context& context, const Search& search);
void sample_negatives(const Context& context, const SampleNegatives& job);
void bpr_loss(const Context& context, const BprLoss& job);
void bpr_loss_gradients(const Context& context, const BprLossGradients& job);
void sample_neighbors(const Context& context, const SampleNeighbors& job);
void gat_normalise(const Context& context, const GatNormalise& job);
void gat_gather(const Context& context, const GatGather& job);
void rows(const Context& context, const RowJob& job);
void matmul(const Context& context, const Matmul& job);
void transpose(const Context& context, const Transpose& job);
void most_shared(const Context& context, const MostShared& job);
void sparse_topk(const Context& context, const SparseTopk& job);

}  // namespace mmrec::MMREC_ISA
