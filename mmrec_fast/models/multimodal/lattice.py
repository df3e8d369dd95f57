"""LATTICE (Zhang et al., 2021): LightGCN, plus a hop over an item graph that is learned."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.graph import Graph
from mmrec_fast.models.content import NeighborSettings, Projection
from mmrec_fast.models.objective import ALL_ROWS, Output, Rows
from mmrec_fast.models.ranker import Ranker
from mmrec_fast.models.ranker_settings import FixedDecaySettings
from mmrec_fast.models.settings import bounded
from mmrec_fast.nn import GraphModule
from mmrec_fast.ops import add_normalized, knn, normalize, propagate_bipartite, sddmm, spmm


@dataclass(frozen=True)
class LATTICESettings(FixedDecaySettings, NeighborSettings):
    layers: int = bounded(2, 0)
    raw_share: float = bounded(0.9, 0, 1)  # of the raw features' graph, beside the learned one


def similarity_graph(nearest: Tensor, x: Tensor) -> Graph:
    """Each item's neighbours, weighted by their cosines, and normalised on both sides by row sums."""
    graph, units = Graph.from_neighbors(nearest), normalize(x)
    cosines = sddmm(graph, units, units).relu()
    scales = spmm(graph, torch.ones_like(x[:, :1]), edge_weights=cosines).clamp_min(1e-6).rsqrt()
    return graph.with_weights(cosines * sddmm(graph, scales, scales))


class LATTICE(Ranker):
    """The item graph mixes the kNN graphs of the raw and of the projected features, and is sparse."""

    settings_type = LATTICESettings
    capturable = False
    tables_held = (7, 10)
    tables_held_per_modality = (0, 18)

    def __init__(self, data: TrainingView, settings: LATTICESettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        modalities = settings.required_modalities(data, "lattice")
        self.projections = nn.ModuleList(Projection(m, settings.width) for m in modalities)
        self.raw_graphs = nn.ModuleList(
            GraphModule(similarity_graph(nearest, m.features.to(device)).detach())
            for nearest, m in zip(settings.nearest(data, device), modalities, strict=True)
        )
        # A softmax over one modality is 1, and there is then nothing to learn.
        logits = torch.tensor(settings.modality_weights(data)).clamp_min(1e-6).log()
        self.modality_logits = nn.Parameter(logits) if len(modalities) > 1 else None
        self.epoch_graph: Graph | None = None
        self.initialise()

    def item_graph(self) -> Graph:
        s, logits = self.settings, self.modality_logits
        graph: Any = 0
        shares = [1.0] if logits is None else logits.softmax(0)
        for share, project, raw in zip(shares, self.projections, self.raw_graphs, strict=True):
            x = project()
            learned = similarity_graph(
                knn(x, min(s.neighbors, len(x)), group=self.graph.group)[1], x
            )
            graph += raw.graph * (share * s.raw_share) + learned * (share * (1 - s.raw_share))
        return graph

    def start_epoch(self, seed: Tensor) -> bool:
        self.epoch_graph = None
        return True

    def forward(self, rows: Rows = ALL_ROWS) -> Output:
        # An epoch's first step builds the graph, and trains what it is built from. The others reuse it.
        graph = self.epoch_graph if self.training else None
        if graph is None:
            graph = self.item_graph()
            self.epoch_graph = graph.detach()
        ids = self.items.weight
        users, items = propagate_bipartite(
            self.graph, self.users.weight, ids, self.settings.layers, rows=rows
        )
        return Output(users, add_normalized(items, rows.of_items(graph @ ids)))
