"""CRMMAN's attention over a history. It holds no slots × slots matrix but dropout's."""

import torch
from torch import Tensor

from mmrec_fast._runtime import checks, native
from mmrec_fast._runtime.memory import empty
from mmrec_fast.ops.library import Backward, define

_MOST_LANES = 16


def _run(
    slots: Tensor, history: Tensor, heads: int, kept: Tensor | None, grad: Tensor | None
) -> Tensor:
    (users, length, columns), dtype, device = slots.shape, slots.dtype, slots.device
    padded, tables = -(-length // _MOST_LANES) * _MOST_LANES, 2 if grad is None else 3
    scratch = empty((users * heads, padded * (4 + tables * columns // 3 // heads)), dtype, device)
    out = empty((users, columns // 3) if grad is None else slots.shape, dtype, device)
    inputs = (
        slots.flatten(0, 1),
        history,
        padded,
        heads,
        None if kept is None else kept.flatten(0, 2),
    )
    native.run("history_attention", device, *inputs, scratch, grad, out.flatten(0, -2))
    return out


def _forward(slots: Tensor, history: Tensor, heads: int, kept: Tensor | None) -> Tensor:
    return _run(slots, history, heads, kept, None)


def _gradients(
    slots: Tensor, history: Tensor, heads: int, kept: Tensor | None, grad: Tensor
) -> Tensor:
    return _run(slots, history, heads, kept, grad.contiguous())


def _backward(
    grad: Tensor, *, slots: Tensor, history: Tensor, heads: int, kept: Tensor | None
) -> dict[str, Tensor]:
    return {"slots": _gradients_op(slots, history, heads, kept, grad)}


_op = define(
    "history_attention",
    _forward,
    fake=lambda slots: slots.new_empty(slots.shape[0], slots.shape[2] // 3),
    backward=Backward(_backward),
)
_gradients_op = define(
    "history_attention_gradients",
    _gradients,
    fake=lambda slots: torch.empty_like(slots),
    gradient_of="attention over a history",
)


def history_attention(
    slots: Tensor, history: Tensor, heads: int, kept: Tensor | None = None
) -> Tensor:
    """For each user, the mean over its filled slots of multi-head self-attention among them.

    `slots` is users × slots × (query, key and value), and `history` is negative at an empty slot.
    `kept` is users × heads × slots × slots, with dropout's factor for each weight.
    """
    if slots.dim() != 3 or slots.shape[:2] != history.shape or slots.shape[2] % (3 * heads):
        raise ValueError(
            f"expected {tuple(history.shape)} slots of a multiple of {3 * heads} numbers, "
            f"got {checks.summary(slots)}"
        )
    checks.on_device("history", history, slots.device)
    dtype, kept = slots.dtype, None if kept is None else checks.summable(kept, slots.dtype)
    return _op(checks.summable(slots, dtype), history.long().contiguous(), heads, kept).to(dtype)
