#pragma once

#include "cuda/runtime.cuh"

namespace mmrec::cuda {

void spmm(const Context& context, const Spmm& job);
void propagate(const Context& context, const LayerSum& job);
void batch_spmm(const Context& context, const BatchSpmms& jobs);
void sddmm(const Context& context, const Sddmm& job);
void measure_rows(const Context& context, const MeasureRows& job);
void topk(const Context& context, const Search& search);
void sample_negatives(const Context& context, const SampleNegatives& job);
void bpr_loss(const Context& context, const BprLoss& job);
void bpr_loss_gradients(const Context& context, const BprLossGradients& job);
void sample_neighbors(const Context& context, const SampleNeighbors& job);
void gat_normalise(const Context& context, const GatNormalise& job);
void gat_gather(const Context& context, const GatGather& job);
void rows(const Context& context, const RowJob& job);

}  // namespace mmrec::cuda
