"""One sparse product, and the inner products along edges that are its gradient by the weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmrec_fast._runtime import checks, native
from mmrec_fast._runtime.gather import take
from mmrec_fast._runtime.memory import empty
from mmrec_fast.graph import Graph, both_ways, require_graph
from mmrec_fast.ops.library import Backward, any_transformed, define
from mmrec_fast.ops.rounding import is_rounding


def readable(x: Tensor) -> Tensor:
    """The CUDA kernels gather half-precision rows as they are; the CPU's take a widened copy."""
    if x.itemsize == 2 and not native.backend_for(x.device).is_cuda:
        x = x.to(checks.sum_dtype(x.dtype))
    return x.contiguous()


def transposed_structure(structure: Sequence[Tensor]) -> list[Tensor]:
    own, transposed = both_ways(structure)
    return transposed + own


def _spmm(structure: Sequence[Tensor], weights: Tensor, t_weights: Tensor, x: Tensor) -> Tensor:
    table = readable(x)
    out = empty((len(structure[0]) - 1, x.shape[1]), table.dtype, x.device)
    native.run("spmm", x.device, both_ways(structure)[0], weights, table, out, is_rounding.get())
    return checks.cast(out, x.dtype)


def _spmm_backward(
    grad: Tensor,
    *,
    structure: Sequence[Tensor],
    weights: Tensor,
    t_weights: Tensor,
    x: Tensor,
    needs_grad: dict[str, bool],
) -> dict[str, Tensor]:
    grads = {}
    if needs_grad["weights"]:
        grads["weights"] = sddmm_op(structure, None, grad.to(weights.dtype), x.to(weights.dtype))
    if needs_grad["x"]:
        grads["x"] = _spmm_op(transposed_structure(structure), t_weights, weights, grad)
    return grads


def _sddmm(
    structure: Sequence[Tensor], edge_numbers: Tensor | None, left: Tensor, right: Tensor
) -> Tensor:
    """Only the gradient needs `edge_numbers`, which are `Graph._transposed_edge_numbers`."""
    graph, out = both_ways(structure)[0], empty(structure[1].shape, left.dtype, left.device)
    native.run("sddmm", left.device, graph, None, None, left.contiguous(), right.contiguous(), out)
    return out


def _sddmm_backward(
    grad: Tensor,
    *,
    structure: Sequence[Tensor],
    edge_numbers: Tensor | None,
    left: Tensor,
    right: Tensor,
    needs_grad: dict[str, bool],
) -> dict[str, Tensor]:
    if edge_numbers is None:
        raise NotImplementedError("mmrec-fast has no second derivative of a graph's values")
    weights, t_weights, grads = grad.contiguous(), take(grad, edge_numbers), {}
    if needs_grad["left"]:
        grads["left"] = _spmm_op(structure, weights, t_weights, right)
    if needs_grad["right"]:
        grads["right"] = _spmm_op(transposed_structure(structure), t_weights, weights, left)
    return grads


_spmm_op = define(
    "spmm",
    _spmm,
    fake=lambda structure, x: x.new_empty(structure[0].shape[0] - 1, x.shape[1]),
    backward=Backward(_spmm_backward, only_for={"x": "weights"}),
)
sddmm_op = define(
    "sddmm",
    _sddmm,
    fake=lambda structure, left: left.new_empty(structure[1].shape),
    backward=Backward(_sddmm_backward),
)


class _TransformedProduct(torch.autograd.Function):
    """graph @ x under forward-mode derivatives and `torch.func`. It is linear in x, so every rule is
    one more product."""

    @staticmethod
    def forward(graph: Graph, x: Tensor) -> Tensor:
        return spmm(graph, x.detach())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.graph = inputs[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, _TransformedProduct.apply(ctx.graph.T, grad)

    @staticmethod
    def jvp(ctx: Any, _: None, tangent: Tensor) -> Tensor:
        return _TransformedProduct.apply(ctx.graph, tangent)

    @staticmethod
    def vmap(info: Any, in_dims: tuple, graph: Graph, x: Tensor) -> tuple[Tensor, int]:
        """Columns are independent, so the batch becomes more columns."""
        x = x.movedim(in_dims[1], 1)
        return _TransformedProduct.apply(graph, x.flatten(1)).unflatten(1, x.shape[1:]), 1


def transformed_product(graph: Graph, x: Tensor) -> Tensor:
    values = graph._storage.values
    if graph.requires_grad or graph.shard or (values is not None and any_transformed([values])):
        raise NotImplementedError(
            "forward-mode derivatives and torch.func need a graph with fixed values, in one process"
        )
    return _TransformedProduct.apply(graph, x)


def weighted_product(graph: Graph, edge_weights: tuple[Tensor, ...], x: Tensor) -> Tensor:
    out = _spmm_op(graph._structure(), *edge_weights, x)
    return graph.group.all_reduce(out) if graph.transposed else out


def with_edge_weights(graph: Graph, edge_weights: Tensor | None) -> Graph:
    require_graph("graph", graph)
    return graph if edge_weights is None else graph.with_weights(edge_weights)


def spmm(graph: Graph, x: Tensor, *, edge_weights: Tensor | None = None) -> Tensor:
    """graph @ x. `edge_weights`, in the order of `graph.edges()`, replace the graph's own."""
    graph = with_edge_weights(graph, edge_weights)
    checks.table("x", x, rows=graph.shape[1], device=graph.device)
    if any_transformed([x]):
        return transformed_product(graph, x)
    return weighted_product(graph, graph._weights_both_ways(checks.sum_dtype(x.dtype)), x)
