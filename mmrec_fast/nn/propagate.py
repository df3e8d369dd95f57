"""Layers for sparse products, layer sums and the pruning of their graphs."""

from typing import Any

from torch import Tensor

from mmrec_fast.graph import Graph
from mmrec_fast.nn.graph_module import GraphModule
from mmrec_fast.ops.products import spmm
from mmrec_fast.ops.propagate import (
    LayerWeights,
    layer_weights,
    propagate,
    propagate_bipartite,
)
from mmrec_fast.ops.prune import prune_edges
from mmrec_fast.ops.sampling import Seed


class SpMM(GraphModule):
    """x → graph @ x, with `edge_weights` in place of the graph's own if they are given."""

    def forward(self, x: Tensor, edge_weights: Tensor | None = None) -> Tensor:
        return spmm(self.required_graph, x, edge_weights=edge_weights)


class PruneEdges(GraphModule):
    """seed → `prune_edges(graph, keep, seed)`, or the whole graph in evaluation mode."""

    def __init__(self, graph: Graph, keep: float) -> None:
        super().__init__(graph)
        self.keep = keep

    def forward(self, seed: Seed = None) -> Graph:
        graph = self.required_graph
        return prune_edges(graph, self.keep, seed) if self.training else graph


class _LayerSum(GraphModule):
    weights: list[float] | Tensor

    def __init__(
        self, graph: Graph, layers: int | None = None, weights: LayerWeights = None
    ) -> None:
        super().__init__(graph)
        checked = layer_weights(layers, weights)
        fixed = isinstance(checked, Tensor) and not checked.requires_grad
        self.weights = layer_weights(layers, checked.tolist()) if fixed else checked  # type: ignore[union-attr]

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, layers={len(self.weights) - 1}"


class Propagate(_LayerSum):
    """x → `propagate(graph, x, layers, weights)`. `weights` may be an `nn.Parameter`."""

    def forward(self, x: Tensor) -> Tensor:
        return propagate(self.required_graph, x, weights=self.weights)


class LightGCN(_LayerSum):
    """users, items → `propagate_bipartite(graph, users, items, layers, weights, rows=rows)`."""

    def forward(
        self, users: Tensor, items: Tensor, rows: tuple[Any, Any] = (None, None)
    ) -> tuple[Tensor, Tensor]:
        graph = self.required_graph
        return propagate_bipartite(graph, users, items, weights=self.weights, rows=rows)
