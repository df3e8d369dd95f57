"""Graph attention for all heads at once, with nothing stored per edge.

With attention a, dropout factor m and leaky's slope s on the edge (r, c), and d = grad · out, the
gradient of that edge's score is a·s·(m·grad[r]·x[c] − d[r]). Summed over a row or a column, the inner
product moves outside the sum, so each gradient is one more weighted gather.
"""

import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmrec_fast import checks, native
from mmrec_fast.graph import Graph, both_ways, require_graph
from mmrec_fast.memory import empty
from mmrec_fast.ops.library import define
from mmrec_fast.ops.sampling import Seed, seed_tensor


def _gather(
    csr: list, kind: tuple, scores: tuple, rule: tuple, x: Tensor, factors: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """See GatGather in csrc/common/gat.h. `kind` is (transposed, sloped), and `rule` starts with logs."""
    totals = torch.empty_like(scores[0])
    out = empty((len(totals), *x.shape[1:]), x.dtype, x.device)
    native.run(
        "gat_gather",
        x.device,
        csr,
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
    structure: Sequence[Tensor],
    x: Tensor,
    row_scores: Tensor,
    column_scores: Tensor,
    seed: Tensor,
    slope: float,
    dropout: float,
) -> tuple[Tensor, Tensor]:
    csr, scores = both_ways(structure)[0], (row_scores, column_scores)
    logs = torch.empty_like(row_scores)
    native.run("gat_normalise", x.device, csr, *scores, slope, logs)
    out, totals = _gather(csr, (False, False), scores, (logs, slope, dropout, seed), x)
    # A row's total is 1 but for the rounding of its log, which would not cancel in the gradients.
    return out.div_(totals.masked_fill_(totals == 0, 1)[:, :, None]), logs


def _gradients(
    structure: Sequence[Tensor],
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
    scores, (csr, transpose) = (row_scores, column_scores), both_ways(structure)
    d = (grad * out).sum(2)
    sums, totals = _gather(csr, (False, True), scores, rule, x)
    row_grad = sums.addcmul_(out, totals[:, :, None], value=-1).mul_(grad).sum(2)
    del sums
    sums, totals = _gather(transpose, (True, True), scores[::-1], rule, grad, d)
    column_grad = sums.mul_(x).sum(2) - totals
    del sums
    return _gather(transpose, (True, False), scores[::-1], rule, grad)[0], row_grad, column_grad


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    structure, *tensors, slope, dropout = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*structure, *tensors, *output)
    ctx.structure_length, ctx.rule = len(structure), (slope, dropout)


def _backward(ctx: Any, grad: Tensor, _: Any) -> tuple:
    saved, length = ctx.saved_tensors, ctx.structure_length
    grads = _gradients_op(saved[:length], *saved[length:], grad, *ctx.rule)
    return [None] * length, *grads, None, None, None


def _fake_gat(_: Any, x: Tensor, row_scores: Tensor, *__: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(row_scores.shape[0], *x.shape[1:]), torch.empty_like(row_scores)


def _fake_gradients(
    _: Any, x: Tensor, row_scores: Tensor, column_scores: Tensor, *__: Any
) -> tuple:
    return tuple(map(torch.empty_like, (x, row_scores, column_scores)))


_op = define("gat", _gat, _fake_gat, _backward, _save)
_gradients_op = define("gat_gradients", _gradients, _fake_gradients, of="graph attention")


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
    seed = seed_tensor(seed if dropout else 0, graph.device)
    return _op(graph.structure(), *tensors, seed, float(negative_slope), float(dropout))[0].to(
        dtype
    )
