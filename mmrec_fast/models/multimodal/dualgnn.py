"""DualGNN (Wang et al., 2021): LightGCN per modality, and a graph of similar users."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mmrec_fast._runtime.lookups import lookup
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.graph import Graph
from mmrec_fast.models.content import ContentSettings, Projection
from mmrec_fast.models.objective import Output
from mmrec_fast.models.ranker import Ranker
from mmrec_fast.models.ranker_settings import FixedDecaySettings, LossName
from mmrec_fast.models.settings import bounded
from mmrec_fast.nn import SpMM
from mmrec_fast.ops import normalize, propagate_bipartite


@dataclass(frozen=True)
class DualGNNSettings(FixedDecaySettings, ContentSettings):
    BPR_RATE: ClassVar[float] = 1e-3

    loss: LossName = "bpr"
    table_decay: float | None = bounded(0.0, 0)
    layers: int = bounded(2, 0)
    similar_users: int = bounded(10, 1)


class DualGNN(Ranker):
    """Each user mixes the modalities by weights of its own, and adds the mean of similar users."""

    settings_type = DualGNNSettings
    distributable = False
    tables_held = (5, 3)
    tables_held_per_modality = (10, 5)

    def __init__(self, data: TrainingView, settings: DualGNNSettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        modalities = settings.required_modalities(data, "dualgnn")
        self.preferences: Any = nn.ModuleList(self.user_table(settings.width) for _ in modalities)
        self.projections = nn.ModuleList(Projection(m, settings.width) for m in modalities)
        self.mix = self.user_table(len(modalities))  # each weight's distance from an equal share
        self.similar = SpMM(
            Graph.from_neighbors(data.similar_users(settings.similar_users).to(device))
        )
        self.initialise()

    def make_id_tables(self, data: TrainingView) -> None:
        """It has only the users' tables per modality."""

    def id_rows(self, users: Tensor, items: Tensor) -> list[Tensor]:
        return [lookup(table.weight, users) for table in (*self.preferences, self.mix)]

    def forward(self) -> Output:
        layer_sum = [1] * (self.settings.layers + 1)
        shares = (1 / len(self.projections) + self.mix.weight).split(1, dim=1)
        users, items = [], []
        for preference, project, share in zip(
            self.preferences, self.projections, shares, strict=True
        ):
            inputs = normalize(preference.weight), normalize(project())
            modal_users, modal_items = propagate_bipartite(self.graph, *inputs, weights=layer_sum)
            users.append(share * modal_users)
            items.append(modal_items)
        mixed = sum(users[1:], users[0])
        return Output(self.similar(mixed).add_(mixed), sum(items[1:], items[0]))
