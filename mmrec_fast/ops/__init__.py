"""The kernels as differentiable functions, registered under `torch.ops.mmrec_fast`."""

from mmrec_fast.ops.bpr import bpr_loss
from mmrec_fast.ops.faults import check_faults
from mmrec_fast.ops.gat import gat
from mmrec_fast.ops.knn import knn, knn_graph
from mmrec_fast.ops.propagate import propagate, propagate_bipartite, spmm
from mmrec_fast.ops.prune import prune_edges
from mmrec_fast.ops.sampling import sample_negatives, sample_neighbors
from mmrec_fast.ops.softmax import softmax_loss
from mmrec_fast.ops.topk import topk

__all__ = [
    "bpr_loss",
    "check_faults",
    "gat",
    "knn",
    "knn_graph",
    "propagate",
    "propagate_bipartite",
    "prune_edges",
    "sample_negatives",
    "sample_neighbors",
    "softmax_loss",
    "spmm",
    "topk",
]
