"""What a run keeps of the item table beside the titles: columns to filter on, and small pictures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mmrec_fast._runtime.cache import digest
from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.ids import value_key


@dataclass(frozen=True, eq=False)
class Column:
    """An item may have no value, or several."""

    separator: str = ""  # between several values in one cell
    values: Sequence[str] = ()
    # Pairs of a value's number and an item's, sorted.
    pairs: Tensor = field(default_factory=lambda: torch.empty(2, 0, dtype=torch.int64))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {value_key(value): number for number, value in enumerate(self.values)}

    def items_with(self, value: Any) -> np.ndarray:
        values, items = self.pairs.numpy()
        number = self._numbers.get(value_key(value), -1)
        return items[slice(*np.searchsorted(values, [number, number + 1]))]

    def updated(self, cells: Mapping[int, Sequence[str]]) -> "Column":
        """With these items' values replaced."""
        values, numbers, added = [*self.values], dict(self._numbers), []
        for item, cell in cells.items():
            for value in cell:
                if (number := numbers.setdefault(value_key(value), len(values))) == len(values):
                    values.append(value)
                added.append((number, item))
        kept = self.pairs.numpy()[:, ~np.isin(self.pairs[1].numpy(), [*cells])]
        both = np.concatenate([kept, np.array(added, np.int64).reshape(-1, 2).T], 1)
        return Column(self.separator, values, torch.from_numpy(both[:, np.lexsort(both[::-1])]))


@dataclass(frozen=True, eq=False)
class Pictures:
    """Image files, end to end. Item i's lies between `bounds[i]` and `bounds[i + 1]`."""

    data: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.uint8))
    bounds: Tensor = field(default_factory=lambda: torch.zeros(1, dtype=torch.int64))

    @classmethod
    def of(cls, files: Iterable[bytes]) -> Self:
        data, bounds = bytearray(), [0]
        for file in files:
            data += file
            bounds.append(len(data))
        return cls(torch.from_numpy(np.frombuffer(data, np.uint8)), torch.tensor(bounds))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def file(self, item: int) -> bytes:
        """Empty if the item has no picture."""
        if item >= len(self):
            return b""
        start, end = self.bounds[item : item + 2].tolist()
        return self.data.numpy()[start:end].tobytes()

    def updated(self, files: Mapping[int, bytes]) -> "Pictures":
        count = max(len(self), 1 + max(files, default=-1))
        return (
            Pictures.of(files.get(item) or self.file(item) for item in range(count))
            if files
            else self
        )


@dataclass(frozen=True, eq=False)
class Catalogue:
    """By the items' numbers."""

    columns: Mapping[str, Column] = field(default_factory=dict)
    pictures: Pictures = field(default_factory=Pictures)

    def columns_digest(self) -> str:
        columns = sorted(self.columns.items())
        return digest(*(x for name, c in columns for x in (name, c.separator, c.values, c.pairs)))

    def column_named(self, name: str) -> str:
        """The kept column's own spelling of a name."""
        for own in sorted(self.columns, key=lambda own: own != name):
            if value_key(own) == value_key(name):
                return own
        if not self.columns:
            raise ValueError(
                f"the run keeps no column {name!r} to filter on. Train it with {option('keep_column')}."
            )
        raise ValueError(f"the run keeps no column {name!r}. It has: {', '.join(self.columns)}")

    def matching(self, wanted: Mapping[str, Sequence[Any]], count: int) -> np.ndarray:
        """Which of `count` items have, in each named column, at least one of its wanted values."""
        masks: dict[str, np.ndarray] = {}
        for name, values in wanted.items():
            own = self.column_named(name)
            mask = masks.setdefault(own, np.zeros(count, bool))
            for value in values:
                mask[self.columns[own].items_with(value)] = True
        return np.logical_and.reduce([*masks.values()])

    def updated(
        self, cells: Mapping[str, Mapping[int, Sequence[str]]], files: Mapping[int, bytes]
    ) -> "Catalogue":
        """With some items' values, by column, and some items' pictures replaced."""
        columns = dict(self.columns)
        for name, changes in cells.items():
            own = self.column_named(name)
            columns[own] = columns[own].updated(changes)
        return Catalogue(columns, self.pictures.updated(files))
