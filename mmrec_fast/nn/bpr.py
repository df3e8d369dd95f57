"""Layers for sampling and the BPR loss."""

from collections.abc import Iterable

from torch import Tensor

from mmrec_fast.graph import Graph
from mmrec_fast.nn.graph_module import GraphModule
from mmrec_fast.ops import bpr_loss, sample_negatives, sample_neighbors
from mmrec_fast.ops.sampling import Seed


class NegativeSampler(GraphModule):
    """users → `sample_negatives(graph, users, seed)`."""

    def forward(self, users: Tensor, seed: Seed = None) -> Tensor:
        return sample_negatives(self.required_graph, users, seed)


class NeighborSampler(GraphModule):
    """users → `sample_neighbors(graph, users, count, seed, held=held)`."""

    def __init__(self, graph: Graph, count: int, held: int = 0) -> None:
        super().__init__(graph)
        self.count = count
        self.held = held

    def forward(self, users: Tensor, seed: Seed = None) -> Tensor:
        return sample_neighbors(self.required_graph, users, self.count, seed, held=self.held)


class BPRLoss(GraphModule):
    """`bpr_loss`. A call without `negatives` draws them from outside the rows of `exclude`."""

    def __init__(self, exclude: Graph | None = None, modal_weight: float = 1.0) -> None:
        super().__init__(exclude)
        self.modal_weight = modal_weight

    def forward(
        self,
        user_table: Tensor,
        item_table: Tensor,
        users: Tensor,
        positives: Tensor,
        negatives: Tensor | None = None,
        *,
        modal_tables: Iterable[Tensor] = (),
        seed: Seed = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        return bpr_loss(
            user_table,
            item_table,
            users,
            positives,
            negatives,
            modal_tables=modal_tables,
            modal_weight=self.modal_weight,
            exclude=self.graph if negatives is None else None,
            seed=seed,
            weights=weights,
        )
