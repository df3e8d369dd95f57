"""BPR and multimodal BPR: sampling, gather, loss and gradient in one kernel each way."""

import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from mmrec_fast._runtime import checks, native
from mmrec_fast._runtime.memory import empty
from mmrec_fast.graph import Graph, require_graph
from mmrec_fast.ops.faults import run_checked
from mmrec_fast.ops.library import Backward, define
from mmrec_fast.ops.sampling import Seed, seed_tensor


def _outputs(tables: Sequence[Tensor], users: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, the negatives, and d loss / d margin for each item table and triple."""
    slopes = tables[0].new_empty(len(tables) - 1, users.shape[0])
    return tables[0].new_empty(()), torch.empty_like(users), slopes


def _forward(
    tables: Sequence[Tensor],
    users: Tensor,
    positives: Tensor,
    given: Tensor | None,
    indptr: Tensor | None,
    seen: Tensor | None,
    seed: Tensor | None,
    offset: int,
    modal_weight: float,
    weights: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`tables` is the user table, the item table and then the modal tables."""
    loss, negatives, slopes = _outputs(tables, users)
    user_table, *item_tables = tables
    source = (given, indptr, seen, seed, offset)
    inputs = (user_table, item_tables, modal_weight, weights, users, positives, *source)
    run_checked("bpr_loss", users.device, *inputs, negatives, slopes, loss)
    return loss, negatives, slopes


def _gradients(
    tables: Sequence[Tensor],
    wanted: Sequence[bool],
    users: Tensor,
    positives: Tensor,
    negatives: Tensor,
    slopes: Tensor,
    loss_grad: Tensor,
) -> list[Tensor]:
    """The gradients of those tables that `wanted` marks."""
    grads = [
        empty(table.shape, table.dtype, table.device) if want else None
        for table, want in zip(tables, wanted, strict=True)
    ]
    user_table, *item_tables = tables
    inputs = (user_table, item_tables, users, positives, negatives, slopes, loss_grad)
    native.run("bpr_loss_gradients", users.device, *inputs, grads[0], grads[1:])
    return [grad for grad in grads if grad is not None]


def _fake_gradients(tables: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor]:
    return [torch.empty_like(table) for table, want in zip(tables, wanted, strict=True) if want]


def _backward(
    loss_grad: Tensor,
    *,
    tables: Sequence[Tensor],
    users: Tensor,
    positives: Tensor,
    negatives: Tensor,
    slopes: Tensor,
    needs_grad: dict[str, list[bool]],
) -> dict[str, list[Tensor | None]]:
    wanted = needs_grad["tables"]
    grads = iter(_gradients_op(tables, wanted, users, positives, negatives, slopes, loss_grad))
    return {"tables": [next(grads) if want else None for want in wanted]}


_forward_op = define(
    "bpr_loss",
    _forward,
    fake=_outputs,
    backward=Backward(_backward, auxiliary=("negatives", "slopes")),
)
_gradients_op = define("bpr_loss_gradients", _gradients, fake=_fake_gradients, gradient_of="BPR")


def bpr_loss(
    user_table: Tensor,
    item_table: Tensor,
    users: Any,
    positives: Any,
    negatives: Any = None,
    *,
    modal_tables: Iterable[Tensor] = (),
    modal_weight: float = 1.0,
    exclude: Graph | None = None,
    seed: Seed = None,
    offset: int = 0,
    weights: Any = None,
) -> Tensor:
    """The batch's mean of -log σ(u·(positive − negative)), over `item_table`, plus `modal_weight`
    times the same over each of `modal_tables`.

    Give `negatives`, or give `exclude` to draw those of `sample_negatives(exclude, users, seed)`
    inside the kernel. `weights` multiplies each triple's loss before the mean is taken.
    The loss is float32 for half-precision tables, and 0 for an empty batch.
    """
    checks.table("user_table", user_table)
    device, width = user_table.device, user_table.shape[1]
    checks.table("item_table", item_table, width=width, device=device)
    tables = [user_table, item_table, *modal_tables]
    for modal in tables[2:]:
        checks.table("each modal table", modal, rows=len(item_table), width=width, device=device)
    dtype = checks.sum_dtype(checks.common_dtype("the tables", *tables))
    if not isinstance(modal_weight, numbers.Real) or not abs(modal_weight) < math.inf:
        raise ValueError(f"modal_weight must be a finite number, got {modal_weight!r}")
    users = checks.index_vector("users", users, device)
    positives = checks.index_vector("positives", positives, device, len(users))

    given = indptr = seen = draw_seed = None
    if exclude is None and negatives is not None:
        given = checks.index_vector("negatives", negatives, device, len(users))
    elif exclude is not None and negatives is None:
        require_graph("exclude", exclude)
        checks.on_device("exclude", exclude, device)
        if exclude.shape != (expected := (len(user_table), len(item_table))):
            raise ValueError(f"exclude must have shape {expected}, got {exclude.shape}")
        indptr, seen, draw_seed = exclude._indptr, exclude._indices, seed_tensor(seed, device)
    else:
        got = "neither" if exclude is None else "both"
        raise ValueError(f"expected either negatives or exclude= to draw them from, got {got}")
    offset = checks.whole_number("offset", offset, 0, 2**63)
    tables = [checks.summable(table, dtype) for table in tables]
    if weights is not None:
        weights = checks.weight_vector("weights", weights, len(users), dtype, device)
    source = (given, indptr, seen, draw_seed, offset)
    return _forward_op(tables, users, positives, *source, float(modal_weight), weights)[0]
