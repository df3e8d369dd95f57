"""What the knowledge-graph baselines share: their triples, and the TransR loss."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from mmrec_fast._runtime.gather import take
from mmrec_fast._runtime.lookups import lookup
from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.graph import Graph
from mmrec_fast.models.ranker import Ranker
from mmrec_fast.models.ranker_settings import RankerSettings
from mmrec_fast.nn import NeighborSampler

_TRIPLES_PER_RELATION = 32  # in a batch of TransR


def triples_by(keys: Tensor, count: int) -> Graph:
    """The graph whose row k has the numbers of the triples whose key is k."""
    numbers = torch.arange(len(keys), device=keys.device)
    return Graph.from_edges(keys, numbers, (count, len(keys)), norm=None)


class KnowledgeRanker(Ranker):
    """A ranker with a table of entities, whose first rows are the items."""

    distributable = False
    encodes_cold_items = True
    uses_triples = True

    def __init__(self, data: TrainingView, settings: RankerSettings, device: torch.device) -> None:
        if not data.triples.numel():
            raise ValueError(
                f"{type(self).__name__.lower()} needs a knowledge graph: give {option('triples')}, "
                f"or {option('items')} and {option('entity')}"
            )
        super().__init__(data, settings, device)
        self.item_count, self.relation_count = data.shape[1], int(data.triples[1].max()) + 1
        self.entity_count = max(self.item_count, int(data.triples[0].max()) + 1)
        self.entities = self.table(self.entity_count, settings.width)

    def make_id_tables(self, data: TrainingView) -> None:
        self.users = self.user_table(self.settings.width)

    def id_rows(self, users: Tensor, items: Tensor) -> list[Tensor]:
        return [lookup(self.users.weight, users), lookup(self.entities.weight, items)]


class TransR(nn.Module):
    """Scores a triple by |W head + relation − W tail|², with a matrix W for each relation."""

    triples: Tensor

    def __init__(self, triples: Tensor, width: int, device: torch.device) -> None:
        super().__init__()
        count, bound = int(triples[1].max()) + 1, (3 / width) ** 0.5
        self.register_buffer("triples", triples, persistent=False)
        self.of_relation = NeighborSampler(
            triples_by(triples[1].to(device), count), _TRIPLES_PER_RELATION
        )
        self.relations = nn.Parameter(0.1 * torch.empty(count, width).uniform_(-bound, bound))
        self.matrices = nn.Parameter(torch.empty(count, width, width).uniform_(-bound, bound))

    def forward(self, entities: Tensor, count: int, seed: Tensor) -> Tensor:
        """The ranking loss of about `count` random triples against the same with random tails.

        They are drawn in groups of one relation, so that no matrix is copied for each triple.
        """
        groups, device = -(-count // _TRIPLES_PER_RELATION), entities.device
        relations = self.triples[1, torch.randint(self.triples.shape[1], (groups,), device=device)]
        heads, _, tails = self.triples[:, self.of_relation(relations, seed)]
        head, tail, other = lookup(
            entities, torch.stack([heads, tails, torch.randint_like(tails, len(entities))])
        )
        matrices, shift = take(self.matrices, relations), take(self.relations, relations)[:, None]
        true, false = (((head - end) @ matrices + shift).square().sum(2) for end in (tail, other))
        return softplus(true - false).mean()
