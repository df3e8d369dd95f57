"""Graph attention for all heads at once, with nothing stored per edge.

With attention a, dropout factor m and leaky's slope s on the edge (r, c), and d = grad · out, the
gradient of that edge's score is a·s·(m·grad[r]·x[c] − d[r]). Summed over a row or a column, the inner
product moves outside the sum, so each gradient is one more weighted gather.
"""

import numbers
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mmrec_fast._runtime import checks, native
from mmrec_fast._runtime.memory import empty
from mmrec_fast.graph import Graph, both_ways, require_graph
from mmrec_fast.ops.library import Backward, define
from mmrec_fast.ops.sampling import Seed, seed_tensor


class _Attention(NamedTuple):
    """What gives each edge its weight. See GatGather in csrc/common/gat.h."""

    row_scores: Tensor
    column_scores: Tensor
    logs: Tensor  # of each row's softmax denominator
    slope: float
    dropout: float
    seed: Tensor


def _gather(
    structure: Sequence[Tensor],
    attention: _Attention,
    x: Tensor,
    *,
    transposed: bool = False,
    sloped: bool = False,
    factors: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The weighted sums of x over each row, or each column, and the totals of the weights."""
    own, other, *rule = attention
    if transposed:
        own, other = other, own
    totals = torch.empty_like(own)
    out = empty((len(totals), *x.shape[1:]), x.dtype, x.device)
    inputs = (both_ways(structure)[transposed], transposed, sloped, own, other, *rule)
    native.run("gat_gather", x.device, *inputs, x.flatten(1), factors, out.flatten(1), totals)
    return out, totals


def _gat(
    structure: Sequence[Tensor],
    x: Tensor,
    row_scores: Tensor,
    column_scores: Tensor,
    seed: Tensor,
    slope: float,
    dropout: float,
) -> tuple[Tensor, Tensor, Tensor]:
    graph, logs = both_ways(structure)[0], torch.empty_like(row_scores)
    native.run("gat_normalise", x.device, graph, row_scores, column_scores, slope, logs)
    attention = _Attention(row_scores, column_scores, logs, slope, dropout, seed)
    out, totals = _gather(structure, attention, x)
    # A row's total would be 1, but its log is rounded, and coarsely so where the scores are large.
    return out.div_(totals.masked_fill_(totals == 0, 1)[:, :, None]), logs, totals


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
    attention = _Attention(row_scores, column_scores, logs, slope, dropout, seed)
    grad = grad.contiguous()

    # Each is a function, so that its table of sums is freed before the next is made.
    def row_grad() -> Tensor:
        sums, totals = _gather(structure, attention, x, sloped=True)
        return sums.addcmul_(out, totals[:, :, None], value=-1).mul_(grad).sum(2)

    def column_grad() -> Tensor:
        d = (grad * out).sum(2)
        sums, totals = _gather(structure, attention, grad, transposed=True, sloped=True, factors=d)
        return sums.mul_(x).sum(2) - totals

    score_grads = row_grad(), column_grad()
    return _gather(structure, attention, grad, transposed=True)[0], *score_grads


def _backward(
    grad: Tensor,
    *,
    structure: Sequence[Tensor],
    x: Tensor,
    row_scores: Tensor,
    column_scores: Tensor,
    seed: Tensor,
    slope: float,
    dropout: float,
    output: Tensor,
    logs: Tensor,
    totals: Tensor,
) -> dict[str, Tensor]:
    inputs = (structure, x, row_scores, column_scores, seed)
    grads = _gradients_op(*inputs, output, logs, grad / totals[:, :, None], slope, dropout)
    return dict(zip(("x", "row_scores", "column_scores"), grads, strict=True))


def _fake_gat(x: Tensor, row_scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    out = x.new_empty(row_scores.shape[0], *x.shape[1:])
    return out, torch.empty_like(row_scores), torch.empty_like(row_scores)


def _fake_gradients(x: Tensor, row_scores: Tensor, column_scores: Tensor) -> tuple[Tensor, ...]:
    return tuple(map(torch.empty_like, (x, row_scores, column_scores)))


_op = define(
    "gat", _gat, fake=_fake_gat, backward=Backward(_backward, auxiliary=("logs", "totals"))
)
_gradients_op = define(
    "gat_gradients", _gradients, fake=_fake_gradients, gradient_of="graph attention"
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
    seed = seed_tensor(0 if seed is None and not dropout else seed, graph.device)
    out, *_ = _op(graph._structure(), *tensors, seed, float(negative_slope), float(dropout))
    return out.to(dtype)
