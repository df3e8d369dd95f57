"""Layer sums: several sparse products in turn, and the weighted sum of their results.

The gradient of a layer sum is the same sum over the transpose, so no table is saved for it.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mmrec_fast._runtime import checks, native
from mmrec_fast._runtime.gather import take
from mmrec_fast._runtime.memory import empty
from mmrec_fast.graph import Graph, both_ways
from mmrec_fast.ops.library import Backward, any_transformed, define
from mmrec_fast.ops.products import (
    readable,
    transformed_product,
    transposed_structure,
    weighted_product,
    with_edge_weights,
)
from mmrec_fast.ops.rounding import is_rounding

LayerWeights = Sequence[float] | Tensor | None


def _layer_sums(
    structure: Sequence[Tensor],
    edge_weights: list[Tensor],
    layer_weights: Sequence[float],
    tables: list[Tensor],
    rows: Sequence[Tensor | None] = (None, None),
    tables_have_rows: bool = False,
) -> list[Tensor]:
    """The first table gathers over the graph, and a second over its transpose.

    A side's result has only its ascending `rows`. With `tables_have_rows`, its table has only those
    instead, and counts as zero elsewhere.
    """
    dtype, tables = tables[0].dtype, [*map(readable, tables)]
    shapes = _result_shapes(structure, tables[0], rows, tables_have_rows)[: len(tables)]
    outs = [empty(shape, tables[0].dtype, tables[0].device) for shape in shapes]
    sides = [*map(list, zip(both_ways(structure), edge_weights, tables, outs, rows, strict=False))]
    options = (list(layer_weights), is_rounding.get(), tables_have_rows)
    native.run("propagate", tables[0].device, sides, *options)
    return [checks.cast(out, dtype) for out in outs]


def _result_shapes(
    structure: Sequence[Tensor],
    table: Tensor,
    rows: Sequence[Tensor | None],
    tables_have_rows: bool,
) -> list[tuple[int, int]]:
    return [
        (indptr.shape[0] - 1 if own is None or tables_have_rows else own.shape[0], table.shape[1])
        for (indptr, *_), own in zip(both_ways(structure), rows, strict=True)
    ]


def _propagate(
    structure: Sequence[Tensor],
    weights: Tensor,
    t_weights: Tensor,
    layer_weights: Sequence[float],
    x: Tensor,
) -> Tensor:
    return _layer_sums(structure, [weights], layer_weights, [x])[0]


def _propagate_bipartite(
    structure: Sequence[Tensor],
    weights: Tensor,
    t_weights: Tensor,
    layer_weights: Sequence[float],
    users: Tensor,
    items: Tensor,
    user_rows: Tensor | None,
    item_rows: Tensor | None,
    tables_have_rows: bool,
) -> tuple[Tensor, Tensor]:
    rows = (user_rows, item_rows)
    users, items = _layer_sums(
        structure, [weights, t_weights], layer_weights, [users, items], rows, tables_have_rows
    )
    return users, items


def _propagate_backward(
    grad: Tensor,
    *,
    structure: Sequence[Tensor],
    weights: Tensor,
    t_weights: Tensor,
    layer_weights: Sequence[float],
) -> dict[str, Tensor]:
    return {
        "x": _propagate_op(transposed_structure(structure), t_weights, weights, layer_weights, grad)
    }


def _bipartite_backward(
    user_grad: Tensor,
    item_grad: Tensor,
    *,
    structure: Sequence[Tensor],
    weights: Tensor,
    t_weights: Tensor,
    layer_weights: Sequence[float],
    user_rows: Tensor | None,
    item_rows: Tensor | None,
    tables_have_rows: bool,
) -> dict[str, Tensor]:
    grads, rows = (user_grad, item_grad), (user_rows, item_rows)
    users, items = _bipartite_op(
        structure, weights, t_weights, layer_weights, *grads, *rows, not tables_have_rows
    )
    return {"users": users, "items": items}


def _fake_bipartite(
    structure: Sequence[Tensor],
    users: Tensor,
    user_rows: Tensor | None,
    item_rows: Tensor | None,
    tables_have_rows: bool,
) -> tuple[Tensor, ...]:
    shapes = _result_shapes(structure, users, (user_rows, item_rows), tables_have_rows)
    return tuple(users.new_empty(shape) for shape in shapes)


_propagate_op = define(
    "propagate",
    _propagate,
    fake=lambda x: x.new_empty(x.shape),
    backward=Backward(_propagate_backward),
)
_bipartite_op = define(
    "propagate_bipartite",
    _propagate_bipartite,
    fake=_fake_bipartite,
    backward=Backward(_bipartite_backward),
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
            weights = list(weights)
            if any(
                isinstance(w, Tensor) and (w.requires_grad or any_transformed([w])) for w in weights
            ):
                return layer_weights(layers, torch.stack(weights))  # type: ignore[arg-type]
            weights = [float(weight) for weight in weights]
            valid = len(weights) > 0 and all(abs(weight) < math.inf for weight in weights)
        except (TypeError, ValueError):
            valid = False
    if not valid:
        raise ValueError(
            f"weights must be one finite number per layer, from layer 0, got {weights!r}"
        )
    if layers is not None and len(weights) != layers + 1:
        raise ValueError(f"weights must hold layers + 1 = {layers + 1} numbers, got {len(weights)}")
    return weights  # type: ignore[return-value]


def _sum_layers(
    graph: Graph,
    tables: list[Tensor],
    weights: list[float] | Tensor,
    rows: Sequence[Tensor | None] = (None, None),
) -> list[Tensor]:
    dtype = tables[0].dtype
    wide = checks.sum_dtype(dtype)
    if any_transformed(tables if isinstance(weights, list) else [*tables, weights]):
        products = [partial(transformed_product, side) for side in (graph, graph.T)]
    else:
        edge_weights = graph._weights_both_ways(wide)
        fixed = isinstance(weights, list) and not edge_weights[0].requires_grad
        if fixed and len(weights) > 1 and not graph.shard:
            if len(tables) == 1:
                return [_propagate_op(graph._structure(), *edge_weights, weights, *tables)]
            return _fused_bipartite(graph, edge_weights, [*weights], tables, rows)
        products = [
            partial(weighted_product, graph, edge_weights),
            partial(weighted_product, graph.T, edge_weights[::-1]),
        ]

    # One product at a time. The gradient of a learned edge or layer weight needs each layer's table,
    # and a sharded graph needs an all-reduce after each layer.
    bases = [table.to(wide) for table in tables]
    sums = [weights[-1] * base for base in bases]
    for layer in reversed(range(len(weights) - 1)):
        sums = [
            product(source) + weights[layer] * base
            for product, source, base in zip(products, sums[::-1], bases, strict=False)
        ]
    return [_taken(total, own).to(dtype) for total, own in zip(sums, rows, strict=False)]


def _taken(table: Tensor, rows: Tensor | None) -> Tensor:
    return table if rows is None else take(table, rows)


def _fused_bipartite(
    graph: Graph,
    edge_weights: tuple[Tensor, Tensor],
    weights: list[float],
    tables: list[Tensor],
    rows: Sequence[Tensor | None],
) -> list[Tensor]:
    """The kernel is given distinct ascending rows, if it can take any. What is left to do then is
    to take the caller's rows from its results."""
    computed: list[Tensor | None] = [None, None]
    taken = [*rows]
    for side, wanted in enumerate(rows):
        if wanted is not None and native.can_leave_rows_out(tables[side]) and len(wanted):
            is_ascending = bool(wanted.diff().gt(0).all())
            computed[side], taken[side] = (
                (wanted, None) if is_ascending else wanted.unique(return_inverse=True)
            )
    sums = _bipartite_op(graph._structure(), *edge_weights, weights, *tables, *computed, False)
    return [*map(_taken, sums, taken)]


def _checked_rows(graph: Graph, rows: Any) -> list[Tensor | None]:
    if not isinstance(rows, tuple | list) or len(rows) != 2:
        raise ValueError(
            f"rows must be a pair, the users and then the items, got {checks.summary(rows)}"
        )
    names = ("the users in rows", "the items in rows")
    return [
        None if wanted is None else checks.row_numbers(name, wanted, count, graph.device)
        for name, wanted, count in zip(names, rows, graph.shape, strict=True)
    ]


def propagate(
    graph: Graph,
    x: Tensor,
    layers: int | None = None,
    weights: LayerWeights = None,
    *,
    edge_weights: Tensor | None = None,
) -> Tensor:
    """The mean of x, g x, …, gᴸ x over a square graph, or their sum under the L + 1 `weights`.

    L is `layers`; without it, it follows from `weights`, or else is 2. `edge_weights` is as in `spmm`.
    """
    graph = with_edge_weights(graph, edge_weights)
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
    *,
    edge_weights: Tensor | None = None,
    rows: tuple[Any, Any] = (None, None),
) -> tuple[Tensor, Tensor]:
    """LightGCN on a users × items graph. The other arguments are as in `propagate`.

    `rows` is the users and the items whose results are wanted, with None for all of a side. The CPU
    then computes no others, and its backward pass starts from these alone.
    """
    graph = with_edge_weights(graph, edge_weights)
    checks.table("users", users, rows=graph.shape[0], device=graph.device)
    checks.table("items", items, rows=graph.shape[1], width=users.shape[1], device=graph.device)
    dtype = checks.common_dtype("users and items", users, items)
    tables = [checks.cast(users, dtype), checks.cast(items, dtype)]
    users, items = _sum_layers(
        graph, tables, layer_weights(layers, weights), _checked_rows(graph, rows)
    )
    return users, items
