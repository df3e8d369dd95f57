"""Sparse products and layer sums.

The gradient of a layer sum is the same sum over the transpose, so no table is saved for it.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from mmrec_fast import checks, native
from mmrec_fast.graph import Graph, require_graph
from mmrec_fast.memory import empty
from mmrec_fast.ops.library import define

Csr = tuple[Tensor, Tensor, Tensor]
LayerWeights = Sequence[float] | Tensor | None


def _readable(x: Tensor) -> Tensor:
    """The CUDA kernels gather half-precision rows as they are; the CPU's take a widened copy."""
    if x.itemsize == 2 and not native.backend_for(x.device).is_cuda:
        x = x.to(checks.sum_dtype(x.dtype))
    return x.contiguous()


def _layer_sums(graphs: list[Csr], tables: list[Tensor], weights: Sequence[float]) -> list[Tensor]:
    sides = [
        [*graph, table, empty(table.shape, table.dtype, table.device)]
        for graph, table in zip(graphs, map(_readable, tables), strict=True)
    ]
    native.run("propagate", tables[0].device, sides, list(weights))
    return [checks.cast(side[-1], tables[0].dtype) for side in sides]


def _spmm(
    indptr: Tensor,
    indices: Tensor,
    weights: Tensor,
    t_indptr: Tensor,
    t_indices: Tensor,
    t_weights: Tensor,
    x: Tensor,
) -> Tensor:
    table = _readable(x)
    out = empty((len(indptr) - 1, x.shape[1]), table.dtype, x.device)
    native.run("spmm", x.device, indptr, indices, weights, table, out)
    return checks.cast(out, x.dtype)


def _spmm_save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:6], inputs[6] if ctx.needs_input_grad[2] else None)


def _spmm_backward(ctx: Any, grad: Tensor) -> tuple:
    *graph, x = ctx.saved_tensors
    weights_grad = x_grad = None
    if ctx.needs_input_grad[2]:
        dtype = graph[2].dtype
        weights_grad = _sddmm_op(graph[0], graph[1], grad.to(dtype), x.to(dtype))
    if ctx.needs_input_grad[6]:
        x_grad = _spmm_op(*graph[3:], *graph[:3], grad)
    return None, None, weights_grad, None, None, None, x_grad


def _sddmm(indptr: Tensor, indices: Tensor, left: Tensor, right: Tensor) -> Tensor:
    out = empty(indices.shape, left.dtype, left.device)
    native.run("sddmm", left.device, indptr, indices, left.contiguous(), right.contiguous(), out)
    return out


def _propagate(
    indptr: Tensor,
    indices: Tensor,
    weights: Tensor,
    t_indptr: Tensor,
    t_indices: Tensor,
    t_weights: Tensor,
    layer_weights: Sequence[float],
    x: Tensor,
) -> Tensor:
    return _layer_sums([(indptr, indices, weights)], [x], layer_weights)[0]


def _propagate_bipartite(
    indptr: Tensor,
    indices: Tensor,
    weights: Tensor,
    t_indptr: Tensor,
    t_indices: Tensor,
    t_weights: Tensor,
    layer_weights: Sequence[float],
    users: Tensor,
    items: Tensor,
) -> tuple[Tensor, Tensor]:
    graphs = [(indptr, indices, weights), (t_indptr, t_indices, t_weights)]
    users, items = _layer_sums(graphs, [users, items], layer_weights)
    return users, items


def _layer_sum_save(ctx: Any, inputs: tuple, output: Any) -> None:
    ctx.save_for_backward(*inputs[:6])
    ctx.layer_weights = inputs[6]


def _propagate_backward(ctx: Any, grad: Tensor) -> tuple:
    graph = ctx.saved_tensors
    return *[None] * 7, _propagate_op(*graph[3:], *graph[:3], ctx.layer_weights, grad)


def _bipartite_backward(ctx: Any, *grads: Tensor) -> tuple:
    return *[None] * 7, *_bipartite_op(*ctx.saved_tensors, ctx.layer_weights, *grads)


_spmm_op = define(
    "spmm",
    _spmm,
    lambda *a: a[6].new_empty(a[0].shape[0] - 1, a[6].shape[1]),
    _spmm_backward,
    _spmm_save,
)
_sddmm_op = define(
    "sddmm",
    _sddmm,
    lambda indptr, indices, left, right: left.new_empty(indices.shape),
    of="a graph's values",
)
_propagate_op = define(
    "propagate",
    _propagate,
    lambda *a: a[7].new_empty(a[7].shape),
    _propagate_backward,
    _layer_sum_save,
)
_bipartite_op = define(
    "propagate_bipartite",
    _propagate_bipartite,
    lambda *a: (a[7].new_empty(a[7].shape), a[8].new_empty(a[8].shape)),
    _bipartite_backward,
    _layer_sum_save,
)


def layer_weights(layers: int | None, weights: LayerWeights) -> list[float] | Tensor:
    """The L + 1 coefficients of a layer sum. A tensor stays one, so that it can be learned."""
    if layers is not None:
        layers = checks.whole_number("layers", layers, 0)
    if weights is None:
        count = 3 if layers is None else layers + 1
        return [1 / count] * count
    if isinstance(weights, Tensor):
        valid = weights.dim() == 1 and len(weights) > 0
    else:
        try:
            weights = [float(weight) for weight in weights]
            valid = len(weights) > 0 and all(abs(weight) < math.inf for weight in weights)
        except (TypeError, ValueError):
            valid = False
    if not valid:
        raise ValueError(
            f"weights must be one finite number a layer, from layer 0, got {weights!r}"
        )
    if layers is not None and len(weights) != layers + 1:
        raise ValueError(f"weights must hold layers + 1 = {layers + 1} numbers, got {len(weights)}")
    return weights  # type: ignore[return-value]


def _product(graph: Graph, operands: tuple, x: Tensor) -> Tensor:
    out = _spmm_op(*operands, x)
    return graph.team.total(out) if graph.transposed else out


def _sum_layers(graph: Graph, tables: list[Tensor], weights: list[float] | Tensor) -> list[Tensor]:
    dtype = tables[0].dtype
    wide = checks.sum_dtype(dtype)
    operands = graph.operands(wide)
    if (
        isinstance(weights, list)
        and len(weights) > 1
        and not (graph.shard or operands[2].requires_grad)
    ):
        if len(tables) == 1:
            return [_propagate_op(*operands, weights, *tables)]
        return list(_bipartite_op(*operands, weights, *tables))

    # The gradient of a learned edge or layer weight needs each layer's table, so autograd keeps them.
    # A sharded graph's processes must meet after each layer.
    graphs = [(graph, operands), (graph.T, operands[3:] + operands[:3])][: len(tables)]
    bases = [table.to(wide) for table in tables]
    sums = [weights[-1] * base for base in bases]
    for layer in reversed(range(len(weights) - 1)):
        sums = [
            _product(*side, source) + weights[layer] * base
            for side, source, base in zip(graphs, sums[::-1], bases, strict=True)
        ]
    return [total.to(dtype) for total in sums]


def spmm(graph: Graph, x: Tensor) -> Tensor:
    """graph @ x."""
    require_graph("graph", graph)
    checks.table("x", x, rows=graph.shape[1], device=graph.device)
    return _product(graph, graph.operands(checks.sum_dtype(x.dtype)), x)


def propagate(
    graph: Graph, x: Tensor, layers: int | None = None, weights: LayerWeights = None
) -> Tensor:
    """The mean of x, g x, …, gᴸ x over a square graph, or their sum under the L + 1 `weights`.

    L is `layers`; without it, it follows from `weights`, or else is 2.
    """
    require_graph("graph", graph)
    if graph.shape[0] != graph.shape[1]:
        raise ValueError(
            f"propagate needs a square graph, got shape {graph.shape}. "
            "For users × items, use propagate_bipartite."
        )
    checks.table("x", x, rows=graph.shape[1], device=graph.device)
    return _sum_layers(graph, [x], layer_weights(layers, weights))[0]


def propagate_bipartite(
    graph: Graph,
    users: Tensor,
    items: Tensor,
    layers: int | None = None,
    weights: LayerWeights = None,
) -> tuple[Tensor, Tensor]:
    """LightGCN on a users × items graph. `layers` and `weights` are as in `propagate`."""
    require_graph("graph", graph)
    checks.table("users", users, rows=graph.shape[0], device=graph.device)
    checks.table("items", items, rows=graph.shape[1], width=users.shape[1], device=graph.device)
    dtype = checks.common_dtype("users and items", users, items)
    tables = [checks.cast(users, dtype), checks.cast(items, dtype)]
    users, items = _sum_layers(graph, tables, layer_weights(layers, weights))
    return users, items
