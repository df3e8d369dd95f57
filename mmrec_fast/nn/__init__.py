"""Drop-in `torch.nn.Module`s, one for each op."""

from mmrec_fast.nn.attention import ModalAttention
from mmrec_fast.nn.bpr import BPRLoss, NegativeSampler, NeighborSampler
from mmrec_fast.nn.edges import SDDMM, EdgeSoftmax
from mmrec_fast.nn.gat import GraphAttention
from mmrec_fast.nn.graph_module import GraphModule
from mmrec_fast.nn.linear import Linear
from mmrec_fast.nn.propagate import LightGCN, Propagate, PruneEdges, SpMM
from mmrec_fast.nn.search import KNN, KNNGraph, TopK
from mmrec_fast.nn.softmax import ContrastiveLoss, SoftmaxLoss
from mmrec_fast.nn.views import TwoViewEncoder

__all__ = [
    "KNN",
    "SDDMM",
    "BPRLoss",
    "ContrastiveLoss",
    "EdgeSoftmax",
    "GraphAttention",
    "GraphModule",
    "KNNGraph",
    "LightGCN",
    "Linear",
    "ModalAttention",
    "NegativeSampler",
    "NeighborSampler",
    "Propagate",
    "PruneEdges",
    "SoftmaxLoss",
    "SpMM",
    "TopK",
    "TwoViewEncoder",
]
