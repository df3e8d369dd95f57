"""Dense products of tall, thin tables, and the linear layer on them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmrec_fast._runtime import checks, native
from mmrec_fast._runtime.gather import take
from mmrec_fast._runtime.memory import empty
from mmrec_fast.ops.library import Backward, define
from mmrec_fast.ops.rounding import is_rounding, kept_form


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
        rounds = is_rounding.get()
        kept = kept_form(b if transposed else a, transposed) if rounds and rows is None else None
        inputs = (a.contiguous(), transposed, b.contiguous(), rows, addend)
        native.run("matmul", a.device, *inputs, out, rounds, kept)
        return out
    if rows is not None:
        a, b = (a, b[rows]) if transposed else (a[rows], b)
    a = a.T if transposed else a
    if addend is None:
        return torch.mm(a, b, out=out)
    # cuBLAS adds a vector as it multiplies. A table of one row would first be copied to every row.
    return torch.addmm(addend if addend is out else addend.squeeze(0), a, b, out=out)


def transpose(x: Tensor) -> Tensor:
    """x.T, in the layout that `matmul` reads fastest: a view on a GPU, and contiguous on the CPU."""
    if native.backend_for(x.device).is_cuda:
        return x.T
    out = empty(x.shape[::-1], x.dtype, x.device)
    native.run("transpose", x.device, x.contiguous(), out)
    return out


def column_sums(x: Tensor) -> Tensor:
    if native.backend_for(x.device).is_cuda:
        return x.sum(0)
    return matmul(x.new_ones(len(x), 1), x, transposed=True)[0]


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, rows: Tensor | None) -> Tensor:
    if rows is not None and x.is_cpu:
        checks.in_range("rows", rows, len(x))
    return matmul(
        x, transpose(weight), rows=rows, addend=None if bias is None else bias.contiguous()[None]
    )


def _gradients(
    x: Tensor, weight: Tensor, rows: Tensor | None, grad: Tensor, x_needs_grad: bool
) -> list[Tensor]:
    """The gradients of the weight, of the bias, and of x if it needs one."""
    grads = [matmul(grad, x, transposed=True, rows=rows), column_sums(grad)]
    return [*grads, matmul(grad, weight)] if x_needs_grad else grads


def _fake_gradients(x: Tensor, weight: Tensor, x_needs_grad: bool) -> list[Tensor]:
    grads = [x.new_empty(weight.shape), x.new_empty(weight.shape[0])]
    return [*grads, x.new_empty(x.shape)] if x_needs_grad else grads


def _backward(
    grad: Tensor, *, x: Tensor, weight: Tensor, rows: Tensor | None, needs_grad: dict[str, bool]
) -> dict[str, Tensor]:
    grads = _gradients_op(x, weight, rows, grad, needs_grad["x"])
    named = zip(("weight", "bias", "x"), grads, strict=False)
    return {name: grad for name, grad in named if needs_grad[name]}


def _fake_linear(x: Tensor, weight: Tensor, rows: Tensor | None) -> Tensor:
    return x.new_empty((x if rows is None else rows).shape[0], weight.shape[0])


_op = define("linear", _linear, fake=_fake_linear, backward=Backward(_backward))
_gradients_op = define(
    "linear_gradients", _gradients, fake=_fake_gradients, gradient_of="a linear layer"
)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, rows: Tensor | None = None) -> Tensor:
    """F.linear(x[rows], weight, bias) for a table x. On the CPU, frozen rows are not copied."""
    if rows is not None and x.requires_grad:
        x, rows = take(x, rows), None
    if x.dtype != checks.sum_dtype(weight.dtype) or torch.is_autocast_enabled(x.device.type):
        return F.linear(x if rows is None else x[rows], weight, bias)
    return _op(x, weight, bias, rows)
