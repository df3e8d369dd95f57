"""A graph-attention layer."""

import math

import torch
from torch import Tensor, nn

from mmrec_fast._runtime import checks
from mmrec_fast.graph import Graph
from mmrec_fast.nn.graph_module import GraphModule
from mmrec_fast.ops.gat import gat
from mmrec_fast.ops.sampling import Seed


def with_self_loops(graph: Graph) -> Graph:
    loops = torch.arange(graph.shape[0], device=graph.device).expand(2, -1)
    return Graph.from_pairs(
        torch.cat([torch.stack(graph.edges()), loops], 1), graph.shape, norm=None
    )


class GraphAttention(GraphModule):
    """Each row of a square graph attends to its columns. The other arguments and the `state_dict` are
    those of PyG's `GATConv`. The graph may be None if every call gives an `edge_index`."""

    def __init__(
        self,
        graph: Graph | None,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__(graph)
        if graph is not None and graph.shape[0] != graph.shape[1]:
            raise ValueError(f"GraphAttention needs a square graph, got shape {graph.shape}")
        if graph is not None and add_self_loops:
            self.graph = with_self_loops(graph)
        self.add_self_loops = add_self_loops
        self.concat = concat
        self.negative_slope = negative_slope
        self.dropout = dropout
        self.lin = nn.Linear(in_channels, heads * out_channels, bias=False)
        nn.init.xavier_uniform_(self.lin.weight)
        bound = math.sqrt(6 / (heads + out_channels))
        self.att_src, self.att_dst = (
            nn.Parameter(torch.empty(1, heads, out_channels).uniform_(-bound, bound))
            for _ in range(2)
        )
        self.bias = (
            nn.Parameter(torch.zeros(out_channels * (heads if concat else 1))) if bias else None
        )

    def _graph_of(self, edge_index: Tensor, nodes: int) -> Graph:
        if not isinstance(edge_index, Tensor) or edge_index.dim() != 2:
            raise ValueError(
                f"the second argument is PyG's edge_index, got {checks.summary(edge_index)}. "
                "Give a seed as seed=."
            )
        graph = Graph.from_edge_index(edge_index, nodes, norm=None)
        if graph.nnz != edge_index.shape[1]:
            raise ValueError(
                "edge_index repeats an edge, which GATConv would count twice and a Graph holds once. "
                "Remove the repeats with edge_index.unique(dim=1)."
            )
        return with_self_loops(graph) if self.add_self_loops else graph

    def forward(self, x: Tensor, edge_index: Tensor | None = None, *, seed: Seed = None) -> Tensor:
        """An `edge_index` replaces the layer's graph for this call, at the cost of sorting it."""
        graph = self.required_graph if edge_index is None else self._graph_of(edge_index, len(x))
        shape = self.att_src.shape[1:]
        # The scores are linear in x, so they need no nodes × heads × width product of their own.
        probes = torch.einsum(
            "shw,hwi->shi",
            torch.cat([self.att_dst, self.att_src]),
            self.lin.weight.unflatten(0, shape),
        )
        row_scores, column_scores = (x @ probes.flatten(0, 1).T).chunk(2, 1)
        out = gat(
            graph,
            self.lin(x).unflatten(1, shape),
            row_scores,
            column_scores,
            negative_slope=self.negative_slope,
            dropout=self.dropout if self.training else 0.0,
            seed=seed,
        )
        out = out.flatten(1) if self.concat else out.mean(1)
        return out if self.bias is None else out + self.bias
