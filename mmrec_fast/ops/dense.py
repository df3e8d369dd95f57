"""Dense products of tall, thin tables, and the linear layer on them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmrec_fast import checks, native
from mmrec_fast.gather import take
from mmrec_fast.memory import empty
from mmrec_fast.ops.library import define


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    transposed: bool = False,
    rows: Tensor | None = None,
    addend: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """a[rows] @ b + addend, or a.T @ b[rows] + addend. For use inside ops: it checks nothing.

    `addend` is one row, or a table that may be `out`. On the CPU this is about twice as fast as
    torch's product, and its bits do not depend on the thread count.
    """
    if out is None:
        height = a.shape[1] if transposed else len(a if rows is None else rows)
        out = empty((height, b.shape[1]), a.dtype, a.device)
    if not native.backend_for(a.device).is_cuda:
        native.run(
            "matmul", a.device, a.contiguous(), transposed, b.contiguous(), rows, addend, out
        )
        return out
    if rows is not None:
        a, b = (a, b[rows]) if transposed else (a[rows], b)
    a = a.T if transposed else a
    return torch.mm(a, b, out=out) if addend is None else torch.addmm(addend, a, b, out=out)


def transpose(x: Tensor) -> Tensor:
    """x.T, in the layout that `matmul` reads fastest: a view on a GPU, and contiguous on the CPU."""
    if native.backend_for(x.device).is_cuda:
        return x.T
    out = empty(x.shape[::-1], x.dtype, x.device)
    native.run("transpose", x.device, x.contiguous(), out)
    return out


def column_sums(x: Tensor) -> Tensor:
    return matmul(x.new_ones(len(x), 1), x, transposed=True)[0]


def _linear(x: Tensor, weight: Tensor, bias: Tensor, rows: Tensor | None) -> Tensor:
    if rows is not None and x.is_cpu:
        checks.in_range("rows", rows, len(x))
    return matmul(x, transpose(weight), rows=rows, addend=bias.contiguous()[None])


def _gradients(
    x: Tensor, weight: Tensor, rows: Tensor | None, grad: Tensor, of_x: bool
) -> list[Tensor]:
    grads = [matmul(grad, x, transposed=True, rows=rows), column_sums(grad)]
    return [*grads, matmul(grad, weight)] if of_x else grads


def _fake_gradients(x: Tensor, weight: Tensor, _: Any, __: Any, of_x: bool) -> list[Tensor]:
    return [x.new_empty(shape) for shape in (weight.shape, weight.shape[:1], x.shape)[: 2 + of_x]]


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2], inputs[3])


def _backward(ctx: Any, grad: Tensor) -> tuple:
    weight, bias, *x = _gradients_op(*ctx.saved_tensors, grad, ctx.needs_input_grad[0])
    return x[0] if x else None, weight, bias, None


_op = define(
    "linear",
    _linear,
    lambda x, w, _, rows: x.new_empty((x if rows is None else rows).shape[0], w.shape[0]),
    _backward,
    _save,
)
_gradients_op = define("linear_gradients", _gradients, _fake_gradients, of="a linear layer")


def linear(x: Tensor, weight: Tensor, bias: Tensor, rows: Tensor | None = None) -> Tensor:
    """F.linear(x[rows], weight, bias) for a table x. On the CPU, frozen rows are read where they lie."""
    if rows is not None and x.requires_grad:
        x, rows = take(x, rows), None
    if x.dtype != checks.sum_dtype(weight.dtype) or torch.is_autocast_enabled(x.device.type):
        return F.linear(x if rows is None else x[rows], weight, bias)
    return _op(x, weight, bias, rows)
