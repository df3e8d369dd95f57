"""KGCN (Wang et al., 2019): each user sees an item through the relations that matter to that user."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from mmrec_fast._runtime.gather import take_in_rows
from mmrec_fast._runtime.lookups import lookup
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.knowledge.base import KnowledgeRanker, triples_by
from mmrec_fast.models.objective import binary_cross_entropy
from mmrec_fast.models.ranker_settings import RankerSettings
from mmrec_fast.models.settings import bounded
from mmrec_fast.nn import Linear
from mmrec_fast.ops import sample_neighbors


@dataclass(frozen=True)
class KGCNSettings(RankerSettings):
    PAPER: ClassVar[dict[str, Any]] = RankerSettings.PAPER | {
        "loss": "bce",
        "width": 16,
        "batch_size": 128,
        "learning_rate": 5e-4,
        "table_learning_rate": 5e-4,
        "l2": 1e-4,
    }

    loss: Literal["bce"] = "bce"
    neighbors: int = bounded(8, 1)


class KGCN(KnowledgeRanker):
    """One hop, with the sum aggregator. Its score is no inner product of two tables."""

    settings_type = KGCNSettings
    protocols = ("ratings",)
    has_tables = False
    tables_held = (4, 5)
    neighbors: Tensor
    neighbor_relations: Tensor

    def __init__(self, data: TrainingView, settings: KGCNSettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        heads, relations, tails = data.triples
        items = torch.arange(self.item_count)
        drawn = sample_neighbors(triples_by(heads, self.entity_count), items, settings.neighbors)
        # An item with no triple is its own neighbour.
        self.register_buffer("neighbors", tails[drawn].where(drawn >= 0, items[:, None]))
        self.register_buffer("neighbor_relations", relations[drawn].where(drawn >= 0, 0))
        self.relations = Linear(settings.width, self.relation_count, bias=False)
        self.aggregator = Linear(settings.width, settings.width)
        self.initialise()

    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        user, entities = lookup(self.users.weight, users), self.entities.weight
        shares = take_in_rows(self.relations(user), self.neighbor_relations[items]).softmax(1)
        neighborhood = torch.nn.functional.embedding_bag(
            self.neighbors[items], entities, per_sample_weights=shares, mode="sum"
        )
        item = self.aggregator(lookup(entities, items) + neighborhood).tanh()
        return (user * item).sum(1)

    def loss(self, batch: Tensor, seed: Tensor) -> Tensor:
        users, items, labels = batch
        return self.with_l2(
            binary_cross_entropy(self.score_pairs(users, items), labels), users, items
        )
