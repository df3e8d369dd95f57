"""A sparse matrix in the form that the kernels read: CSR, its transpose and its normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from mmrec_fast import checks, native
from mmrec_fast.gather import take
from mmrec_fast.team import ALONE, Shard, Team

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

Norm = Literal["sym", "row"] | None


def _segment_sums(values: Tensor, bounds: Tensor) -> Tensor:
    return torch.segment_reduce(values, "sum", offsets=bounds, unsafe=True)


def _row_of_each_edge(indptr: Tensor, edges: int) -> Tensor:
    return torch.repeat_interleave(indptr.diff(), output_size=edges)


def _indptr(rows: Tensor, count: int) -> Tensor:
    bounds = torch.arange(count + 1, dtype=rows.dtype, device=rows.device)
    return torch.searchsorted(rows, bounds, out_int32=True)


def _scaled_edges(
    indptr: Tensor, indices: Tensor, rows: Tensor, columns: Tensor, dtype: torch.dtype
) -> Tensor:
    weights = torch.empty_like(indices, dtype=checks.sum_dtype(dtype))
    native.run("scale_edges", indices.device, indptr, indices, rows, columns, weights)
    return weights.to(dtype)


def _counts_before(kept: Tensor) -> Tensor:
    return torch.nn.functional.pad(kept.cumsum(0, dtype=torch.int32), (1, 0))


@dataclass(frozen=True, eq=False)
class _Storage:
    """What a graph and its transpose share. A name that starts with t_ is of the transpose."""

    norm: Norm
    indptr: Tensor
    indices: Tensor
    t_indptr: Tensor
    t_indices: Tensor
    t_order: Tensor  # the number in `indices` of each edge in `t_indices`
    values: Tensor | None = None  # one an edge; if learned, the caller's own tensor
    # For learned values: the order that sorts them by edge, and where each edge's repeats start.
    value_order: Tensor | None = None
    value_bounds: Tensor | None = None
    # For fixed values: the normalised weights in float32.
    weights: Tensor | None = None
    t_weights: Tensor | None = None
    shard: Shard | None = None  # if the rows are one process's share of a larger graph

    @property
    def team(self) -> Team:
        return self.shard.team if self.shard else ALONE

    def merged_values(self) -> Tensor:
        assert self.values is not None
        if self.value_order is None or self.value_bounds is None:
            return self.values.double()
        return _segment_sums(take(self.values.double(), self.value_order), self.value_bounds)

    def sums(self, values: Tensor | None) -> tuple[Tensor, Tensor]:
        """Of each row, and of each column. Without values, of ones."""
        if values is None:
            rows, columns = self.indptr.diff().double(), self.t_indptr.diff().double()
        else:
            rows = _segment_sums(values, self.indptr)
            columns = _segment_sums(take(values, self.t_order), self.t_indptr)
        return rows, self.team.total(columns)

    def scales(self, values: Tensor | None) -> list[Tensor]:
        """What the norm multiplies each row, and each column, by."""
        powers = {"sym": (-0.5, -0.5), "row": (-1, 0), None: (0, 0)}[self.norm]
        return [
            torch.where(sums == 0, 1, sums) ** power * (sums != 0)
            if power
            else torch.ones_like(sums)
            for sums, power in zip(self.sums(values), powers, strict=True)
        ]

    def normalised(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        if dtype == torch.float32 and self.weights is not None and self.t_weights is not None:
            return self.weights, self.t_weights
        if self.values is None:
            rows, columns = self.scales(None)
            return (
                _scaled_edges(self.indptr, self.indices, rows, columns, dtype),
                _scaled_edges(self.t_indptr, self.t_indices, columns, rows, dtype),
            )
        weights = self.merged_values()
        if self.norm is not None:
            rows, columns = self.scales(weights)
            weights = weights * take(rows, _row_of_each_edge(self.indptr, len(weights)))
            weights = weights * take(columns, self.indices)
        weights = weights.to(dtype)
        return weights, take(weights, self.t_order)

    def with_weights(self) -> _Storage:
        if self.value_order is not None:
            return self
        weights, t_weights = self.normalised(torch.float32)
        return replace(self, weights=weights, t_weights=t_weights)


class Graph:
    """An immutable n × m sparse matrix. Build one with `from_edges`, `from_scipy` or `from_torch`."""

    def __init__(self, storage: _Storage, transposed: bool = False) -> None:
        self._storage = storage
        self.transposed = transposed
        rows, columns = len(storage.indptr) - 1, len(storage.t_indptr) - 1
        self.shape = (columns, rows) if transposed else (rows, columns)

    @classmethod
    def from_edges(
        cls,
        rows: Any,
        cols: Any,
        shape: Sequence[int],
        *,
        norm: Norm,
        values: Any = None,
        shard: Shard | None = None,
    ) -> Graph:
        """The graph with an edge from each `rows[i]` to `cols[i]`, on the device of `rows`.

        `norm="sym"` divides an edge by √(row sum · column sum), `"row"` by its row sum, and `None`
        leaves it. A repeated edge counts once without `values`, and is summed with them. Values
        that require a gradient are read afresh at every use, so an optimiser may update them.

        With a `shard`, the rows are this process's share of a larger graph, and have no values.
        Column sums, and products with the transpose, are then totals over the shard's team.
        """
        if norm not in ("sym", "row", None):
            raise ValueError(f'norm must be "sym", "row" or None, got {norm!r}')
        if not isinstance(shape, Sequence) or len(shape) != 2:
            raise ValueError(f"shape must be (rows, columns), got {shape!r}")
        n, m = (checks.whole_number("each side of shape", side, 0) for side in shape)
        if shard and (values is not None or len(shard.rows) != n):
            raise ValueError(f"a shard must have the graph's {n:,} rows, and takes no values")
        if max(getattr(rows, "shape", ()), default=0) >= checks.LIMIT:
            raise ValueError(f"a graph must have fewer than 2^31 edges, got {max(rows.shape):,}")
        rows = checks.index_vector("rows", rows, None)
        cols = checks.index_vector("cols", cols, rows.device, len(rows))
        checks.in_range("rows", rows, n)
        checks.in_range("cols", cols, m)

        keys, order = torch.sort(rows * m + cols, stable=True)
        keys, repeats = torch.unique_consecutive(keys, return_counts=True)
        sources = (keys // max(m, 1)).int()
        indices = (keys % max(m, 1)).int()
        t_rows, t_order = torch.sort(indices, stable=True)
        storage = _Storage(
            norm,
            _indptr(sources, n),
            indices,
            _indptr(t_rows, m),
            sources[t_order],
            t_order.int(),
            shard=shard,
        )
        if values is not None:
            storage = _with_values(storage, values, order, repeats)
        del keys, order, repeats, sources, t_rows, t_order
        return cls(storage.with_weights())

    @classmethod
    def from_pairs(cls, pairs: Tensor, shape: Sequence[int], *, norm: Norm) -> Graph:
        """`from_edges` for a 2 × n tensor of rows and columns."""
        return cls.from_edges(pairs[0], pairs[1], shape, norm=norm)

    @classmethod
    def from_scipy(cls, matrix: Any, *, norm: Norm) -> Graph:
        """Each stored entry of a scipy sparse matrix is an edge."""
        if not hasattr(matrix, "tocoo") or matrix.ndim != 2:
            raise ValueError(f"expected a 2-D scipy sparse matrix, got {checks.summary(matrix)}")
        coo = matrix.tocoo()
        return cls.from_edges(coo.row, coo.col, coo.shape, norm=norm, values=coo.data)

    @classmethod
    def from_torch(cls, matrix: Tensor, *, norm: Norm) -> Graph:
        """Each stored entry of a sparse tensor, or non-zero of a dense one, is an edge."""
        if not isinstance(matrix, Tensor) or matrix.dim() != 2:
            raise ValueError(f"expected a 2-D tensor, got {checks.summary(matrix)}")
        coo = matrix.to_sparse_coo().coalesce()
        rows, cols = coo.indices()
        return cls.from_edges(rows, cols, coo.shape, norm=norm, values=coo.values())

    @classmethod
    def from_neighbors(cls, neighbors: Tensor) -> Graph:
        """The square graph in which row i points at each of `neighbors[i]` but -1, with equal shares."""
        rows, ranks = (neighbors != -1).nonzero().T
        return cls.from_edges(rows, neighbors[rows, ranks], (len(neighbors),) * 2, norm="row")

    @property
    def T(self) -> Graph:
        """The transpose of the normalised matrix. It shares this graph's memory."""
        return Graph(self._storage, not self.transposed)

    @property
    def indptr(self) -> Tensor:
        return self._storage.t_indptr if self.transposed else self._storage.indptr

    @property
    def indices(self) -> Tensor:
        """Each edge's column, ascending within a row."""
        return self._storage.t_indices if self.transposed else self._storage.indices

    @property
    def device(self) -> torch.device:
        return self.indptr.device

    @property
    def nnz(self) -> int:
        return len(self.indices)

    @property
    def learned_values(self) -> Tensor | None:
        """The `values` that the graph was built from, if they required a gradient."""
        return None if self._storage.value_order is None else self._storage.values

    @property
    def shard(self) -> Shard | None:
        return self._storage.shard

    @property
    def team(self) -> Team:
        return self._storage.team

    def degrees(self, rows: Tensor | None = None) -> Tensor:
        """The number of edges in each row, or in each of these."""
        indptr = self.indptr
        return (indptr.diff() if rows is None else indptr[rows + 1] - indptr[rows]).long()

    def edges(self) -> tuple[Tensor, Tensor]:
        """Each edge's row and column, sorted by row and then by column."""
        return _row_of_each_edge(self.indptr, self.nnz).long(), self.indices.long()

    def edges_of(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The edges of these rows: each one's position in `rows`, and its column."""
        starts = self.indptr[rows].long()
        counts = self.degrees(rows)
        owners = torch.repeat_interleave(counts)
        shifts = starts - (counts.cumsum(0) - counts)
        return owners, self.indices[
            torch.arange(len(owners), device=self.device) + shifts[owners]
        ].long()

    def weights(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Each edge's normalised weight, in the order of `edges`."""
        return self.operands(dtype)[2]

    def operands(self, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
        """indptr, indices and weights of this graph, then of its transpose."""
        storage = self._storage
        weights, t_weights = storage.normalised(dtype)
        forward = (storage.indptr, storage.indices, weights)
        backward = (storage.t_indptr, storage.t_indices, t_weights)
        return backward + forward if self.transposed else forward + backward

    def subgraph(self, kept: Tensor) -> Graph:
        """The edges that a mask in the order of `edges` keeps, normalised afresh. It sorts nothing."""
        old = self._storage
        if not isinstance(kept, Tensor) or (kept.dtype, kept.shape) != (torch.bool, (self.nnz,)):
            raise ValueError(f"kept must be {self.nnz:,} booleans, got {checks.summary(kept)}")
        if old.value_order is not None:
            raise ValueError("a graph with learned values has no subgraph: detach the values")
        if self.transposed:
            return self.T.subgraph(
                torch.empty_like(kept).index_copy_(0, old.t_order.long(), kept)
            ).T
        t_kept = take(kept, old.t_order)
        numbers, t_numbers = _counts_before(kept), _counts_before(t_kept)
        edges, t_edges = kept.nonzero()[:, 0], t_kept.nonzero()[:, 0]
        storage = _Storage(
            old.norm,
            numbers[old.indptr],
            old.indices[edges],
            t_numbers[old.t_indptr],
            old.t_indices[t_edges],
            numbers[old.t_order[t_edges]],
            old.values[edges] if old.values is not None and len(edges) else None,
            shard=old.shard,
        )
        return Graph(storage.with_weights())

    def to(self, device: torch.device | str | int) -> Graph:
        if isinstance(device, torch.dtype):
            raise ValueError(f"expected a device, got {device}: a graph follows its input's dtype")
        moved: dict[str, Any] = {
            field.name: value.to(device)
            for field in fields(self._storage)
            if isinstance(value := getattr(self._storage, field.name), Tensor)
        }
        return Graph(replace(self._storage, **moved), self.transposed)

    def with_learned_values(self, values: Tensor) -> Graph:
        """This graph, reading another tensor in place of `learned_values`."""
        learned = self.learned_values
        if learned is None or learned.shape != values.shape:
            raise ValueError(f"expected {checks.summary(learned)}, got {checks.summary(values)}")
        return Graph(replace(self._storage, values=values), self.transposed)

    def to_scipy(self) -> csr_matrix:
        """A float64 copy of the normalised matrix."""
        from scipy.sparse import csr_matrix

        parts = (self.weights(torch.float64), self.indices, self.indptr)
        return csr_matrix(tuple(p.numpy(force=True) for p in parts), shape=self.shape, copy=True)

    def __repr__(self) -> str:
        norm = self._storage.norm
        return f"Graph(shape={self.shape}, nnz={self.nnz}, norm={norm!r}, device='{self.device}')"


def _with_values(storage: _Storage, given: Any, order: Tensor, repeats: Tensor) -> _Storage:
    values = checks.as_tensor("values", given, order.device)
    if values.shape != order.shape or values.is_complex():
        raise ValueError(
            f"values must be {len(order):,} real numbers, got {checks.summary(values)}"
        )
    checks.on_device("values", values, order.device)
    if not len(values):
        return storage
    if not (finite := values.isfinite()).all():
        at = int(finite.logical_not().nonzero()[0])
        raise ValueError(f"values must be finite, got {values[at].item()} at position {at:,}")
    bounds = torch.cat([repeats.new_zeros(1), repeats.cumsum(0)])
    learned = replace(storage, values=values, value_order=order, value_bounds=bounds)
    merged = learned.merged_values().detach()
    if storage.norm == "sym" and (least := min(float(s.min()) for s in storage.sums(merged))) < 0:
        raise ValueError(f'norm="sym" needs row and column sums of at least 0, got {least:g}')
    return learned if values.requires_grad else replace(storage, values=merged)


def require_graph(name: str, value: Any) -> None:
    if not isinstance(value, Graph):
        raise ValueError(
            f"{name} must be a Graph (see Graph.from_edges, from_scipy and from_torch), "
            f"got {checks.summary(value)}"
        )
