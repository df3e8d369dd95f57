"""Attention over modalities: a product for each key, and one kernel each way for all the rest."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mmrec_fast._runtime import checks, native
from mmrec_fast._runtime.memory import empty
from mmrec_fast.ops.dense import column_sums, matmul, transpose
from mmrec_fast.ops.library import Backward, define

MOST_MODALITIES = 64  # kMostModalities in csrc/common/modal_attention.h
_ROWS_AT_ONCE = 1 << 16  # in the backward pass, to bound the memory of the keys' gradients
_CPU_ROWS_PER_SUM = 256
_GPU_ROWS_PER_SUM = 4  # a GPU needs many short runs of rows to fill it


def _output_shapes(tables: Sequence[Tensor], weights: Tensor) -> list[tuple[int, ...]]:
    """The shapes of the result, of the softmax's numerators, and of the tanh of the keys."""
    rows, (modalities, key_width, _width) = tables[0].shape[0], weights.shape
    return [tuple(tables[-1].shape), (rows, modalities), (modalities, rows, key_width)]


def _forward(
    tables: Sequence[Tensor], weights: Tensor, biases: Tensor, queries: Tensor, gated: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """`tables` is the guides, followed by the values unless the guides are the values too."""
    device, modalities = weights.device, len(weights)
    out, shares, tanh_keys = (
        empty(shape, weights.dtype, device) for shape in _output_shapes(tables, weights)
    )
    keys, values = [*tanh_keys], [*tables[-modalities:]]  # the kernel applies tanh in place
    for guide, weight, bias, key in zip(
        tables[:modalities], weights, biases[:, None], keys, strict=True
    ):
        matmul(guide, transpose(weight), addend=bias, out=key)
    logits = torch.empty_like(shares)
    native.run("modal_attention", device, keys, values, queries, gated, logits, shares, out)
    return out, shares, tanh_keys


def _gradients(
    tables: Sequence[Tensor],
    weights: Tensor,
    queries: Tensor,
    shares: Tensor,
    tanh_keys: Tensor,
    gated: bool,
    grad: Tensor,
) -> list[Tensor]:
    """The gradients of the weights, of the queries and biases stacked, and then of each table."""
    modalities, device, grad = len(weights), grad.device, grad.contiguous()
    guides_are_values = len(tables) == modalities
    table_grads = [empty(table.shape, table.dtype, device) for table in tables]
    weight_grads = torch.empty_like(weights)
    partial_sums: list[Tensor] = []
    rows_per_sum = _GPU_ROWS_PER_SUM if native.runs_cuda_kernels(device) else _CPU_ROWS_PER_SUM

    def add_block(rows: Callable[[Tensor], Tensor]) -> None:
        keys, inputs, input_grads = ([*map(rows, xs)] for xs in (tanh_keys, tables, table_grads))
        block_shares = rows(shares)
        key_grads = [empty(key.shape, key.dtype, device) for key in keys]
        sums = grad.new_empty(-(-len(block_shares) // rows_per_sum), 2 * queries.numel())
        by_modality = (keys, inputs[-modalities:], key_grads, input_grads[-modalities:])
        by_row = (block_shares, torch.empty_like(block_shares), rows(grad))
        native.run("modal_attention_gradients", device, *by_modality, queries, gated, *by_row, sums)
        for key_grad, guide, guide_grad, weight, weight_grad in zip(
            key_grads, inputs, input_grads, weights, weight_grads, strict=False
        ):
            so_far = weight_grad if partial_sums else None
            matmul(key_grad, guide, transposed=True, addend=so_far, out=weight_grad)
            matmul(
                key_grad, weight, addend=guide_grad if guides_are_values else None, out=guide_grad
            )
        partial_sums.append(sums)

    if len(grad) <= _ROWS_AT_ONCE:
        add_block(lambda x: x)
    else:
        for first in range(0, len(grad), _ROWS_AT_ONCE):
            add_block(operator.itemgetter(slice(first, first + _ROWS_AT_ONCE)))
    sums = torch.cat(partial_sums) if len(partial_sums) > 1 else partial_sums[0]
    return [weight_grads, column_sums(sums).view(2, *queries.shape), *table_grads]


def _backward(
    grad: Tensor,
    *,
    tables: Sequence[Tensor],
    weights: Tensor,
    queries: Tensor,
    gated: bool,
    shares: Tensor,
    tanh_keys: Tensor,
) -> dict[str, Any]:
    weight_grads, (query_grads, bias_grads), *table_grads = _gradients_op(
        tables, weights, queries, shares, tanh_keys, gated, grad
    )
    return {
        "tables": table_grads,
        "weights": weight_grads,
        "biases": bias_grads,
        "queries": query_grads,
    }


def _fake_forward(tables: Sequence[Tensor], weights: Tensor) -> tuple[Tensor, ...]:
    return tuple(weights.new_empty(shape) for shape in _output_shapes(tables, weights))


def _fake_gradients(tables: Sequence[Tensor], weights: Tensor, queries: Tensor) -> list[Tensor]:
    shapes = [weights.shape, (2, *queries.shape), *(table.shape for table in tables)]
    return [weights.new_empty(shape) for shape in shapes]


_op = define(
    "modal_attention",
    _forward,
    fake=_fake_forward,
    backward=Backward(_backward, auxiliary=("shares", "tanh_keys")),
)
_gradients_op = define(
    "modal_attention_gradients", _gradients, fake=_fake_gradients, gradient_of="attention"
)


def modal_attention(
    guides: Sequence[Tensor],
    values: Sequence[Tensor],
    weights: Tensor,
    biases: Tensor,
    queries: Tensor,
    gated: bool = False,
) -> Tensor:
    """Σₘ softmaxₘ(queries[m] · tanh(weights[m] guides[m] + biases[m])) values[m], for each row.

    If `gated`, the values go through a sigmoid first.
    """
    count, _, width = weights.shape
    if not len(guides) == len(values) == count <= MOST_MODALITIES:
        raise ValueError(
            f"expected a guide and a value for each of {count} modalities, and {MOST_MODALITIES} "
            f"at most, got {len(guides)} and {len(values)}"
        )
    for guide, value in zip(guides, values, strict=True):
        size = {"rows": len(guides[0]), "device": weights.device}
        checks.table("each guide", guide, width=width, **size)  # type: ignore[arg-type]
        checks.table("each value", value, width=values[0].shape[-1], **size)  # type: ignore[arg-type]
    same = all(guide is value for guide, value in zip(guides, values, strict=True))
    tables = [*guides] if same else [*guides, *values]
    dtype = checks.common_dtype("the guides, values and weights", *tables, weights)
    *tables, weights, biases, queries = (
        checks.summable(x, dtype) for x in (*tables, weights, biases, queries)
    )
    return _op(tables, weights, biases, queries, gated)[0].to(dtype)
