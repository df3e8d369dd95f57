"""Attention over modalities: a product for each key, and one kernel each way for all the rest."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmrec_fast import checks, native
from mmrec_fast.memory import empty
from mmrec_fast.ops.dense import column_sums, matmul
from mmrec_fast.ops.library import define

MOST_MODALITIES = 64  # kMostModalities in csrc/common/modal_attention.h
_ROWS_AT_ONCE = 1 << 16  # of the backward pass, so that the keys' gradients are never whole


def _outputs(tables: Sequence[Tensor], weights: Tensor, *_: Any) -> list[tuple[int, ...]]:
    """The shapes of the result, the undivided softmax, and the tanh of the keys."""
    rows, (count, key_width, _width) = tables[0].shape[0], weights.shape
    return [tuple(tables[-1].shape), (rows, count), (count, rows, key_width)]


def _forward(
    tables: Sequence[Tensor], weights: Tensor, biases: Tensor, queries: Tensor, gated: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """`tables` is the guides, and then the values unless they are the guides."""
    out, shares, keys = (empty(s, weights.dtype, weights.device) for s in _outputs(tables, weights))
    parts = (tables, weights.mT.contiguous(), biases[:, None], each := [*keys])
    for guide, weight, bias, key in zip(*parts, strict=False):
        matmul(guide, weight, addend=bias, out=key)
    values, logits = [*tables[-len(keys) :]], torch.empty_like(shares)
    native.run("attend", out.device, each, values, queries, gated, logits, shares, out)
    return out, shares, keys


def _gradients(
    tables: Sequence[Tensor],
    weights: Tensor,
    queries: Tensor,
    shares: Tensor,
    keys: Tensor,
    gated: bool,
    grad: Tensor,
) -> list[Tensor]:
    """Of the weights, of the queries over the biases, and of the tables."""
    count, device, grad = len(keys), grad.device, grad.contiguous()
    grads = [empty(table.shape, table.dtype, device) for table in tables]
    weight_grads, sums = torch.zeros_like(weights), []
    # A GPU needs many short runs of rows to fill it.
    run = 4 if native.backend_for(device).is_cuda else 256
    for first in range(0, max(1, len(grad)), _ROWS_AT_ONCE):
        whole = ([*keys], [*tables], grads, [shares, grad])
        cut = ([x[first : first + _ROWS_AT_ONCE] for x in group] for group in whole)
        bent, inputs, outputs, (share, change) = cut if len(grad) > _ROWS_AT_ONCE else whole
        key_grads = [empty(key.shape, key.dtype, device) for key in bent]
        sums.append(grad.new_empty(-(-len(share) // run), 2 * queries.numel()))
        parts = (bent, inputs[-count:], key_grads, outputs[-count:], queries, gated, share)
        native.run("attend_gradients", device, *parts, torch.empty_like(share), change, sums[-1])
        for key_grad, guide, out, weight, total in zip(
            key_grads, inputs, outputs, weights, weight_grads, strict=False
        ):
            matmul(key_grad, guide, transposed=True, addend=total, out=total)
            matmul(key_grad, weight, addend=out if len(grads) == count else None, out=out)
    return [weight_grads, column_sums(torch.cat(sums)).view(2, *queries.shape), *grads]


def _fake_gradients(tables: Sequence[Tensor], weights: Tensor, queries: Tensor, *_: Any) -> list:
    shapes = [weights.shape, (2, *queries.shape), *(table.shape for table in tables)]
    return [weights.new_empty(shape) for shape in shapes]


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    tables, weights, _, queries, ctx.gated = inputs
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(weights, queries, *output[1:], *tables)


def _backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple:
    saved = ctx.saved_tensors
    if grad is None:
        return [None] * len(saved[4:]), None, None, None, None
    weights, (queries, biases), *tables = _gradients_op(saved[4:], *saved[:4], ctx.gated, grad)
    return tables, weights, biases, queries, None


_op = define(
    "modal_attention",
    _forward,
    lambda *a: tuple(a[1].new_empty(shape) for shape in _outputs(*a)),
    _backward,
    _save,
)
_gradients_op = define("modal_attention_gradients", _gradients, _fake_gradients, of="attention")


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
