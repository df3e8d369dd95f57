"""`Dataset`: interactions and item content, with users and items numbered from zero."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from mmrec_fast._runtime.cache import digest
from mmrec_fast.data.catalogue import Catalogue
from mmrec_fast.data.interactions import SPLIT_NAMES, Interactions
from mmrec_fast.data.options import DataOptions


def no_pairs() -> Tensor:
    return torch.empty(2, 0, dtype=torch.int64)


@dataclass(frozen=True, eq=False)
class Modality:
    """One kind of item content, as one row of features per item. An item that lacks it has the mean."""

    name: str
    features: Tensor
    neighbors: Tensor | None = None  # a given kNN graph, best first; -1 is no neighbour
    present: Tensor | None = None  # None if every item has it
    encoder: dict[str, Any] | None = None  # what made the features from raw content
    texts: list[str] | None = None  # that content, for a model that tunes its own encoder

    def present_mask(self) -> Tensor:
        if self.present is None:
            return torch.ones(len(self.features), dtype=torch.bool)
        return self.present


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Each split is a 2 × n tensor of distinct (user, item) numbers, which index the ID lists."""

    user_ids: list[str]
    item_ids: list[str]
    train: Tensor
    valid: Tensor
    test: Tensor
    modalities: dict[str, Modality] = field(default_factory=dict)
    seen: Tensor = field(
        default_factory=no_pairs
    )  # not liked in the end, though perhaps at the end of a split
    split: str = "given"  # or how it was made: time, user-time, random, last or cold
    min_rating: float | None = None  # the lowest rating that counted as a like
    titles: dict[str, str] = field(default_factory=dict)
    catalogue: Catalogue = field(default_factory=Catalogue, kw_only=True)
    # Under the ratings protocol, each split's dislikes. The splits themselves are then its likes.
    dislikes: dict[str, Tensor] = field(default_factory=dict)
    entities: Tensor = field(default_factory=no_pairs)  # pairs of an item and an entity's number
    # The knowledge graph, as 3 × n heads, relations and tails. Its first nodes are the items.
    triples: Tensor = field(
        default_factory=lambda: torch.empty(3, 0, dtype=torch.int64), kw_only=True
    )
    # What `load_dataset` read, and how, so that it can be split again under another protocol.
    interactions: Interactions | None = None
    cuts: tuple[float, float] | None = None  # of a time split: where validation and the test begin
    options: DataOptions = field(default_factory=DataOptions)

    @property
    def protocol(self) -> str:
        return "ratings" if self.dislikes else "top-k"

    @property
    def is_dated(self) -> bool:
        """Whether a model may use the dates. A random split asks what else a user likes, not what next."""
        has_dates = self.interactions is not None and self.interactions.times is not None
        return has_dates and self.split not in ("random", "cold")

    @property
    def last_date(self) -> float | None:
        """Of the log's latest row, as the reader turns dates into numbers."""
        times = self.interactions.times if self.interactions else None
        return None if times is None or times.max() == -math.inf else float(times.max())

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_ids), len(self.item_ids)

    @property
    def counts(self) -> dict[str, int]:
        counts = {"users": len(self.user_ids), "items": len(self.item_ids)}
        for name in SPLIT_NAMES:
            dislikes = self.dislikes.get(name, no_pairs())
            counts[name] = getattr(self, name).shape[1] + dislikes.shape[1]
        if self.seen.shape[1]:
            counts["seen"] = self.seen.shape[1]
        return counts

    @property
    def splits(self) -> dict[str, Tensor]:
        """Every pair, in groups. Those named in SPLIT_NAMES are the likes."""
        groups = {name: getattr(self, name) for name in (*SPLIT_NAMES, "seen")}
        return groups | {f"{name}_dislikes": pairs for name, pairs in self.dislikes.items()}

    @property
    def rated_in_training(self) -> Tensor:
        """The training likes, and then any training dislikes."""
        return torch.cat([self.train, self.dislikes.get("train", no_pairs())], 1)

    def fingerprint(self) -> str:
        """Runs and checkpoints store it, to know that they are resumed on the same data."""
        method = self.split.removeprefix("user-")  # stored fingerprints have "time" for both
        parts: list[Any] = [self.user_ids, self.item_ids, method, self.titles, self.entities]
        parts += self.splits.values()
        for m in self.modalities.values():
            parts += [m.name, m.features, m.neighbors, m.present, m.texts]
        return digest(*parts)

    def events_digest(self) -> str | None:
        """Of the dates and weights, which the fingerprint leaves out. None if there are neither."""
        rows = self.interactions
        columns = [rows.times, rows.weights] if rows else []
        arrays = [torch.from_numpy(column) for column in columns if column is not None]
        return digest(*arrays) if arrays else None

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}={count}" for name, count in self.counts.items())
        return f"Dataset({counts}, modalities={list(self.modalities)})"
