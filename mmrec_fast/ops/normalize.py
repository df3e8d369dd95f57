"""Scales a table's rows to length 1, and may add them to another table. Each direction is one kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmrec_fast._runtime import checks, native
from mmrec_fast._runtime.memory import empty
from mmrec_fast.ops.library import Backward, define


def _run(
    terms: Sequence[Tensor], share: float, other: Tensor | None, backward: bool
) -> list[Tensor]:
    outs = [empty(x.shape, x.dtype, x.device) for x in (terms if backward else terms[:1])]
    other = None if other is None else other.contiguous()
    native.run("add_normalized", terms[0].device, [*terms], share, other, outs, backward)
    return outs


def _forward(terms: Sequence[Tensor], share: float, addend: Tensor | None) -> Tensor:
    return _run(terms, share, addend, backward=False)[0]


def _gradients(terms: Sequence[Tensor], share: float, grad: Tensor) -> list[Tensor]:
    return _run(terms, share, grad, backward=True)


def _backward(
    grad: Tensor, *, terms: Sequence[Tensor], share: float, needs_grad: dict[str, Any]
) -> dict[str, Any]:
    addend_grad = grad if needs_grad["addend"] else None
    return {"terms": _gradients_op(terms, share, grad), "addend": addend_grad}


_op = define(
    "add_normalized",
    _forward,
    fake=lambda terms: torch.empty_like(terms[0]),
    backward=Backward(_backward),
)
_gradients_op = define(
    "add_normalized_gradients",
    _gradients,
    fake=lambda terms: [torch.empty_like(term) for term in terms],
    gradient_of="normalisation",
)


def normalize(x: Tensor) -> Tensor:
    """A table's rows scaled to length 1, as by `torch.nn.functional.normalize`."""
    checks.table("x", x)
    return checks.cast(_op([checks.summable(x, x.dtype)], 0.0, None), x.dtype)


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
