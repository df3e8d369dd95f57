"""Graph attention for all heads at once, with nothing stored per edge.

With attention a, dropout factor m and leaky's slope s on the edge (r, c), and d = grad · out, the
gradient of that edge's score is a·s·(m·grad[r]·x[c] − d[r]). Summed over a row or a column, the inner
product moves outside the sum, so each gradient is one more weighted gather.
"""

import numbers
from typing import Any

import torch
from torch import Tensor

from mmrec_fast import checks, native
from mmrec_fast.graph import Graph, require_graph
from mmrec_fast.memory import empty
from mmrec_fast.ops.library import define
from mmrec_fast.ops.sampling import Seed, seed_tensor


def _gather(
    csr: tuple, kind: tuple, scores: tuple, rule: tuple, x: Tensor, factors: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """See GatGather in csrc/common/gat.h. `kind` is (transposed, sloped), and `rule` starts with logs."""
    totals = torch.empty_like(scores[0])
    out = empty((len(totals), *x.shape[1:]), x.dtype, x.device)
    native.run(
        "gat_gather",
        x.device,
        *csr,
        *kind,
        *scores,
        *rule,
        x.flatten(1),
        factors,
        out.flatten(1),
        totals,
    )
    return out, totals


def _gat(
    indptr: Tensor,
    indices: Tensor,
    t_indptr: Tensor,
    t_indices: Tensor,
    x: Tensor,
    row_scores: Tensor,
    column_scores: Tensor,
    seed: Tensor,
    slope: float,
    dropout: float,
) -> tuple[Tensor, Tensor]:
    csr, scores, logs = (indptr, indices), (row_scores, column_scores), torch.empty_like(row_scores)
    native.run("gat_normalise", x.device, *csr, *scores, slope, logs)
    out, totals = _gather(csr, (False, False), scores, (logs, slope, dropout, seed), x)
    # A row's total is 1 but for the rounding of its log, which would not cancel in the gradients.
    return out.div_(totals.masked_fill_(totals == 0, 1)[:, :, None]), logs


def _gradients(
    indptr: Tensor,
    indices: Tensor,
    t_indptr: Tensor,
    t_indices: Tensor,
    x: Tensor,
    row_scores: Tensor,
    column_scores: Tensor,
    seed: Tensor,
    out: Tensor,
    logs: Tensor,
    grad: Tensor,
    slope: float,
    dropout: float,
) -> tuple[Tensor, Tensor, Tensor]:
    grad, rule = grad.contiguous(), (logs, slope, dropout, seed)
    scores, transpose = (row_scores, column_scores), (t_indptr, t_indices)
    d = (grad * out).sum(2)
    sums, totals = _gather((indptr, indices), (False, True), scores, rule, x)
    row_grad = sums.addcmul_(out, totals[:, :, None], value=-1).mul_(grad).sum(2)
    del sums
    sums, totals = _gather(transpose, (True, True), scores[::-1], rule, grad, d)
    column_grad = sums.mul_(x).sum(2) - totals
    del sums
    return _gather(transpose, (True, False), scores[::-1], rule, grad)[0], row_grad, column_grad


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*inputs[:8], *output)
    ctx.rule = inputs[8:]


def _backward(ctx: Any, grad: Tensor, _: Any) -> tuple:
    return *[None] * 4, *_gradients_op(*ctx.saved_tensors, grad, *ctx.rule), *[None] * 3


_op = define(
    "gat",
    _gat,
    lambda *a: (a[4].new_empty(a[5].shape[0], *a[4].shape[1:]), torch.empty_like(a[5])),
    _backward,
    _save,
)
_gradients_op = define(
    "gat_gradients",
    _gradients,
    lambda *a: tuple(map(torch.empty_like, a[4:7])),
    of="graph attention",
)


def gat(
    graph: Graph,
    x: Tensor,
    row_scores: Tensor,
    column_scores: Tensor,
    *,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    seed: Seed = None,
) -> Tensor:
    """For each row r and head h, the sum of `x[c, h]` over the row's columns c, weighted by the
    softmax of LeakyReLU(`row_scores[r, h]` + `column_scores[c, h]`).

    `x` is columns × heads × width, and the result rows × heads × width. `dropout` applies to the
    weights. The graph's own weights play no part, and a row with no edge gives zeros.
    """
    require_graph("graph", graph)
    if not isinstance(x, Tensor) or x.dim() != 3 or 0 in x.shape[1:]:
        raise ValueError(f"x must be a columns × heads × width tensor, got {checks.summary(x)}")
    rows, columns = graph.shape
    checks.table("each head of x", x[:, 0], rows=columns, device=graph.device)
    checks.table("row_scores", row_scores, rows=rows, width=x.shape[1], device=graph.device)
    checks.table(
        "column_scores", column_scores, rows=columns, width=x.shape[1], device=graph.device
    )
    if not isinstance(negative_slope, numbers.Real) or not 0 <= float(negative_slope) <= 1:
        raise ValueError(f"negative_slope must be from 0 to 1, got {negative_slope!r}")
    if not isinstance(dropout, numbers.Real) or not 0 <= float(dropout) < 1:
        raise ValueError(f"dropout must be at least 0 and below 1, got {dropout!r}")
    dtype = checks.common_dtype("x and the scores", x, row_scores, column_scores)
    tensors = (checks.summable(t, dtype) for t in (x, row_scores, column_scores))
    pattern = (graph.indptr, graph.indices, graph.T.indptr, graph.T.indices)
    seed = seed_tensor(seed if dropout else 0, graph.device)
    return _op(*pattern, *tensors, seed, float(negative_slope), float(dropout))[0].to(dtype)
