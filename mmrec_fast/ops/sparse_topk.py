"""Exact top-k of an inner product plus a sparse term. Nothing is queries × items.

These serve the recommender and the evaluators, and trust the indices that they are given.
"""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from mmrec_fast._runtime import native
from mmrec_fast.graph import Graph
from mmrec_fast.graph.storage import indptr_of
from mmrec_fast.ops.topk import topk, topk_among

# A longer top of the inner products bounds the other items more tightly.
_EXTRA_DENSE_RESULTS = 12
_PAIRS_AT_ONCE = 1 << 12
_ENTRIES_AT_ONCE = 1 << 21


class SparseRows(NamedTuple):
    """A CSR matrix on the CPU. Unlike a `Graph`, it keeps no transpose."""

    indptr: Tensor
    indices: Tensor
    values: Tensor

    @classmethod
    def from_sorted(cls, pairs: Tensor, values: Tensor, rows: int) -> Self:
        """`pairs` is 2 × n, and sorted by row."""
        return cls(indptr_of(pairs[0].contiguous(), rows), pairs[1].int(), values.float())

    def to_scipy(self, columns: int) -> Any:
        from scipy.sparse import csr_matrix

        parts = (self.values.numpy(), self.indices.numpy(), self.indptr.numpy())
        return csr_matrix(parts, shape=(len(self.indptr) - 1, columns))

    def row(self, number: int) -> Self:
        """One row, as a matrix of its own."""
        bounds = self.indptr[number : number + 2]
        own = slice(*bounds.tolist())
        return type(self)(bounds - bounds[0], self.indices[own], self.values[own])

    def with_empty_rows(self, count: int) -> Self:
        return self._replace(indptr=torch.cat([self.indptr, self.indptr[-1:].expand(count)]))


class SparseTerm(NamedTuple):
    """history @ links + repeats, which is users × items. Either summand may be absent."""

    history: SparseRows | None  # users × items
    links: SparseRows | None  # items × items
    repeats: SparseRows | None  # users × items

    @property
    def users(self) -> int:
        rows = self.history or self.repeats
        return len(rows.indptr) - 1 if rows else 0

    def has_entries(self, user: int) -> bool:
        rows = self.history or self.repeats
        return rows is not None and bool(rows.indptr[user] < rows.indptr[user + 1])

    def at(self, users: Tensor, items: Tensor, columns: int) -> Tensor:
        """The term for each user with the item in the same place."""
        values = torch.zeros(len(users), dtype=torch.float32)
        if self.repeats and len(users):
            # SciPy sets the flags of its indices, which it cannot do on a tensor's memory.
            found = self.repeats.to_scipy(columns)[users.numpy().copy(), items.numpy().copy()]
            values += torch.from_numpy(found.A1)
        if self.history and self.links:
            # Only the links of the histories' items are transposed, and not the whole catalogue's.
            used = self.history.indices.unique().tolist()
            history = self.history.to_scipy(columns)[:, used]
            sources = self.links.to_scipy(columns)[used].T.tocsr()
            # Each pair takes a copy of its user's history.
            step = min(_PAIRS_AT_ONCE, 1 + _ENTRIES_AT_ONCE * self.users // (1 + history.nnz))
            for first in range(0, len(users), step):
                part = slice(first, first + step)
                products = history[users[part].tolist()].multiply(sources[items[part].tolist()])
                values[part] += torch.from_numpy(products.sum(1).A1)
        return values


def _run(
    term: SparseTerm,
    rows: Tensor,
    columns: int,
    k: int,
    *,
    positions: Tensor | None = None,
    exclude: Graph | None = None,
    exclude_rows: Tensor | None = None,
    offered: Tensor | None = None,
    dense: tuple[Tensor, ...] = (),
) -> tuple[Tensor, Tensor]:
    scores = torch.empty(len(rows), k, dtype=torch.float32)
    indices = torch.empty(len(rows), k, dtype=torch.int64)
    mask = [] if exclude is None else [exclude._indptr.cpu(), exclude._indices.cpu()]
    matrices = ([*matrix] if matrix else [] for matrix in term)
    inputs = (*matrices, rows.cpu().contiguous(), columns, positions, offered, mask)
    exclude_rows = None if exclude_rows is None else exclude_rows.cpu().contiguous()
    on_cpu = [x.cpu().contiguous() for x in dense]
    native.cpu_only_backend().run(
        "sparse_topk", scores.device, *inputs, exclude_rows, on_cpu, scores, indices
    )
    return scores, indices


def dense_top(
    queries: Tensor, items: Tensor, k: int, exclude: Graph | None, exclude_rows: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The best inner products, from which `sparse_topk` starts. They do not depend on the term."""
    return topk(
        queries.float(), items.float(), k + _EXTRA_DENSE_RESULTS, exclude, rows=exclude_rows
    )


def sparse_topk(
    queries: Tensor,
    items: Tensor,
    k: int,
    term: SparseTerm,
    term_rows: Tensor,
    *,
    positions: Tensor | None = None,
    exclude: Graph | None = None,
    exclude_rows: Tensor | None = None,
    top: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """`topk`, with row `term_rows[q]` of the term added to the scores of query q.

    If `items` holds only some of the term's columns, `positions` gives each column's row, or -1.
    The inner products run on the tables' device, and the merge on the CPU. To skip the inner products,
    pass an earlier result of `dense_top` for the same arguments as `top`.
    """
    queries, items = queries.float(), items.float()
    top = top or dense_top(queries, items, k, exclude, exclude_rows)
    scores, indices = _run(
        term,
        term_rows,
        len(items if positions is None else positions),
        k,
        positions=positions,
        exclude=exclude,
        exclude_rows=exclude_rows,
        dense=(queries, items, *top),
    )
    return scores.to(queries.device), indices.to(queries.device)


def merged_topk(
    queries: Tensor,
    items: Tensor,
    k: int,
    offered: Tensor | None,
    exclude: Graph | None,
    term: SparseTerm | None,
    rows: Tensor,
) -> tuple[Tensor, Tensor]:
    """For serving, on the CPU: the top k of the items that a mask offers, or of all of them. Query q
    takes row `rows[q]` of `exclude` and of the term, either of which may be absent."""
    wanted = k if term is None else k + _EXTRA_DENSE_RESULTS
    if offered is None:
        top = topk(queries, items, wanted, exclude, rows=None if exclude is None else rows)
    else:
        top = topk_among(queries, items, wanted, offered, exclude, rows)
    if term is None:
        return top
    dense = (queries, items, *top)
    return _run(
        term, rows, len(items), k, exclude=exclude, exclude_rows=rows, offered=offered, dense=dense
    )


def term_topk(
    term: SparseTerm, columns: int, k: int, exclude: Graph | None = None
) -> tuple[Tensor, Tensor]:
    """The k largest stored entries in each row of the term alone. A short row ends in -inf and -1."""
    return _run(term, torch.arange(term.users), columns, k, exclude=exclude)
