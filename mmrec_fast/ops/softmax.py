"""The softmax loss over a graph's edges, a block of users at a time.

A block's scores turn into their own gradient in place, so the gradients are made with the loss, and
nothing that is users × items is held or computed twice. The scores of the users' own items are inner
products along edges, and their part of the gradients is a sparse product.
"""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from mmrec_fast._runtime import checks, native
from mmrec_fast._runtime.index_map import positions_in
from mmrec_fast._runtime.memory import empty
from mmrec_fast.graph import Graph, both_ways, require_graph
from mmrec_fast.ops.dense import matmul, transpose
from mmrec_fast.ops.faults import run_checked
from mmrec_fast.ops.library import Backward, define
from mmrec_fast.ops.sampling import Seed, seed_tensor

# On Amazon Baby, 1,024 draws by this power of popularity gave a validation Recall@20 of 0.111, and
# uniform ones 0.104. The whole catalogue gave 0.112.
_POPULARITY_POWER = 0.75
_CPU_BLOCK_SCORES = 1 << 22
_GPU_BLOCK_SCORES = 1 << 26
_FEWEST_BLOCK_USERS = 48

_popularities: WeakKeyDictionary[Graph, tuple[Tensor, Tensor]] = WeakKeyDictionary()


def block_scores(device: torch.device) -> int:
    """How many scores are held at once."""
    return _GPU_BLOCK_SCORES if native.runs_cuda_kernels(device) else _CPU_BLOCK_SCORES


def _forward(
    structure: Sequence[Tensor],
    edge_numbers: Tensor,
    user_table: Tensor,
    item_table: Tensor,
    users: Tensor,
    candidates: Tensor | None,
    log_weights: Tensor | None,
    edge_weights: Tensor | None,
    places: Tensor | None,
    most_scores: int,
    with_gradients: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The loss, summed over the edges, and how often each user is in the batch. Then the gradients
    by the edges' scores, and those that the candidates' scores give the batch's rows and the
    candidates' rows. The last two are empty unless `with_gradients` is set.

    `places` has each user's row in `user_table`, if that holds only some of the users.
    """
    device, dtype, width = users.device, user_table.dtype, user_table.shape[1]
    graph = both_ways(structure)[0]
    # A bad user is reported by the kernel, and adds nothing.
    count = len(graph[0]) - 1
    rows = users.clamp(0, count - 1)
    repeats = edge_numbers.new_zeros(count).index_add_(0, rows, (rows == users).int())
    rows = rows if places is None else places[rows]
    edge_scores, slopes = (empty(edge_numbers.shape, dtype, device) for _ in range(2))
    native.run("sddmm", device, graph, repeats, places, user_table, item_table, edge_scores)
    slopes.zero_()

    keys = item_table if candidates is None else item_table.index_select(0, candidates)
    columns = transpose(keys)
    losses, query_grads = keys.new_empty(len(users)), empty((len(users), width), dtype, device)
    key_grads = None
    block_users = max(_FEWEST_BLOCK_USERS, most_scores // max(1, len(keys)))
    blocks = -(-len(users) // block_users)
    parts = [
        x.tensor_split(blocks) if blocks > 1 else [x]
        for x in (users, rows, losses, query_grads)
        if blocks
    ]
    for batch, batch_rows, loss, grad in zip(*parts, strict=True):
        queries = user_table.index_select(0, batch_rows)
        scores = matmul(queries, columns, addend=log_weights)
        inputs = (graph, batch, repeats, candidates, edge_scores, edge_weights)
        run_checked("softmax_loss", device, *inputs, scores, loss, slopes)
        if with_gradients:
            matmul(scores, keys, out=grad)
            key_grads = matmul(queries, scores, transposed=True, addend=key_grads, out=key_grads)
    # Unlike `sum`, `cumsum` adds in the same order on any number of threads.
    total = losses.cumsum(0, dtype=torch.float64)[-1:].sum().to(dtype)
    if not with_gradients:
        return total, repeats, slopes, keys.new_empty(0, width), keys.new_empty(0, width)
    key_grads = torch.zeros_like(keys) if key_grads is None else transpose(key_grads).contiguous()
    return total, repeats, slopes, query_grads, key_grads


def _fake_forward(
    structure: Sequence[Tensor],
    edge_numbers: Tensor,
    user_table: Tensor,
    item_table: Tensor,
    users: Tensor,
    candidates: Tensor | None,
    with_gradients: bool,
) -> tuple[Tensor, ...]:
    keys = item_table if candidates is None else candidates
    return (
        user_table.new_empty(()),
        edge_numbers.new_empty(structure[0].shape[0] - 1),
        user_table.new_empty(edge_numbers.shape),
        user_table.new_empty(users.shape[0] if with_gradients else 0, user_table.shape[1]),
        user_table.new_empty(keys.shape[0] if with_gradients else 0, user_table.shape[1]),
    )


def _gradients(
    structure: Sequence[Tensor],
    edge_numbers: Tensor,
    user_table: Tensor,
    item_table: Tensor,
    users: Tensor,
    candidates: Tensor | None,
    places: Tensor | None,
    repeats: Tensor,
    slopes: Tensor,
    query_grads: Tensor,
    key_grads: Tensor,
    loss_grad: Tensor,
) -> tuple[Tensor, Tensor]:
    tables = (user_table, item_table)
    user_grad, item_grad = (empty(table.shape, table.dtype, table.device) for table in tables)
    edges = (*both_ways(structure), edge_numbers, repeats, places, slopes)
    native.run("batch_spmm", users.device, *edges, loss_grad, *tables, user_grad, item_grad)
    # The repeats of a user or of a candidate have equal gradients, so their order cannot matter.
    rows = users.clamp(0, len(repeats) - 1)
    user_grad.index_add_(0, rows if places is None else places[rows], query_grads * loss_grad)
    if candidates is None:
        return user_grad, item_grad.addcmul_(key_grads, loss_grad)
    return user_grad, item_grad.index_add_(0, candidates, key_grads * loss_grad)


def _backward(
    loss_grad: Tensor,
    *,
    structure: Sequence[Tensor],
    edge_numbers: Tensor,
    user_table: Tensor,
    item_table: Tensor,
    users: Tensor,
    candidates: Tensor | None,
    places: Tensor | None,
    repeats: Tensor,
    slopes: Tensor,
    query_grads: Tensor,
    key_grads: Tensor,
) -> dict[str, Tensor]:
    inputs = (structure, edge_numbers, user_table, item_table, users, candidates, places)
    user_grad, item_grad = _gradients_op(
        *inputs, repeats, slopes, query_grads, key_grads, loss_grad
    )
    return {"user_table": user_grad, "item_table": item_grad}


_op = define(
    "softmax_loss",
    _forward,
    fake=_fake_forward,
    backward=Backward(_backward, auxiliary=("repeats", "slopes", "query_grads", "key_grads")),
)
_gradients_op = define(
    "softmax_loss_gradients",
    _gradients,
    fake=lambda user_table, item_table: (
        torch.empty_like(user_table),
        torch.empty_like(item_table),
    ),
    gradient_of="the softmax loss",
)


def summed_loss(
    user_table: Tensor,
    item_table: Tensor,
    graph: Graph,
    users: Tensor,
    most_scores: int,
    candidates: Tensor | None = None,
    log_weights: Tensor | None = None,
    edge_weights: Tensor | None = None,
    places: Tensor | None = None,
) -> Tensor:
    """The loss of checked arguments, summed over the edges. It holds `most_scores` scores at once."""
    with_gradients = torch.is_grad_enabled() and (
        user_table.requires_grad or item_table.requires_grad
    )
    edges = (graph._structure(), graph._transposed_edge_numbers())
    drawn = (candidates, log_weights)
    return _op(
        *edges,
        user_table,
        item_table,
        users,
        *drawn,
        edge_weights,
        places,
        most_scores,
        with_gradients,
    )[0]


def _uniforms(seed: Tensor, count: int) -> Tensor:
    out = seed.new_empty(count, 1, dtype=torch.float64)
    native.run("uniforms", seed.device, seed, out)
    return out[:, 0]


_uniforms_op = define(
    "uniforms", _uniforms, fake=lambda seed, count: seed.new_empty(count, dtype=torch.float64)
)


def _popularity(graph: Graph) -> tuple[Tensor, Tensor]:
    """Each item's share of the draws, and their running totals. They are whole numbers, so that
    every device finds the same."""
    degrees = graph.group.all_reduce(graph.T.degrees())
    shares = (256 * (degrees + 1).double() ** _POPULARITY_POWER).round().long()
    return shares, shares.cumsum(0)


def _remembered_popularity(graph: Graph) -> tuple[Tensor, Tensor]:
    """A compiled step remembers nothing, since it must find the same work in every call."""
    if torch.compiler.is_compiling():
        return _popularity(graph)
    if graph in _popularities:
        return _popularities[graph]
    popularity = _popularity(graph)
    # While a CUDA graph is captured no kernel runs, so the result has no values yet.
    if not (graph.device.type == "cuda" and torch.cuda.is_current_stream_capturing()):
        _popularities[graph] = popularity
    return popularity


def draw_candidates(graph: Graph, count: int, seed: Seed) -> tuple[Tensor, Tensor]:
    """Ascending items, one from each of `count` equal strata of popularity, and for each the
    number of items that it stands for."""
    shares, bounds = _remembered_popularity(graph)
    places = torch.arange(count, device=graph.device) + _uniforms_op(
        seed_tensor(seed, graph.device), count
    )
    stratum = bounds[-1].double() / count
    candidates = torch.searchsorted(bounds[:-1], (places * stratum).long(), right=True)
    return candidates, stratum / shares[candidates]


def _checked_users(users: Tensor, rows: Tensor, places: Tensor) -> Tensor:
    """`places` has each user's place in `rows`, or -1. Where a fault in `rows` cannot be raised at
    once, the users become -1, which the kernel reports."""
    are_distinct = (places[rows] == torch.arange(len(rows), device=rows.device)).all()
    is_sound = are_distinct & (places[users.clamp(0, len(places) - 1)] >= 0).all()
    if not checks.can_check_values(rows):
        return users.where(is_sound, -1)
    checks.in_range("users", users, len(places))
    if not is_sound:
        raise ValueError("rows must be distinct, and include all of users")
    return users


def softmax_loss(
    user_table: Tensor,
    item_table: Tensor,
    graph: Graph,
    users: Any = None,
    *,
    negatives: int | None = None,
    seed: Seed = None,
    weights: Any = None,
    rows: Any = None,
) -> Tensor:
    """The mean, over the edges of `users` in `graph`, of the cross-entropy of the edge's item under
    a softmax of the user's inner products with all items. Without `users`, over every edge.

    With `negatives`, the softmax's sum over the items that a user lacks is estimated, without bias,
    from that many draws that the batch shares. The graph's own weights play no part, but `weights`,
    in the order of `graph.edges()`, multiplies each edge's loss before the mean is taken. The loss is
    float32 for half-precision tables, and 0 where there is no edge.

    With `rows`, `user_table` has only those users' rows, as from `propagate_bipartite`. They must be
    distinct, and include all of `users`.
    """
    require_graph("graph", graph)
    device, (count, items) = graph.device, graph.shape
    if rows is not None:
        rows = checks.row_numbers("rows", rows, count, device)
    checks.table("user_table", user_table, rows=count if rows is None else len(rows), device=device)
    checks.table("item_table", item_table, rows=items, width=user_table.shape[1], device=device)
    dtype = checks.sum_dtype(checks.common_dtype("the tables", user_table, item_table))
    users = checks.index_vector(
        "users", torch.arange(count, device=device) if users is None else users, device
    )
    if not count:
        checks.in_range("users", users, count)
    candidates = log_weights = None
    if negatives is not None and checks.whole_number("negatives", negatives, 1) < items:
        candidates, stands_for = draw_candidates(graph, negatives, seed)
        if native.can_leave_rows_out(item_table):  # a popular item is drawn several times
            candidates, repeats = candidates.unique_consecutive(return_counts=True)
            stands_for = stands_for[repeats.cumsum(0) - 1] * repeats
        log_weights = stands_for.log().to(dtype)[None]
    if weights is not None:
        weights = checks.weight_vector("weights", weights, graph.nnz, dtype, device)
    user_table, item_table = (checks.summable(table, dtype) for table in (user_table, item_table))
    places = None
    if rows is not None:
        places = positions_in(rows, count)
        users = _checked_users(users, rows, places)
    if rows is not None and not native.can_leave_rows_out(user_table):
        whole = user_table.new_zeros(count, user_table.shape[1])
        user_table, places = whole.index_copy(0, rows, user_table), None
    drawn = (candidates, log_weights)
    total = summed_loss(
        user_table, item_table, graph, users, block_scores(device), *drawn, weights, places
    )
    return total / graph.degrees(users.clamp(0, count - 1)).sum().clamp_min(1)
