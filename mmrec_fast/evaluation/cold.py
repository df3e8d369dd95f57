"""How well a model ranks items that it never trained on."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmrec_fast._runtime.index_map import IndexMap
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.evaluation.evaluator import Metrics
from mmrec_fast.evaluation.factory import make_evaluator
from mmrec_fast.graph import Graph
from mmrec_fast.ops import spmm


def cold_metrics(
    data: Dataset, user_table: Tensor, item_table: Tensor, feature_means: Mapping[str, Tensor]
) -> Metrics:
    """Recall@20 when only the test items are ranked: the model's, content kNN's, and chance's.

    Content kNN scores an item by its mean cosine with the user's items, over the centred modalities.
    """
    cold = IndexMap.from_numbers(data.test[1], data.shape[1])
    evaluator = make_evaluator(data.splits, data.shape, ["test"], candidates=cold)

    def recall(users: Tensor, items: Tensor) -> float:
        return evaluator(users, items, [20])["test"].get("recall@20", 0.0)

    unit_features = [
        normalize(modality.features - feature_means[name]) * modality.present_mask()[:, None]
        for name, modality in data.modalities.items()
    ]
    content = torch.cat(unit_features, 1)
    profiles = spmm(Graph.from_pairs(data.train, data.shape, norm="row"), content)
    return {
        "recall@20": recall(user_table, item_table),
        "content_knn": recall(profiles, content),
        "chance": min(1.0, 20 / len(cold)),
        "items": len(cold),
    }
