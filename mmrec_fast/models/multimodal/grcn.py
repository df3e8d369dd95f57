"""GRCN (Wei et al., 2020): the content decides how much each interaction counts."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_

from mmrec_fast._runtime.gather import take
from mmrec_fast._runtime.lookups import lookup
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.graph import Graph
from mmrec_fast.models.content import ContentSettings, Projection
from mmrec_fast.models.objective import Output
from mmrec_fast.models.ranker import Ranker
from mmrec_fast.models.ranker_settings import FixedDecaySettings
from mmrec_fast.models.settings import bounded
from mmrec_fast.nn import GraphModule
from mmrec_fast.ops import edge_softmax, normalize, propagate, sddmm, spmm


@dataclass(frozen=True)
class GRCNSettings(FixedDecaySettings, ContentSettings):
    layers: int = bounded(2, 1)
    routing: int = bounded(3, 0)  # the rounds in which a user's vector attends to its items


def attention(graph: Graph, rows: Tensor, columns: Tensor) -> Tensor:
    return edge_softmax(graph, sddmm(graph, rows, columns))


class GRCN(Ranker):
    """ID vectors go over edges that each modality's attention has refined, beside content vectors."""

    settings_type = GRCNSettings
    distributable = False
    tables_held = (12, 12)
    tables_held_per_modality = (18, 10)
    output_widths = 3

    def __init__(self, data: TrainingView, settings: GRCNSettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        modalities = settings.required_modalities(data, "grcn")
        self.nodes = GraphModule(data.node_graph(device, norm=None))
        self.preferences: Any = nn.ModuleList(self.user_table(settings.width) for _ in modalities)
        self.projections = nn.ModuleList(Projection(m, settings.width) for m in modalities)
        # How far each node trusts each modality.
        self.user_confidence = self.user_table(len(modalities))
        self.item_confidence = self.table(data.shape[1], len(modalities))
        self.initialise()

    def id_rows(self, users: Tensor, items: Tensor) -> list[Tensor]:
        preferences = [lookup(table.weight, users) for table in self.preferences]
        return [*super().id_rows(users, items), *preferences]

    def forward(self) -> Output:
        s, R, A = self.settings, self.graph, self.nodes.required_graph
        contents, attentions = [], []
        for preference, project in zip(self.preferences, self.projections, strict=True):
            users, items = normalize(preference.weight), normalize(leaky_relu_(project()))
            for _ in range(s.routing):
                users = normalize(
                    spmm(R, items, edge_weights=attention(R, users, items)).add_(users)
                )
            x = torch.cat([users, items])
            attentions.append(attention(A, x, x))
            contents.append(spmm(A, x, edge_weights=attentions[-1]).add_(x))

        confidence = torch.cat([self.user_confidence.weight, self.item_confidence.weight])
        weights = (torch.stack(attentions, 1) * take(confidence, A.indices)).amax(1).relu()
        ids = normalize(torch.cat([self.users.weight, self.items.weight]))
        ids = propagate(A, ids, weights=[1] * (s.layers + 1), edge_weights=weights)
        return self.split_nodes(torch.cat([ids, *contents], 1))
