"""Ops that give one number for each edge of a graph, in the order of `Graph.edges`."""

import torch
from torch import Tensor

from mmrec_fast._runtime import checks, native
from mmrec_fast._runtime.memory import empty
from mmrec_fast.graph import Graph, require_graph
from mmrec_fast.ops.library import Backward, define
from mmrec_fast.ops.products import sddmm_op


def sddmm(graph: Graph, left: Tensor, right: Tensor) -> Tensor:
    """For each edge, the inner product of its row of `left` and its column's row of `right`.

    The graph's weights play no part. The result is float32 for half-precision tables.
    """
    require_graph("graph", graph)
    checks.table("left", left, rows=graph.shape[0], device=graph.device)
    checks.table("right", right, rows=graph.shape[1], width=left.shape[1], device=graph.device)
    dtype = checks.common_dtype("left and right", left, right)
    tables = (checks.summable(table, dtype) for table in (left, right))
    return sddmm_op(graph._structure(), graph._transposed_edge_numbers(), *tables)


def _run(indptr: Tensor, indices: Tensor, x: Tensor, grad: Tensor | None) -> Tensor:
    out = empty(x.shape, x.dtype, x.device)
    native.run("edge_softmax", x.device, [indptr, indices], x, grad, out)
    return out


def _edge_softmax(indptr: Tensor, indices: Tensor, scores: Tensor) -> Tensor:
    return _run(indptr, indices, scores, None)


def _gradients(indptr: Tensor, indices: Tensor, shares: Tensor, grad: Tensor) -> Tensor:
    return _run(indptr, indices, shares, grad.contiguous())


def _backward(
    grad: Tensor, *, indptr: Tensor, indices: Tensor, output: Tensor
) -> dict[str, Tensor]:
    return {"scores": _gradients_op(indptr, indices, output, grad)}


_op = define(
    "edge_softmax",
    _edge_softmax,
    fake=lambda scores: torch.empty_like(scores),
    backward=Backward(_backward),
)
_gradients_op = define(
    "edge_softmax_gradients",
    _gradients,
    fake=lambda shares: torch.empty_like(shares),
    gradient_of="the softmax over edges",
)


def edge_softmax(graph: Graph, scores: Tensor) -> Tensor:
    """The softmax of one score per edge, taken over each row's edges.

    An edge whose score is -inf gets 0. The result is float32 for half-precision scores.
    """
    require_graph("graph", graph)
    checks.edge_vector("scores", scores, graph.nnz, graph.device)
    if graph.shard and graph.transposed:
        raise ValueError("edge_softmax needs whole rows, which a sharded graph's transpose lacks")
    return _op(graph._indptr, graph._indices, checks.summable(scores, scores.dtype))
