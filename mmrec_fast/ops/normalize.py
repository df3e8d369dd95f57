"""A table's rows at length 1, added to another table, in one pass each way."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmrec_fast import checks, native
from mmrec_fast.memory import empty
from mmrec_fast.ops.library import define


def _run(terms: Sequence[Tensor], share: float, other: Tensor, backward: bool) -> list[Tensor]:
    outs = [empty(x.shape, x.dtype, x.device) for x in (terms if backward else terms[:1])]
    native.run("add_normalized", other.device, [*terms], share, other.contiguous(), outs, backward)
    return outs


def _forward(terms: Sequence[Tensor], share: float, addend: Tensor) -> Tensor:
    return _run(terms, share, addend, False)[0]


def _gradients(terms: Sequence[Tensor], share: float, grad: Tensor) -> list[Tensor]:
    return _run(terms, share, grad, True)


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[0])
    ctx.share = inputs[1]


def _backward(ctx: Any, grad: Tensor) -> tuple:
    return _gradients_op(ctx.saved_tensors, ctx.share, grad), None, grad


_op = define("add_normalized", _forward, lambda x, *_: torch.empty_like(x[0]), _backward, _save)
_gradients_op = define(
    "add_normalized_gradients",
    _gradients,
    lambda terms, *_: [*map(torch.empty_like, terms)],
    of="normalisation",
)


def add_normalized(
    addend: Tensor, x: Tensor, product: tuple[Tensor, Tensor] | None = None, share: float = 0.0
) -> Tensor:
    """addend + normalize(x), or with a `product` (a, b), addend + normalize(lerp(x, a * b, share))."""
    checks.table("addend", addend)
    terms = [x, *(product or ())]
    for term in terms:
        checks.table(
            "each term", term, rows=len(addend), width=addend.shape[1], device=addend.device
        )
    dtype = checks.common_dtype("the tables", addend, *terms)
    addend, *terms = (checks.summable(table, dtype) for table in (addend, *terms))
    return _op(terms, float(share), addend).to(dtype)
