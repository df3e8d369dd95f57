"""SLMRec (Tao et al., 2022): LightGCN per modality, with a self-supervised task beside the ranking."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from mmrec_fast._runtime.gather import take
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.base import Loss
from mmrec_fast.models.content import ContentSettings, Projection
from mmrec_fast.models.objective import Output
from mmrec_fast.models.ranker import Ranker
from mmrec_fast.models.ranker_settings import FixedDecaySettings
from mmrec_fast.models.settings import bounded
from mmrec_fast.nn import Linear
from mmrec_fast.ops import contrastive_loss, propagate_bipartite, sample_neighbors


@dataclass(frozen=True)
class SLMRecSettings(FixedDecaySettings, ContentSettings):
    PAPER: ClassVar[dict[str, Any]] = FixedDecaySettings.PAPER | {"loss": "in_batch"}
    BPR_RATE: ClassVar[float] = 2e-3

    loss: Literal["bpr", "softmax", "bce", "in_batch"] = "in_batch"  # type: ignore[assignment]
    table_decay: float | None = bounded(0.0, 0)
    layers: int = bounded(3, 0)
    temperature: float = bounded(0.5, 0.001)
    task: Literal["alignment", "dropout", "masking"] = "alignment"
    task_weight: float = bounded(0.01, 0)
    task_temperature: float = bounded(1.0, 0.001)
    dropout: float = bounded(0.3, 0, 0.99)


class SLMRec(Ranker):
    """The outputs of the ID vectors and of each modality are joined by a linear layer."""

    settings_type = SLMRecSettings
    distributable = False
    tables_held = (9, 9)
    tables_held_per_modality = (4, 5)
    square_weights = 8

    def __init__(self, data: TrainingView, settings: SLMRecSettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        modalities, width = settings.required_modalities(data, "slmrec"), settings.width
        self.projections = nn.ModuleList(Projection(m, width) for m in modalities)
        self.join_users = Linear((1 + len(modalities)) * width, width)
        self.join_items = Linear((1 + len(modalities)) * width, width)
        aligned = 1 + len(modalities) if settings.task == "alignment" else 0
        self.heads = nn.ModuleList(Linear(width, width, bias=False) for _ in range(aligned))
        self.initialise()

    def views(self) -> tuple[list[Tensor], list[Tensor]]:
        """The users' tables and the items' tables: from the ID vectors, and then from each modality."""
        inputs = [self.items.weight, *(project() for project in self.projections)]
        tables = [
            propagate_bipartite(self.graph, self.users.weight, x, self.settings.layers)
            for x in inputs
        ]
        return [users for users, _ in tables], [items for _, items in tables]

    def joined(self, users: list[Tensor], items: list[Tensor]) -> Output:
        return Output(self.join_users(torch.cat(users, 1)), self.join_items(torch.cat(items, 1)))

    def forward(self) -> Output:
        return self.joined(*self.views())

    def augmented(self, views: list[Tensor]) -> Tensor:
        """The items, after feature dropout, or with one view of each item masked."""
        stacked = torch.stack(views, 1)
        if self.settings.task == "dropout":
            return self.join_items(dropout(stacked, self.settings.dropout).flatten(1))
        draws = torch.rand_like(stacked[:, :, :1])
        return self.join_items((stacked * (draws < draws.amax(1, keepdim=True))).flatten(1))

    def task_loss(self, views: list[Tensor]) -> Tensor:
        if self.settings.task == "alignment":
            ids, *modal = (head(view) for head, view in zip(self.heads, views, strict=True))
            pairs = [(ids, view) for view in modal]
        else:
            pairs = [(self.augmented(views), self.augmented(views))]
        losses = [contrastive_loss(*pair, self.settings.task_temperature) for pair in pairs]
        return self.settings.task_weight * torch.stack(losses).sum()

    def loss(self, batch: Tensor, seed: Tensor) -> Loss:
        s, (user_views, item_views) = self.settings, self.views()
        if s.loss == "softmax":  # a batch is then of users, so each brings one of its items
            items = sample_neighbors(self.graph, batch[0], 1, seed)[:, 0].clamp_min(0)
        else:
            items = batch[1]
        batch_items = [take(view, items) for view in item_views]
        if s.loss == "in_batch":
            output = self.joined([take(view, batch[0]) for view in user_views], batch_items)
            ranking = contrastive_loss(output.users, output.items, s.temperature)
            ranking = self.with_l2(ranking, batch[0], items)
        else:
            ranking = self.ranking_loss(self.joined(user_views, item_views), batch, seed)
        return {"ranking": ranking, s.task: self.task_loss(batch_items)}
