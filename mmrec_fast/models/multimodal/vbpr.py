"""VBPR (He and McAuley, 2016): an item is its ID vector beside a projection of its features."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import nn

from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.content import ContentSettings, Projection
from mmrec_fast.models.objective import ALL_ROWS, Output, Rows
from mmrec_fast.models.ranker import Ranker
from mmrec_fast.models.ranker_settings import RankerSettings
from mmrec_fast.models.settings import bounded


@dataclass(frozen=True)
class VBPRSettings(RankerSettings, ContentSettings):
    EARLIER: ClassVar[dict[str, Any]] = {"rounded_products": False}

    rounded_products: bool = True
    learning_rate: float | None = bounded(1e-4, 0)  # the projection soon overfits
    l2: float = bounded(1e-3, 0)


class VBPR(Ranker):
    settings_type = VBPRSettings
    tables_held = (12, 11)
    output_widths = 2

    def __init__(self, data: TrainingView, settings: VBPRSettings, device: torch.device) -> None:
        modalities = settings.required_modalities(data, "vbpr")
        super().__init__(data, settings, device)
        self.projections = nn.ModuleList(Projection(m, settings.width) for m in modalities)
        # Each modality counts as if its rows had length 1, or one with large numbers would drown the rest.
        lengths = (float(m.features.norm(dim=1).double().mean()) for m in modalities)
        self.scales = [1 / (length or 1) for length in lengths]
        self.initialise()

    def make_id_tables(self, data: TrainingView) -> None:
        self.users = self.user_table(2 * self.settings.width)
        self.items = self.table(data.shape[1], self.settings.width)

    def forward(self, rows: Rows = ALL_ROWS) -> Output:
        # A projection of the joined features is the sum of one for each.
        first, *others = (
            s * p(rows.items) for s, p in zip(self.scales, self.projections, strict=True)
        )
        items = torch.cat([rows.of_items(self.items.weight), sum(others, first)], 1)
        return Output(self.users.weight, items)
