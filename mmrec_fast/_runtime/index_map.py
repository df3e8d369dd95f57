"""The one way in which a subset of users or items is numbered from zero, and numbered back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class IndexMap:
    """A subset of the numbers below `total`. Position p of the subset stands for `numbers[p]`."""

    numbers: Tensor  # ascending, on the CPU
    total: int

    @classmethod
    def identity(cls, total: int) -> Self:
        return cls(torch.arange(total), total)

    @classmethod
    def from_mask(cls, mask: Tensor) -> Self:
        return cls(mask.nonzero()[:, 0], len(mask))

    @classmethod
    def from_numbers(cls, numbers: Tensor, total: int) -> Self:
        """The numbers may repeat, and come in any order."""
        return cls.from_mask(torch.zeros(total, dtype=torch.bool).index_fill_(0, numbers, True))

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def is_identity(self) -> bool:
        return len(self.numbers) == self.total

    @cached_property
    def positions(self) -> Tensor:
        """For each number below `total`, its position in the subset, or -1."""
        return positions_in(self.numbers, self.total)

    def mask(self) -> Tensor:
        return self.positions >= 0

    def subset(self, inner: "IndexMap") -> "IndexMap":
        """The members of this subset whose positions are in `inner`."""
        return IndexMap(self.numbers[inner.numbers], self.total)

    def select(self, table: Tensor) -> Tensor:
        """The subset's rows of a table. If they are all of it, the table is not copied."""
        return table if self.is_identity else table.index_select(0, self.numbers.to(table.device))

    def scatter(self, rows: Tensor) -> Tensor:
        """The reverse of `select`: a table with `total` rows, which is zero outside the subset."""
        if self.is_identity:
            return rows
        table = rows.new_zeros(self.total, *rows.shape[1:])
        return table.index_copy_(0, self.numbers.to(rows.device), rows)


def positions_in(numbers: Tensor, total: int) -> Tensor:
    """For each number below `total`, its position in `numbers`, or -1. It works on any device."""
    order = torch.arange(len(numbers), device=numbers.device)
    return numbers.new_full((total,), -1).index_copy_(0, numbers, order)


def renumber(
    pairs: Tensor, rows: IndexMap | None = None, columns: IndexMap | None = None
) -> Tensor:
    """A 2 × n tensor of pairs as positions in the subsets, without the pairs that fall outside."""
    if all(subset is None or subset.is_identity for subset in (rows, columns)):
        return pairs
    first = pairs[0] if rows is None else rows.positions[pairs[0]]
    second = pairs[1] if columns is None else columns.positions[pairs[1]]
    inside = (first >= 0) & (second >= 0)
    return torch.stack([first[inside], second[inside]])
