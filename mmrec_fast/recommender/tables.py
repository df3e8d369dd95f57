"""A model's tables, spread over the whole dataset."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from mmrec_fast.data import Dataset
from mmrec_fast.recommender.newcomers import Anchors, Placement


class Tables(NamedTuple):
    """A row is `known` if it was trained, folded in or placed. The others are zero, and never served."""

    users: Tensor
    items: Tensor
    known_users: Tensor
    known_items: Tensor


class Spread:
    """Puts trained rows at their numbers in the dataset, and places the other items by content."""

    def __init__(self, data: Dataset, users: Tensor, items: Tensor) -> None:
        self.shape = data.shape
        self.rows = (users, items)
        self.modalities = data.modalities
        self.cold = (
            torch.ones(data.shape[1], dtype=torch.bool).index_fill_(0, items, False).nonzero()[:, 0]
        )
        content = {}
        for name, modality in data.modalities.items():
            if len(rows := modality.has()[self.cold].nonzero()[:, 0]):
                content[name] = (rows, modality.features[self.cold[rows]])
        shape = (len(self.cold), data.shape[1])
        self.placement = Placement.of(self.anchors, content, shape) if content else None

    @cached_property
    def anchors(self) -> dict[str, Anchors]:
        return {name: Anchors.of(m, self.rows[1]) for name, m in self.modalities.items()}

    def _side(self, side: int, table: Tensor) -> tuple[Tensor, Tensor]:
        rows, count = self.rows[side], self.shape[side]
        full = table
        if len(rows) < count:
            full = table.new_zeros(count, table.shape[1]).index_copy_(
                0, rows.to(table.device), table
            )
        return full, torch.zeros(count, dtype=torch.bool).index_fill_(0, rows, True)

    def items(self, trained: Tensor) -> tuple[Tensor, Tensor]:
        """The item table, on the device of the given one, and which rows are known."""
        items, known = self._side(1, trained)
        if self.placement is not None:
            vectors, known[self.cold] = self.placement.vectors(items.cpu())
            items[self.cold.to(items.device)] = vectors.to(items.device)
        return items, known

    def __call__(self, users: Tensor, items: Tensor) -> Tables:
        (users, known_users), (items, known_items) = self._side(0, users), self.items(items)
        return Tables(users, items, known_users, known_items)
