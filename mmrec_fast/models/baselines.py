"""Models that train nothing. Each is some of the score's terms alone, shaped on validation rows."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.base import Model
from mmrec_fast.models.settings import Settings, bounded

_TIE_BREAK = 1e-6  # popularity orders the items that the other terms leave equal


class Baseline(Model):
    distributable = True
    tables_held = (1, 1)
    fixed_terms: ClassVar[dict[str, float]]  # fields of `recommender.terms.Terms`
    searched_terms: ClassVar[tuple[str, ...]]
    needs_dates: ClassVar[bool] = False

    def __init__(self, data: TrainingView, settings: Settings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        self.shape = data.shape

    def tables(self) -> tuple[Tensor, Tensor]:
        return torch.zeros(self.shape[0], 1), torch.zeros(self.shape[1], 1)


class Trending(Baseline):
    """The items with the most recent buyers."""

    fixed_terms: ClassVar = {"popularity": 1.0}
    searched_terms = ("trend_half_life",)
    needs_dates = True


class BuyAgain(Baseline):
    """A user's own items, by how often and how lately they were bought, and then the trending ones."""

    fixed_terms: ClassVar = {"repeats": 1.0, "popularity": _TIE_BREAK}
    searched_terms = ("trend_half_life", "repeat_half_life")
    needs_dates = True


class ItemKNN(Baseline):
    """The items that most often share users with those in the history."""

    fixed_terms: ClassVar = {"links": 1.0, "popularity": _TIE_BREAK}
    searched_terms = ("history_decay",)


@dataclass(frozen=True)
class EASESettings(Settings):
    links_per_item: int = bounded(1000, 1)


class EASE(Baseline):
    """A ridge regression of each item on the others (Steck, 2019)."""

    settings_type = EASESettings
    fixed_terms: ClassVar = {"links": 1.0, "popularity": _TIE_BREAK}
    searched_terms = ("ease_ridge",)
