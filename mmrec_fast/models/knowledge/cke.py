"""CKE (Zhang et al., 2016), with its structural knowledge: matrix factorisation beside TransR."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mmrec_fast._runtime.lookups import lookup
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.base import Loss
from mmrec_fast.models.knowledge.base import KnowledgeRanker, TransR
from mmrec_fast.models.objective import Output
from mmrec_fast.models.ranker_settings import FixedDecaySettings
from mmrec_fast.models.settings import bounded


@dataclass(frozen=True)
class CKESettings(FixedDecaySettings):
    triples_per_step: int = bounded(2048, 1)
    triples_weight: float = bounded(1.0, 0)  # of the TransR loss


class CKE(KnowledgeRanker):
    """An item is its ID vector plus its entity's vector, which the triples also train."""

    settings_type = CKESettings
    tables_held = (5, 11)

    def __init__(self, data: TrainingView, settings: CKESettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        self.items = self.table(self.item_count, settings.width)
        self.transr = TransR(data.triples, settings.width, device)

    def id_rows(self, users: Tensor, items: Tensor) -> list[Tensor]:
        return [*super().id_rows(users, items), lookup(self.items.weight, items)]

    def forward(self) -> Output:
        return Output(
            self.users.weight, self.items.weight + self.entities.weight[: self.item_count]
        )

    def loss(self, batch: Tensor, seed: Tensor) -> Loss:
        s = self.settings
        return {
            "ranking": self.ranking_loss(self(), batch, seed),
            "triples": s.triples_weight
            * self.transr(self.entities.weight, s.triples_per_step, seed),
        }
