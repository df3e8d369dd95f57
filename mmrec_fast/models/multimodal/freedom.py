"""FREEDOM (Zhou and Shen, 2023): a frozen item graph, and a user–item graph pruned each epoch."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.graph import Graph, weighted_sum
from mmrec_fast.models.content import NeighborSettings, Projection
from mmrec_fast.models.objective import ALL_ROWS, Output, Rows
from mmrec_fast.models.ranker import Ranker
from mmrec_fast.models.ranker_settings import RankerSettings
from mmrec_fast.models.settings import bounded
from mmrec_fast.nn import SpMM
from mmrec_fast.ops import propagate_bipartite, prune_edges


@dataclass(frozen=True)
class FREEDOMSettings(RankerSettings, NeighborSettings):
    SPACE: ClassVar[dict[str, str]] = RankerSettings.SPACE | {
        "keep": "0.1:0.9",
        "modal_loss_weight": "1e-5:0.1",
    }
    EARLIER: ClassVar[dict[str, Any]] = {"rounded_products": False}

    rounded_products: bool = True
    layers: int = bounded(2, 0)
    keep: float = bounded(0.2, 0, 1)
    modal_loss_weight: float = bounded(1e-3, 0)


class FREEDOM(Ranker):
    settings_type = FREEDOMSettings
    tables_held = (7, 8)
    tables_held_per_modality = (0, 2)

    def __init__(self, data: TrainingView, settings: FREEDOMSettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        modalities = settings.chosen_modalities(data)
        self.projections = nn.ModuleList(Projection(m, settings.width) for m in modalities)
        graphs = [*map(Graph.from_neighbors, settings.nearest(data, device))]
        self.similar = (
            SpMM(weighted_sum(graphs, settings.modality_weights(data))) if graphs else None
        )
        self.pruned: Graph | None = None
        self.initialise()

    def start_epoch(self, seed: Tensor) -> bool:
        self.pruned = prune_edges(self.graph, self.settings.keep, seed)
        return True

    def forward(self, rows: Rows = ALL_ROWS) -> Output:
        s, e_item = self.settings, self.items.weight
        R = self.pruned if self.training and self.pruned else self.graph
        users, items = propagate_bipartite(R, self.users.weight, e_item, s.layers, rows=rows)
        if self.similar:
            items = rows.of_items(self.similar(e_item)).add_(items)
        return Output(users, items, [*self.projections], s.modal_loss_weight)
