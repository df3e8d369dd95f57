"""UPGCN, the user perception-guided graph convolutional network. Equations are the paper's."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.graph import Graph, weighted_sum
from mmrec_fast.models.content import NeighborSettings, Projection
from mmrec_fast.models.objective import ALL_ROWS, Output, Rows
from mmrec_fast.models.ranker import Ranker
from mmrec_fast.models.ranker_settings import RankerSettings, SoftmaxSettings
from mmrec_fast.models.settings import bounded
from mmrec_fast.nn import ModalAttention, SpMM
from mmrec_fast.ops import propagate_bipartite, spmm
from mmrec_fast.ops.dense import linear
from mmrec_fast.ops.normalize import add_normalized


@dataclass(frozen=True)
class UPGCNSettings(SoftmaxSettings, NeighborSettings):
    PAPER: ClassVar[dict[str, Any]] = RankerSettings.PAPER | {"modal_loss_weight": 0.01}
    SPACE: ClassVar[dict[str, str]] = RankerSettings.SPACE | {"fusion_weight": "0.35:0.55"}

    layers: int = bounded(2, 0)
    user_enhancement: Literal["modal", "literal", "none"] = "modal"
    fusion: bool = True
    fusion_weight: float = bounded(0.45, 0, 1)
    modal_loss_weight: float = bounded(0.0, 0)


class TwoStepFusion(nn.Module):
    """Eq. 13–19: the item ID table, enhanced by each modality, fused, and added to e."""

    def __init__(self, similar: list[SpMM], width: int, weight: float) -> None:
        super().__init__()
        self.weight = weight
        self.similar = nn.ModuleList(similar)
        self.gate = nn.Linear(width, width)
        self.id_attention = ModalAttention(len(similar), width, gated=True)
        self.content_attention = ModalAttention(len(similar), width)

    def forward(
        self, items: Tensor, e: Tensor, modal: list[Tensor], item_modal: list[Tensor]
    ) -> Tensor:
        gated = [linear(h, self.gate.weight, self.gate.bias) for h in modal]  # Eq. 13
        gates = self.id_attention(item_modal, gated)  # Eq. 14
        smoothed = [S(h) for S, h in zip(self.similar, item_modal, strict=True)]  # Eq. 15
        content = self.content_attention(smoothed, smoothed)  # Eq. 16, 17
        return add_normalized(e, content, (items, gates), self.weight)  # Eq. 18, 19


class UPGCN(Ranker):
    settings_type = UPGCNSettings
    tables_held = (8, 10)
    square_weights = 7
    tables_held_per_modality = (3, 6)

    def __init__(self, data: TrainingView, settings: UPGCNSettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        width, modalities = settings.width, settings.chosen_modalities(data)
        self.projections = nn.ModuleList(Projection(modality, width) for modality in modalities)
        self.user_attention: ModalAttention | None = None
        self.fusion: TwoStepFusion | None = None
        if modalities:
            graphs = [*map(Graph.from_neighbors, settings.nearest(data, device))]  # Eq. 3–5
            self.similar = SpMM(weighted_sum(graphs, settings.modality_weights(data)))  # Eq. 6
            if settings.user_enhancement != "none":
                self.user_attention = ModalAttention(len(modalities), width)
            if settings.fusion:
                self.fusion = TwoStepFusion([*map(SpMM, graphs)], width, settings.fusion_weight)
        self.initialise()

    def forward(self, rows: Rows = ALL_ROWS) -> Output:
        s, R, users, items = self.settings, self.graph, self.users.weight, self.items.weight
        if not self.projections:
            return Output(*propagate_bipartite(R, users, items, s.layers, rows=rows))

        modal = [project() for project in self.projections]  # Eq. 7
        user_modal = [spmm(R, h) for h in modal if self.user_attention or self.fusion]  # Eq. 8
        if self.user_attention:
            values = [users] * len(modal) if s.user_enhancement == "literal" else user_modal
            users = add_normalized(users, self.user_attention(user_modal, values))  # Eq. 10–12
        # Section 3.5. Equation 20 reads every item's row.
        y_user, e = propagate_bipartite(R, users, items, s.layers, rows=(rows.users, None))
        source = e
        if self.fusion:
            item_modal = [spmm(R.T, h) for h in user_modal]  # Eq. 9
            source = self.fusion(items, e, modal, item_modal)
        y_item = self.similar(source).add_(e)  # Eq. 20, 21
        return Output(y_user, y_item, modal, s.modal_loss_weight)  # for Eq. 23–25
