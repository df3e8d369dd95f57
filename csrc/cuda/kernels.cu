#include "cuda/kernels.cuh"

namespace mmrec::cuda {

extern const int kRelease = CUDART_VERSION / 1000;

// kNN is topk with Search::first_item set.
extern const Kernels kKernels = {spmm,
                                 propagate,
                                 batch_spmm,
                                 sddmm,
                                 measure_rows,
                                 topk,
                                 topk,
                                 sample_negatives,
                                 bpr_loss,
                                 bpr_loss_gradients,
                                 sample_neighbors,
                                 gat_normalise,
                                 gat_gather,
                                 rows,
                                 nullptr,
                                 nullptr,
                                 nullptr,
                                 nullptr,
                                 nullptr};

}  // namespace mmrec::cuda
