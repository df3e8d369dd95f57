"""Reading a few rows of a parameter, without filling a whole table for their gradient."""

from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from mmrec_fast._runtime.gather import take
from mmrec_fast._runtime.memory import empty

# Within `backward_with_lookups`: each lookup's parameter, its row numbers and their gradients.
_pending: ContextVar[list[tuple[Tensor, Tensor, Tensor]] | None] = ContextVar(
    "pending", default=None
)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, index: Tensor) -> Tensor:
        ctx.save_for_backward(table, index)
        return table.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None]:
        table, index = ctx.saved_tensors
        if (pending := _pending.get()) is None:
            return torch.zeros_like(table).index_add(0, index, grad), None
        pending.append((table, index, grad))
        return None, None


def lookup(table: Tensor, index: Tensor) -> Tensor:
    """table[index], for a table that may be a parameter."""
    if not (isinstance(table, nn.Parameter) and table.is_cpu) or torch.compiler.is_compiling():
        return take(table, index)
    rows = _Lookup.apply(table, index.flatten())
    return rows if index.dim() == 1 else rows.unflatten(0, index.shape)


def backward_with_lookups(loss: Tensor) -> None:
    """`loss.backward()`, after which the gradients of lookups are added to their rows in place."""
    pending: list[tuple[Tensor, Tensor, Tensor]] = []
    token = _pending.set(pending)
    try:
        loss.backward()
    finally:
        _pending.reset(token)
    for table, index, rows in pending:
        if table.grad is None:
            table.grad = empty(table.shape, table.dtype, table.device).zero_()
        table.grad.index_add_(0, index, rows)
