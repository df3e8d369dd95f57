"""The kernels as differentiable functions, registered under `torch.ops.mmrec_fast`."""

from mmrec_fast.ops.bpr import bpr_loss
from mmrec_fast.ops.contrastive import contrastive_loss
from mmrec_fast.ops.edges import edge_softmax, sddmm
from mmrec_fast.ops.faults import check_faults
from mmrec_fast.ops.gat import gat
from mmrec_fast.ops.knn import knn, knn_graph
from mmrec_fast.ops.normalize import add_normalized, normalize
from mmrec_fast.ops.products import spmm
from mmrec_fast.ops.propagate import propagate, propagate_bipartite
from mmrec_fast.ops.prune import prune_edges
from mmrec_fast.ops.sampling import sample_negatives, sample_neighbors
from mmrec_fast.ops.softmax import softmax_loss
from mmrec_fast.ops.topk import topk

__all__ = [
    "add_normalized",
    "bpr_loss",
    "check_faults",
    "contrastive_loss",
    "edge_softmax",
    "gat",
    "knn",
    "knn_graph",
    "normalize",
    "propagate",
    "propagate_bipartite",
    "prune_edges",
    "sample_negatives",
    "sample_neighbors",
    "sddmm",
    "softmax_loss",
    "spmm",
    "topk",
]
