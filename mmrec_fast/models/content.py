"""Frozen item content: its projection, and the item graphs that it gives."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.dataset import Dataset, Modality
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.settings import Settings, bounded
from mmrec_fast.ops.dense import linear
from mmrec_fast.ops.rounding import frozen


@dataclass(frozen=True)
class ContentSettings(Settings):
    modalities: tuple[str, ...] | None = None

    def chosen_modalities(self, data: Dataset | TrainingView) -> list[Modality]:
        names = self.modalities
        for name in names or ():
            if name not in data.modalities:
                have = ", ".join(data.modalities) or "none"
                raise ValueError(f"modalities must be among the data's ({have}), got {name!r}")
        return [m for name, m in data.modalities.items() if names is None or name in names]

    def required_modalities(self, data: TrainingView, model: str) -> list[Modality]:
        """`chosen_modalities`, for a model that cannot do without."""
        if modalities := self.chosen_modalities(data):
            return modalities
        raise ValueError(
            f"{model} needs item features: give {option('text')}, {option('image')} or {option('features')}"
        )


@dataclass(frozen=True)
class NeighborSettings(ContentSettings):
    neighbors: int = bounded(10, 1)
    image_weight: float = bounded(0.1, 0, 1)
    knn: Literal["auto", "exact", "approximate"] = "auto"

    def nearest(self, data: TrainingView, device: torch.device) -> list[Tensor]:
        """For each chosen modality, each item's nearest items."""
        names = (modality.name for modality in self.chosen_modalities(data))
        return [data.nearest(name, self.neighbors, self.knn, device).to(device) for name in names]

    def modality_weights(self, data: TrainingView) -> list[float]:
        """`image_weight` and the rest for an image and a text; equal shares for any other set."""
        names = [modality.name for modality in self.chosen_modalities(data)]
        if sorted(names) == ["image", "text"]:
            return [self.image_weight if n == "image" else 1 - self.image_weight for n in names]
        return [1 / len(names) for _ in names]


class Projection(nn.Module):
    """A learned linear map of one modality's frozen features."""

    features: Tensor

    def __init__(self, modality: Modality, width: int) -> None:
        super().__init__()
        self.register_buffer("features", frozen(modality.features.float()), persistent=False)
        self.linear = nn.Linear(self.features.shape[1], width)

    def forward(self, items: Tensor | None = None) -> Tensor:
        return linear(self.features, self.linear.weight, self.linear.bias, items)
