"""The softmax loss over a graph's edges, a block of users at a time.

A block's scores turn into their own gradient in place, so the gradients are made with the loss, and
nothing that is users × items is held or computed twice.
"""

from typing import Any

import torch
from torch import Tensor

from mmrec_fast import checks, native
from mmrec_fast.graph import Graph, require_graph
from mmrec_fast.memory import empty
from mmrec_fast.ops.dense import matmul, transpose
from mmrec_fast.ops.faults import run_checked
from mmrec_fast.ops.library import define
from mmrec_fast.ops.sampling import Seed, seed_tensor

# On Amazon Baby, 1,024 draws by this power of popularity gave a validation Recall@20 of 0.111, and
# uniform ones 0.104. The whole catalogue gave 0.112.
_POPULARITY_POWER = 0.75
_BLOCK_SCORES = {False: 1 << 22, True: 1 << 26}  # by whether the device is a GPU
_FEWEST_BLOCK_USERS = 48


def _shapes(user_table: Tensor, item_table: Tensor, users: Tensor, wanted: bool) -> list[tuple]:
    """Of the loss, and of its gradients by the batch's rows and by the item table."""
    counts = (users.shape[0], item_table.shape[0]) if wanted else (0, 0)
    return [(), *((count, user_table.shape[1]) for count in counts)]


def _forward(
    user_table: Tensor,
    item_table: Tensor,
    users: Tensor,
    wanted: bool,
    indptr: Tensor,
    indices: Tensor,
    t_indptr: Tensor,
    t_indices: Tensor,
    candidates: Tensor | None,
    log_weights: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss is summed over the edges."""
    device, dtype, width = users.device, user_table.dtype, user_table.shape[1]
    keys = item_table if candidates is None else item_table[candidates]
    columns = transpose(keys)
    # A bad user is reported by the kernel, and adds nothing.
    rows = users.clamp(0, len(user_table) - 1)
    losses, user_grads = keys.new_empty(len(users)), empty((len(users), width), dtype, device)
    key_grads = None if len(users) else torch.zeros_like(columns)
    logs = keys.new_empty(len(user_table), dtype=torch.float64)
    most = _BLOCK_SCORES[native.backend_for(device).is_cuda] // max(1, len(keys))
    blocks = -(-len(users) // max(_FEWEST_BLOCK_USERS, most))
    parts = [
        x.tensor_split(blocks) if blocks > 1 else [x]
        for x in (users, rows, losses, user_grads)
        if blocks
    ]
    for batch, batch_rows, loss, grad in zip(*parts, strict=True):
        queries = user_table.index_select(0, batch_rows)
        scores = matmul(queries, columns, addend=log_weights)
        inputs = (indptr, indices, batch, user_table, item_table, candidates)
        run_checked("softmax_users", device, *inputs, scores, logs, loss, grad)
        if wanted:
            matmul(scores, keys, addend=grad, out=grad)
            key_grads = matmul(queries, scores, transposed=True, addend=key_grads, out=key_grads)
    total = (
        losses.cumsum(0, dtype=torch.float64)[-1:].sum().to(dtype)
    )  # in one order on any number of threads
    if not wanted or key_grads is None:
        return total, keys.new_empty(0, width), keys.new_empty(0, width)

    item_grads = transpose(key_grads)
    if candidates is not None:  # a candidate's repeats have equal gradients, so order cannot matter
        table = empty(item_table.shape, dtype, device).zero_()
        item_grads = table.index_add_(0, candidates, item_grads)
    repeats = indptr.new_zeros(len(user_table)).index_add_(0, rows, (rows == users).int())
    inputs = (indptr, indices, t_indptr, t_indices, repeats, user_table)
    native.run("softmax_items", device, *inputs, item_table, logs, item_grads)
    return total, user_grads, item_grads


def _gradients(
    count: int, users: Tensor, user_grads: Tensor, item_grads: Tensor, factor: Tensor
) -> tuple[Tensor, Tensor]:
    table = empty((count, user_grads.shape[1]), factor.dtype, factor.device).zero_()
    table.index_add_(0, users.clamp(0, count - 1), user_grads * factor)
    return table, torch.mul(
        item_grads, factor, out=empty(item_grads.shape, factor.dtype, factor.device)
    )


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.count = inputs[0].shape[0]
    ctx.save_for_backward(inputs[2], *output[1:], *inputs[:2])


def _backward(ctx: Any, grad: Tensor | None, *_: Any) -> tuple:
    if grad is None:
        return (None,) * 10
    *saved, user_table, item_table = ctx.saved_tensors
    if torch.is_grad_enabled():  # so that a second derivative raises, and is not silently zero
        grad = grad + 0 * (user_table.sum() + item_table.sum())
    return *_gradients_op(ctx.count, *saved, grad), *[None] * 8


_op = define(
    "softmax_loss",
    _forward,
    lambda *a: tuple(a[0].new_empty(shape) for shape in _shapes(*a[:4])),
    _backward,
    _save,
)
_gradients_op = define(
    "softmax_gradients",
    _gradients,
    lambda count, _, rows, items, __: (
        rows.new_empty(count, rows.shape[1]),
        torch.empty_like(items),
    ),
    of="the softmax loss",
)


def _uniforms(seed: Tensor, count: int) -> Tensor:
    out = seed.new_empty(count, 1, dtype=torch.float64)
    native.run("uniforms", seed.device, seed, out)
    return out[:, 0]


_uniforms_op = define("uniforms", _uniforms, lambda seed, n: seed.new_empty(n, dtype=torch.float64))


def draw_candidates(graph: Graph, count: int, seed: Seed) -> tuple[Tensor, Tensor]:
    """Ascending items, one from each of `count` equal strata of popularity, and for each the
    number of items that it stands for."""
    degrees = graph.team.total(graph.T.degrees())
    # Whole numbers, so that every device finds the same bounds.
    shares = (256 * (degrees + 1).double() ** _POPULARITY_POWER).round().long()
    bounds = shares.cumsum(0)
    places = torch.arange(count, device=graph.device) + _uniforms_op(
        seed_tensor(seed, graph.device), count
    )
    stratum = bounds[-1].double() / count
    candidates = torch.searchsorted(bounds[:-1], (places * stratum).long(), right=True)
    return candidates, stratum / shares[candidates]


def softmax_loss(
    user_table: Tensor,
    item_table: Tensor,
    graph: Graph,
    users: Any = None,
    *,
    negatives: int | None = None,
    seed: Seed = None,
) -> Tensor:
    """The mean, over the edges of `users` in `graph`, of the cross-entropy of the edge's item under
    a softmax of the user's inner products with all items. Without `users`, over every edge.

    With `negatives`, the softmax's sum over the items that a user lacks is estimated, without bias,
    from that many draws that the batch shares. Edge weights play no part. The loss is float32 for
    half-precision tables, and 0 where there is no edge.
    """
    require_graph("graph", graph)
    device, (count, items) = graph.device, graph.shape
    checks.table("user_table", user_table, rows=count, device=device)
    checks.table("item_table", item_table, rows=items, width=user_table.shape[1], device=device)
    dtype = checks.sum_dtype(checks.common_dtype("the tables", user_table, item_table))
    users = checks.index_vector(
        "users", torch.arange(count, device=device) if users is None else users, device
    )
    if not count:
        checks.in_range("users", users, count)
    drawn: tuple = (None, None)
    if negatives is not None and checks.whole_number("negatives", negatives, 1) < items:
        candidates, weights = draw_candidates(graph, negatives, seed)
        drawn = (candidates, weights.log().to(dtype)[None])
    tables = [checks.summable(table, dtype) for table in (user_table, item_table)]
    wanted = torch.is_grad_enabled() and any(table.requires_grad for table in tables)
    edges = (graph.indptr, graph.indices, graph.T.indptr, graph.T.indices)
    total = _op(*tables, users, wanted, *edges, *drawn)[0]
    return total / graph.degrees(users.clamp(0, count - 1)).sum().clamp_min(1)
