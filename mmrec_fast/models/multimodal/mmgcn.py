"""MMGCN (Wei et al., 2019): one graph convolution per modality, tied together by ID vectors."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_

from mmrec_fast._runtime.lookups import lookup
from mmrec_fast.data.dataset import Modality
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.graph import Graph
from mmrec_fast.models.content import ContentSettings, Projection
from mmrec_fast.models.objective import Output
from mmrec_fast.models.ranker import Ranker
from mmrec_fast.models.ranker_settings import FixedDecaySettings
from mmrec_fast.models.settings import bounded
from mmrec_fast.nn import GraphModule, Linear
from mmrec_fast.ops import normalize


@dataclass(frozen=True)
class MMGCNSettings(FixedDecaySettings, ContentSettings):
    layers: int = bounded(2, 1)
    structure: bool = True  # the items' entities, if there are any, are one more modality

    def required_modalities(self, data: TrainingView, model: str) -> list[Modality]:
        if self.structure and data.entities.numel():
            return [*self.chosen_modalities(data), data.structure(self.width)]
        return super().required_modalities(data, model)


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.message = Linear(width, width, bias=False)
        self.own = Linear(width, width)
        self.combine = Linear(width, width)

    def aggregate(self, graph: Graph, x: Tensor) -> Tensor:
        return leaky_relu_(self.message(graph @ x))

    def forward(self, graph: Graph, x: Tensor, ids: Tensor) -> Tensor:
        neighbors = self.aggregate(graph, x)
        own = leaky_relu_(self.own(x))
        return leaky_relu_(self.combine(neighbors).add_(own).add_(ids))


class MMGCN(Ranker):
    """Per modality, each layer combines a node's neighbours, the node itself and its ID vector."""

    settings_type = MMGCNSettings
    layer_type = Layer
    distributable = False
    tables_held = (8, 8)
    tables_held_per_modality = (16, 13)
    square_weights = 12

    def __init__(self, data: TrainingView, settings: MMGCNSettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        modalities = settings.required_modalities(data, type(self).__name__.lower())
        self.nodes = GraphModule(data.node_graph(device, norm="row"))
        self.preferences: Any = nn.ModuleList(self.user_table(settings.width) for _ in modalities)
        self.projections = nn.ModuleList(Projection(m, settings.width) for m in modalities)
        self.towers: Any = nn.ModuleList(
            nn.ModuleList(self.layer_type(settings.width) for _ in range(settings.layers))
            for _ in modalities
        )
        self.initialise()

    def id_rows(self, users: Tensor, items: Tensor) -> list[Tensor]:
        preferences = [lookup(table.weight, users) for table in self.preferences]
        return [*super().id_rows(users, items), *preferences]

    def read_out(self, layers: list[Tensor]) -> Tensor:
        return layers[-1]

    def forward(self) -> Output:
        ids, graph = torch.cat([self.users.weight, self.items.weight]), self.nodes.required_graph
        outputs = []
        for users, project, tower in zip(
            self.preferences, self.projections, self.towers, strict=True
        ):
            layers = [normalize(torch.cat([users.weight, project()]))]
            for layer in tower:
                layers.append(layer(graph, layers[-1], ids))
            outputs.append(self.read_out(layers[1:]))
        return self.split_nodes(sum(outputs[1:], outputs[0]) / len(outputs))
