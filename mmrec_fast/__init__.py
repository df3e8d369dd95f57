"""Fast, exact kernels and models for multimodal graph recommenders.

Names load on first use, so importing the package imports nothing else.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmrec_fast import models as models
    from mmrec_fast import nn as nn
    from mmrec_fast.data.dataset import Dataset as Dataset
    from mmrec_fast.data.load import load_dataset as load_dataset
    from mmrec_fast.graph import Graph as Graph
    from mmrec_fast.ops import bpr_loss as bpr_loss
    from mmrec_fast.ops import check_faults as check_faults
    from mmrec_fast.ops import contrastive_loss as contrastive_loss
    from mmrec_fast.ops import edge_softmax as edge_softmax
    from mmrec_fast.ops import knn_graph as knn_graph
    from mmrec_fast.ops import propagate_bipartite as propagate_bipartite
    from mmrec_fast.ops import prune_edges as prune_edges
    from mmrec_fast.ops import sample_negatives as sample_negatives
    from mmrec_fast.ops import sample_neighbors as sample_neighbors
    from mmrec_fast.ops import sddmm as sddmm
    from mmrec_fast.ops import softmax_loss as softmax_loss
    from mmrec_fast.ops import spmm as spmm
    from mmrec_fast.ops.gat import gat as gat
    from mmrec_fast.ops.knn import knn as knn
    from mmrec_fast.ops.propagate import propagate as propagate
    from mmrec_fast.ops.topk import topk as topk
    from mmrec_fast.recommender import Recommender as Recommender
    from mmrec_fast.recommender import evaluate as evaluate
    from mmrec_fast.recommender import load as load
    from mmrec_fast.studies import compare as compare
    from mmrec_fast.studies import tune as tune
    from mmrec_fast.training import fit as fit

__version__ = "0.2.0"

_HOMES = {
    "Graph": "graph",
    "spmm": "ops",
    "propagate": "ops",
    "propagate_bipartite": "ops",
    "knn": "ops",
    "knn_graph": "ops",
    "topk": "ops",
    "sample_negatives": "ops",
    "sample_neighbors": "ops",
    "gat": "ops",
    "sddmm": "ops",
    "edge_softmax": "ops",
    "contrastive_loss": "ops",
    "bpr_loss": "ops",
    "softmax_loss": "ops",
    "prune_edges": "ops",
    "check_faults": "ops",
    "Dataset": "data.dataset",
    "load_dataset": "data.load",
    "fit": "training",
    "evaluate": "recommender",
    "tune": "studies",
    "compare": "studies",
    "Recommender": "recommender",
    "load": "recommender",
}
_MODULES = ("models", "nn")
__all__ = [*_MODULES, *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"mmrec_fast.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'mmrec_fast' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"mmrec_fast.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
