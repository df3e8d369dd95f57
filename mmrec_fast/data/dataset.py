"""Interactions and item content, numbered from zero."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from mmrec_fast.data.cache import digest
from mmrec_fast.data.interactions import SPLIT_NAMES, Interactions
from mmrec_fast.data.neighbors import Search, nearest_rows
from mmrec_fast.data.pages import paged_rows
from mmrec_fast.data.splits import PROTOCOLS
from mmrec_fast.graph import Graph
from mmrec_fast.options import DataOptions
from mmrec_fast.storage import Norm
from mmrec_fast.team import ALONE, Shard, Team

log = logging.getLogger(__name__)

T = TypeVar("T")


def no_pairs() -> Tensor:
    return torch.empty(2, 0, dtype=torch.int64)


def _occurring(numbers: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The distinct numbers, and for each number below `count` its position among them, or -1."""
    distinct = numbers.bincount(minlength=count).nonzero()[:, 0]
    return distinct, torch.full((count,), -1).index_copy_(0, distinct, torch.arange(len(distinct)))


@dataclass(frozen=True, eq=False)
class Modality:
    """One kind of item content: a row of features an item. An item that lacks it has the mean."""

    name: str
    features: Tensor
    neighbors: Tensor | None = None  # a given kNN graph, best first; -1 is no neighbour
    present: Tensor | None = None  # None if every item has it
    encoder: dict[str, Any] | None = None  # what made the features from raw content
    texts: list[str] | None = None  # that content, for a model that tunes its own encoder

    def has(self) -> Tensor:
        return (
            torch.ones(len(self.features), dtype=torch.bool)
            if self.present is None
            else self.present
        )

    def nearest(
        self, k: int, device: torch.device, search: Search = "auto", team: Team = ALONE
    ) -> tuple[Tensor, float | None]:
        """Each item's k nearest items, itself first, and their measured recall if they are not exact.
        An item that lacks the modality has only itself."""
        if self.neighbors is not None:
            if k > self.neighbors.shape[1]:
                raise ValueError(
                    f"{self.name}_neighbors.npy holds {self.neighbors.shape[1]} neighbours an item, but "
                    f"neighbors={k} was asked for. Lower it, or remove the file to use the features."
                )
            return self.neighbors[:, :k], None
        rows = self.has().nonzero()[:, 0]
        x = self.features if self.present is None else paged_rows(self.features, rows)
        found, recall = nearest_rows(x, max(1, min(k, len(rows))), search, device, team)
        nearest = torch.full((len(self.features), found.shape[1]), -1)
        nearest[:, 0] = torch.arange(len(nearest))
        nearest[rows] = rows[found].where(found >= 0, -1)
        return nearest, recall

    def of_items(self, items: Tensor, numbers: Tensor) -> Self:
        """For these items only. `numbers` gives each old item's new number, or -1."""
        neighbors = None if self.neighbors is None else numbers[self.neighbors[items]]
        present = None if self.present is None else self.present[items]
        texts = self.texts and [self.texts[item] for item in items.tolist()]
        return replace(
            self,
            texts=texts,
            features=paged_rows(self.features, items),
            neighbors=neighbors,
            present=present,
        )


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Each split is a 2 × n tensor of distinct (user, item) numbers, which index the ID lists."""

    user_ids: list[str]
    item_ids: list[str]
    train: Tensor
    valid: Tensor
    test: Tensor
    modalities: dict[str, Modality] = field(default_factory=dict)
    seen: Tensor = field(default_factory=no_pairs)  # had but not liked, and in no split
    split: str = "given"  # or how it was made: time, random, last or cold
    min_rating: float | None = None  # the lowest rating that counted as a like
    titles: dict[str, str] = field(default_factory=dict)
    # Under the ratings protocol, each split's dislikes. The splits themselves are then its likes.
    dislikes: dict[str, Tensor] = field(default_factory=dict)
    entities: Tensor = field(default_factory=no_pairs)  # pairs of an item and an entity's number
    origin: tuple[Interactions, DataOptions] | None = None  # what `split_for` splits
    # For one process's share: which users these are, and of which dataset.
    shard: Shard | None = None
    parent: "Dataset | None" = None
    knn_recalls: dict[str, float] = field(default_factory=dict, init=False)  # of approximate graphs
    _memory: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @property
    def whole(self) -> "Dataset":
        return self.parent or self

    @property
    def team(self) -> Team:
        return self.shard.team if self.shard else ALONE

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Computed once, for all the models that are built from this dataset."""
        if key not in self._memory:
            self._memory[key] = compute()
        return self._memory[key]

    @property
    def protocol(self) -> str:
        return "ratings" if self.dislikes else "top-k"

    def split_for(self, protocol: str) -> "Dataset":
        """The same log, labelled and split as the "top-k" or the "ratings" protocol says."""
        if self.origin is None:
            raise ValueError(
                f"this model needs a dataset from load_dataset, or one for the {protocol} protocol"
            )
        data = replace(self, **PROTOCOLS[protocol](*self.origin))
        counts = (
            "{users:,} users and {items:,} items; {train:,} train, {valid:,} valid, {test:,} test"
        )
        log.info("%s (%s split)", counts.format(**data.counts), data.split)
        return data

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_ids), len(self.item_ids)

    @property
    def counts(self) -> dict[str, int]:
        counts = {"users": len(self.user_ids), "items": len(self.item_ids)}
        for name in SPLIT_NAMES:
            counts[name] = (
                getattr(self, name).shape[1] + self.dislikes.get(name, no_pairs()).shape[1]
            )
        return counts | ({"seen": self.seen.shape[1]} if self.seen.shape[1] else {})

    @property
    def splits(self) -> dict[str, Tensor]:
        """Every row, in groups that do not overlap. Those named in SPLIT_NAMES are the likes."""
        groups = {name: getattr(self, name) for name in (*SPLIT_NAMES, "seen")}
        return groups | {f"{name}_dislikes": pairs for name, pairs in self.dislikes.items()}

    def graph(
        self, *splits: Tensor, norm: Norm = None, device: torch.device | str = "cpu"
    ) -> Graph:
        """The users × items graph of these splits together."""
        users, items = (torch.cat(splits, 1) if len(splits) > 1 else splits[0]).to(device)
        return Graph.from_edges(users, items, self.shape, norm=norm, shard=self.shard)

    def train_graph(self, device: torch.device) -> Graph:
        return self.remembered(device, lambda: self.graph(self.train, norm="sym", device=device))

    def nearest(self, name: str, k: int, search: Search, device: torch.device) -> Tensor:
        """`Modality.nearest`, remembered."""

        def find() -> Tensor:
            nearest, recall = self.modalities[name].nearest(k, device, search, self.team)
            if recall is not None:
                log.warning(
                    "The %s kNN graph is approximate: recall %.3f on a sample", name, recall
                )
                self.knn_recalls[name] = recall
            return nearest

        return self.remembered((name, k, search), find)

    def share(self, team: Team) -> "Dataset":
        """This process's users of a training set, with their rows."""
        if team.alone:
            return self
        if self.shape[0] < team.size:
            raise ValueError(f"{team.size} processes need a user each, got {self.shape[0]}")
        shard = Shard.dealt(team, self.train[0].bincount(minlength=self.shape[0]))
        places = shard.places()

        def own(pairs: Tensor) -> Tensor:
            pairs = torch.stack([places[pairs[0]], pairs[1]])
            return pairs[:, pairs[0] >= 0]

        return replace(
            self,
            user_ids=[self.user_ids[user] for user in shard.rows.tolist()],
            train=own(self.train),
            dislikes={name: own(pairs) for name, pairs in self.dislikes.items()},
            shard=shard,
            parent=self,
        )

    def pooled(self) -> "Dataset":
        """With the rows of every split as training rows."""
        splits = {"valid": no_pairs(), "test": no_pairs()}
        dislikes = self.dislikes and splits | {"train": torch.cat([*self.dislikes.values()], 1)}
        return replace(
            self,
            train=torch.cat([self.train, self.valid, self.test], 1),
            dislikes=dislikes,
            valid=no_pairs(),
            test=no_pairs(),
        )

    def for_training(self, with_cold_items: bool = False) -> tuple["Dataset", Tensor, Tensor]:
        """All that a model may learn from: the training rows, with their users and items alone.

        `with_cold_items` adds the items that have features or entities. Also returns the numbers that
        the users, and the items, have in this dataset.
        """
        rated = torch.cat([self.train, self.dislikes.get("train", no_pairs())], 1)
        described = [self.entities[0], *(m.has().nonzero()[:, 0] for m in self.modalities.values())]
        users, user_numbers = _occurring(rated[0], self.shape[0])
        items, item_numbers = _occurring(
            torch.cat([rated[1], *(described if with_cold_items else ())]), self.shape[1]
        )
        modalities = self.modalities
        if len(items) < self.shape[1]:
            modalities = {name: m.of_items(items, item_numbers) for name, m in modalities.items()}

        def renumbered(pairs: Tensor) -> Tensor:
            if (len(users), len(items)) == self.shape:
                return pairs
            return torch.stack([user_numbers[pairs[0]], item_numbers[pairs[1]]])

        entities = torch.stack([item_numbers[self.entities[0]], self.entities[1]])
        data = Dataset(
            [self.user_ids[user] for user in users.tolist()],
            [self.item_ids[item] for item in items.tolist()],
            renumbered(self.train),
            no_pairs(),
            no_pairs(),
            modalities,
            dislikes={"train": renumbered(self.dislikes["train"])} if self.dislikes else {},
            entities=entities[:, entities[0] >= 0],
        )
        return data, users, items

    def fingerprint(self) -> str:
        content = [
            (m.name, m.features, m.neighbors, m.present, m.texts) for m in self.modalities.values()
        ]
        flat = (part for parts in content for part in parts)
        return digest(
            self.user_ids,
            self.item_ids,
            self.split,
            self.titles,
            self.entities,
            *self.splits.values(),
            *flat,
        )

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}={count}" for name, count in self.counts.items())
        return f"Dataset({counts}, modalities={list(self.modalities)})"
