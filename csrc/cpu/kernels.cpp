#include "cpu/kernels.h"

namespace mmrec::MMREC_ISA {

extern const Kernels kKernels = {spmm,
                                 propagate,
                                 batch_spmm,
                                 sddmm,
                                 measure_rows,
                                 topk,
                                 knn,
                                 sample_negatives,
                                 bpr_loss,
                                 bpr_loss_gradients,
                                 sample_neighbors,
                                 gat_normalise,
                                 gat_gather,
                                 rows,
                                 matmul,
                                 transpose,
                                 most_shared,
                                 sparse_topk,
                                 topk_scan};

}  // namespace mmrec::MMREC_ISA
