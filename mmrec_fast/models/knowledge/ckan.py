"""CKAN (Wang et al., 2020): users and items as sets of triples, a hop at a time."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mmrec_fast._runtime.gather import take
from mmrec_fast._runtime.lookups import lookup
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.graph import Graph
from mmrec_fast.models.knowledge.base import KnowledgeRanker, triples_by
from mmrec_fast.models.objective import Output
from mmrec_fast.models.ranker_settings import FixedDecaySettings
from mmrec_fast.models.settings import bounded
from mmrec_fast.nn import GraphModule, Linear
from mmrec_fast.ops import edge_softmax, sample_neighbors, spmm


@dataclass(frozen=True)
class CKANSettings(FixedDecaySettings):
    PAPER: ClassVar[dict[str, Any]] = FixedDecaySettings.PAPER | {
        "learning_rate": 2e-3,
        "table_learning_rate": 2e-3,
        "l2": 1e-5,
        "user_set": 8,
        "layers": 3,
    }

    layers: int = bounded(2, 1)  # hops
    user_set: int = bounded(32, 1)  # the triples that are drawn for each hop
    item_set: int = bounded(64, 1)


def _one_of_each(graph: Graph, rows: Tensor) -> Tensor:
    """A random column of each of these rows. A row that is empty or -1 gives -1."""
    return (
        sample_neighbors(graph, rows.clamp_min(0).flatten(), 1).view_as(rows).where(rows >= 0, -1)
    )


def _set_graph(members: Tensor, count: int, device: torch.device) -> GraphModule:
    """Row i takes the mean of the distinct members in row i, where -1 is none."""
    rows, slots = (members >= 0).nonzero().T
    pairs = torch.stack([rows, members[rows, slots]]).to(device)
    return GraphModule(Graph.from_pairs(pairs, (len(members), count), norm="row"))


class CKAN(KnowledgeRanker):
    """A small network on a triple's head and relation weighs its tail. The hops are joined."""

    settings_type = CKANSettings
    tables_held = (12, 40)
    output_widths = 3
    square_weights = 3
    tails: Tensor
    key_heads: Tensor
    key_relations: Tensor
    key_of_triple: Tensor

    def __init__(self, data: TrainingView, settings: CKANSettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        (heads, _, tails), likes, width = (
            data.triples,
            data.graph(data.train),
            settings.width,
        )
        users, items = (torch.arange(count) for count in data.shape)
        # A user starts from its items, and an item from the items of its users, or else from itself.
        user_starts = sample_neighbors(likes, users, settings.user_set)
        item_starts = _one_of_each(likes, sample_neighbors(likes.T, items, settings.item_set))
        self.user_items = _set_graph(user_starts, self.entity_count, device)
        self.user_hops, self.item_hops, by_head = (
            nn.ModuleList(),
            nn.ModuleList(),
            triples_by(heads, self.entity_count),
        )
        for hops, members in (
            (self.user_hops, user_starts),
            (self.item_hops, item_starts.where(item_starts >= 0, items[:, None])),
        ):
            for _ in range(settings.layers):
                triples = _one_of_each(by_head, members)
                hops.append(_set_graph(triples, len(tails), device))
                members = tails[triples].where(triples >= 0, -1)

        # The network runs once for each distinct head and relation, and not for each drawn triple.
        keys, key_of_triple = data.triples[:2].unique(dim=1, return_inverse=True)
        for name, value in {
            "tails": tails,
            "key_heads": keys[0],
            "key_relations": keys[1],
            "key_of_triple": key_of_triple,
        }.items():
            self.register_buffer(name, value, persistent=False)
        self.relations = self.table(self.relation_count, width)  # already through the first layer
        self.first, self.second, self.last = (
            Linear(width, outputs, bias=False) for outputs in (width, width, 1)
        )
        self.initialise()

    def make_id_tables(self, data: TrainingView) -> None:
        """It has only the entities' table."""

    def id_rows(self, users: Tensor, items: Tensor) -> list[Tensor]:
        return [lookup(self.entities.weight, items)]

    def forward(self) -> Output:
        entities = self.entities.weight
        hidden = take(self.first(entities), self.key_heads) + take(
            self.relations.weight, self.key_relations
        )
        logits = take(
            self.last(self.second(hidden.relu_()).relu_()).sigmoid()[:, 0], self.key_of_triple
        )
        tails = take(entities, self.tails)

        def attend(hop: Any) -> Tensor:
            shares = edge_softmax(hop.graph, take(logits, hop.graph.indices))
            return spmm(hop.graph, tails, edge_weights=shares)

        users = [self.user_items.required_graph @ entities, *map(attend, self.user_hops)]
        items = [entities[: self.item_count], *map(attend, self.item_hops)]
        return Output(torch.cat(users, 1), torch.cat(items, 1))
