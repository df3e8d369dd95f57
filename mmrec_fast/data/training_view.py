"""What a model is built from: the training rows, and the graphs that come from them."""

import copy
import logging
from dataclasses import replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from mmrec_fast._runtime.index_map import IndexMap, renumber
from mmrec_fast._runtime.pages import paged_rows
from mmrec_fast.data.dataset import Dataset, Modality, no_pairs
from mmrec_fast.data.features.co_occurrence import bought_together
from mmrec_fast.data.features.neighbors import Search, nearest_items
from mmrec_fast.data.features.structure import structural_vectors
from mmrec_fast.data.history import History
from mmrec_fast.distributed import SINGLE_PROCESS, ProcessGroup, Shard
from mmrec_fast.graph import Graph
from mmrec_fast.graph.storage import Norm

log = logging.getLogger(__name__)


def _select_items(modality: Modality, items: IndexMap) -> Modality:
    if items.is_identity:
        return modality
    neighbors, present, texts = modality.neighbors, modality.present, modality.texts
    return replace(
        modality,
        features=paged_rows(modality.features, items.numbers),
        neighbors=None if neighbors is None else items.positions[items.select(neighbors)],
        present=None if present is None else items.select(present),
        texts=texts and [texts[item] for item in items.numbers.tolist()],
    )


class TrainingView:
    """A dataset's training rows, with only their users and items, numbered from zero.

    `modalities` has the items' features, by name. A model sees nothing else, so held-out rows cannot
    change what it learns. `users` and `items` map the view's numbers to the dataset's. Graphs are
    cached, for all the models built from one view.

    Under several processes, `shape`, `train`, `dislikes` and the graphs cover this process's `shard`
    of the users. `all_users` is the same training data before it is sharded.
    """

    def __init__(
        self, data: Dataset, users: IndexMap, items: IndexMap, group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        self.users, self.items, self._data = users, items, data
        self.modalities = {name: _select_items(m, items) for name, m in data.modalities.items()}
        self.entities = renumber(data.entities, items)
        self.all_users = Dataset(
            [data.user_ids[user] for user in users.numbers.tolist()],
            [data.item_ids[item] for item in items.numbers.tolist()],
            train=renumber(data.train, users, items),
            valid=no_pairs(),
            test=no_pairs(),
            modalities=self.modalities,
            dislikes={
                name: renumber(pairs, users, items)
                for name, pairs in data.dislikes.items()
                if name == "train"
            },
            entities=self.entities,
        )

        self._group = group
        self._take_shard(group)
        self.knn_recalls: dict[str, float] = {}  # of the kNN graphs that are approximate
        self._nearest: dict[tuple[str, int, Search], Tensor] = {}
        self._bought_together: dict[int, Tensor] = {}

    def _take_shard(self, group: ProcessGroup) -> None:
        likes = self.all_users.train
        self.shard = Shard.balanced(group, likes[0].bincount(minlength=len(self.users)))
        self.shape = (len(self.shard.rows), len(self.items))
        self.train = renumber(likes, self.shard.rows)
        self.dislikes = {
            name: renumber(pairs, self.shard.rows)
            for name, pairs in self.all_users.dislikes.items()
        }
        self._train_graphs: dict[tuple[torch.device, float], Graph] = {}

    @cached_property
    def unsharded(self) -> Self:
        """This view with every user. The two have the same item graphs, which all the processes build."""
        whole = copy.copy(self)
        whole._take_shard(SINGLE_PROCESS)
        return whole

    @classmethod
    def of(
        cls, data: Dataset, *, with_cold_items: bool = False, group: ProcessGroup = SINGLE_PROCESS
    ) -> Self:
        """Over the users and items that have a training row. `with_cold_items` also keeps the items
        that have features or entities."""
        rated = data.rated_in_training
        kept_items = [rated[1]]
        if with_cold_items:
            kept_items.append(data.entities[0])
            kept_items += (m.present_mask().nonzero()[:, 0] for m in data.modalities.values())
        users = IndexMap.from_numbers(rated[0], data.shape[0])
        return cls(data, users, IndexMap.from_numbers(torch.cat(kept_items), data.shape[1]), group)

    def graph(
        self,
        *splits: Tensor,
        norm: Norm = None,
        device: torch.device | str = "cpu",
        values: Tensor | None = None,
    ) -> Graph:
        """The users × items graph of these pairs together."""
        users, items = (torch.cat(splits, 1) if len(splits) > 1 else splits[0]).to(device)
        shard = None if self.shard.group.is_single else self.shard
        return Graph.from_edges(users, items, self.shape, norm=norm, values=values, shard=shard)

    @cached_property
    def history(self) -> History:
        """The dates and weights of the training pairs, in the dataset's numbers."""
        return History.of(self._data)

    def like_weights(self, half_life: float) -> Tensor | None:
        """For each of `all_users.train`, its weight, faded with its age and scaled to a mean of 1.
        None where all are equal."""
        data = self._data
        has_weights = data.interactions is not None and data.interactions.weights is not None
        if not (has_weights or (half_life and data.is_dated)):
            return None
        weights = self.history.faded(half_life)
        order = (data.train[0] * data.shape[1] + data.train[1]).argsort()
        return torch.empty_like(weights).index_copy_(0, order, weights / weights.double().mean())

    def weighted_graph(self, device: torch.device, half_life: float, norm: Norm) -> Graph:
        """The training likes, with `like_weights` as their values."""
        values = self.like_weights(half_life)
        if values is not None:
            values = values[self.shard.rows.mask()[self.all_users.train[0]]].to(device)
        return self.graph(self.train, norm=norm, device=device, values=values)

    def train_graph(self, device: torch.device, half_life: float = 0.0) -> Graph:
        """`weighted_graph`, with `norm="sym"`."""
        if (device, half_life) not in self._train_graphs:
            self._train_graphs[device, half_life] = self.weighted_graph(device, half_life, "sym")
        return self._train_graphs[device, half_life]

    def node_graph(self, device: torch.device, norm: Norm) -> Graph:
        """The training likes in both directions, as a square graph of the users and then the items."""
        users, items = self.all_users.train.to(device)
        items, nodes = items + len(self.users), len(self.users) + len(self.items)
        ends = torch.cat([users, items]), torch.cat([items, users])
        return Graph.from_edges(*ends, (nodes, nodes), norm=norm)

    @cached_property
    def triples(self) -> Tensor:
        """The knowledge graph, as 3 × n heads, relations and tails. Its first nodes are the items.

        Each triple is followed by its inverse, which has a relation of its own.
        """
        heads, relations, tails = self._data.triples
        ends = torch.cat([heads, tails])
        others = ends[ends >= self.items.total]
        kept = torch.cat([self.items.numbers, others])
        nodes = IndexMap.from_numbers(kept, 1 + int(torch.cat([kept, ends]).max()))
        heads, tails = nodes.positions[heads], nodes.positions[tails]
        directions = [(heads, 2 * relations, tails), (tails, 2 * relations + 1, heads)]
        both = torch.stack([torch.stack(direction) for direction in directions], 2)
        return both[:, (heads >= 0) & (tails >= 0)].flatten(1)

    def structure(self, width: int) -> Modality:
        """Features that describe each item's place in the knowledge graph."""
        return Modality("structure", structural_vectors(self.entities, self.shape[1], width))

    def nearest(self, name: str, k: int, search: Search, device: torch.device) -> Tensor:
        """Each item's k nearest items in one modality, itself first."""
        key = (name, k, search)
        if key not in self._nearest:
            self._nearest[key], recall = nearest_items(
                self.modalities[name], k, device, search, self._group
            )
            if recall is not None:
                log.warning(
                    "The %s kNN graph is approximate: recall %.3f on a sample", name, recall
                )
                self.knn_recalls[name] = recall
        return self._nearest[key]

    def similar_users(self, k: int) -> Tensor:
        """For each user, the k others who share the most items with it. -1 fills a short row."""
        return bought_together(
            Graph.from_pairs(self.all_users.train, self.all_users.shape, norm=None).T, k
        )

    def bought_together(self, k: int) -> Tensor:
        """For each item, the k others that most often share a user with it."""
        if k not in self._bought_together:
            likes = Graph.from_pairs(self.all_users.train, self.all_users.shape, norm=None)
            self._bought_together[k] = bought_together(likes, k)
        return self._bought_together[k]
