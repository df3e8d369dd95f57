"""Exact, masked inner-product top-k."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmrec_fast._runtime import checks, native
from mmrec_fast._runtime.index_map import IndexMap, renumber
from mmrec_fast.graph import Graph, require_graph
from mmrec_fast.ops.library import define
from mmrec_fast.ops.search import find_copies, measure, results, searchable

# Up to this many queries, one pass over the items costs less than preparing the filter. The scan's
# heaps are slower than the filter's lists, so more queries or a larger k need more items to pay.
_SCAN_QUERIES = 96
_SCAN_RESULTS = 128
_SCAN_NUMBERS_PER_RESULT = 2000
_MOST_QUERIES_WITHOUT_A_COPY = 1024


def _most_excluded(rows: Tensor, items: int, indptr: Tensor | None, excluded: Tensor | None) -> int:
    """The most of these item rows that any one query excludes."""
    if indptr is None or excluded is None:
        return 0
    marked = torch.zeros(items, dtype=torch.bool, device=rows.device).index_fill_(0, rows, True)
    running = torch.cat([rows.new_zeros(1), marked[excluded].cumsum(0)])
    return int(running[indptr].diff().max())


def _topk(
    queries: Tensor,
    items: Tensor,
    k: int,
    indptr: Tensor | None,
    excluded: Tensor | None,
    rows: Tensor | None,
) -> tuple[Tensor, Tensor]:
    device = queries.device
    backend = native.backend_for(device)
    if rows is not None and indptr is not None:
        checks.in_range("rows", rows, len(indptr) - 1)
    scores, indices = results(queries, k)
    rest = (indptr, excluded, rows, scores, indices)
    count = queries.shape[0]
    if not count or not items.shape[0]:
        return scores.fill_(-torch.inf), indices.fill_(-1)
    # The scan gives up on what is not finite, which the path below then names.
    most_results = _SCAN_RESULTS + items.numel() // _SCAN_NUMBERS_PER_RESULT
    scan_is_faster = count <= _SCAN_QUERIES and count * k <= most_results and not backend.is_cuda
    if scan_is_faster and backend.run("topk_scan", device, queries, items, *rest, None):
        return scores, indices

    query_norms, _ = measure("queries", queries)
    item_norms, fingerprints = measure("items", items)
    weights = (item_norms / item_norms.max().clamp_min(1e-300)).float()
    if copies := find_copies(items, fingerprints, k):
        needed = k + _most_excluded(copies.rows, len(items), indptr, excluded)
        weights[copies.rows[copies.ranks >= needed]] = torch.nan
    backend.run("topk", device, queries, items, query_norms, item_norms, weights, *rest)
    return scores, indices


_op = define("topk", _topk, fake=lambda queries, k: results(queries, k))


def topk(
    queries: Tensor, items: Tensor, k: int, exclude: Graph | None = None, *, rows: Any = None
) -> tuple[Tensor, Tensor]:
    """Each query's k largest inner products with `items`, and their indices, best first.

    Query r skips the items in row r of `exclude`, or in row `rows[r]` if `rows` is given. Ties go to
    the lower index, and a row with fewer than k items left ends in -inf and -1. Scores carry no
    gradient, and are float32 for half-precision inputs.
    """
    checks.table("queries", queries)
    device = queries.device
    checks.table("items", items, width=queries.shape[1], device=device)
    dtype = checks.common_dtype("queries and items", queries, items)
    k = checks.whole_number("k", k, 1, 2**29)
    indptr = excluded = None
    if exclude is not None:
        require_graph("exclude", exclude)
        checks.on_device("exclude", exclude, device)
        if rows is not None:
            rows = checks.index_vector("rows", rows, device, len(queries))
        expected = (len(queries) if rows is None else exclude.shape[0], len(items))
        if exclude.shape != expected:
            raise ValueError(f"exclude must have shape {expected}, got {exclude.shape}")
        indptr, excluded = exclude._indptr, exclude._indices
    elif rows is not None:
        raise ValueError("rows= picks rows of exclude=, but got no exclude")
    queries, items = searchable("queries", queries, dtype), searchable("items", items, dtype)
    return _op(queries, items, k, indptr, excluded, rows)


def topk_among(
    queries: Tensor, items: Tensor, k: int, offered: Tensor, exclude: Graph | None, rows: Tensor
) -> tuple[Tensor, Tensor]:
    """`topk` of the items that a mask offers, for checked float32 tables on the CPU.

    The scan reads those rows where they lie. Only for many queries are they worth a copy.
    """
    among = torch.from_numpy(np.flatnonzero(offered.numpy()))
    scores, indices = results(queries, k)
    if not len(among) or not len(queries):
        return scores.fill_(-torch.inf), indices.fill_(-1)
    if len(queries) <= _MOST_QUERIES_WITHOUT_A_COPY:
        mask = (None, None) if exclude is None else (exclude._indptr, exclude._indices)
        tables = (queries.contiguous(), items.contiguous())
        if native.cpu_only_backend().run(
            "topk_scan", items.device, *tables, *mask, rows, scores, indices, among
        ):
            return scores, indices
    subset = IndexMap(among, len(items))
    if exclude is not None:
        pairs = renumber(torch.stack(exclude.edges_of(rows)), columns=subset)
        exclude = Graph.from_pairs(pairs, (len(queries), len(among)), norm=None)
    scores, places = topk(queries, subset.select(items), k, exclude)
    return scores, among[places].where(places >= 0, -1)
