"""`Graph`: a sparse matrix for the kernels, and the ways to build and read one."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

import mmrec_fast
from mmrec_fast._runtime import checks
from mmrec_fast._runtime.gather import take
from mmrec_fast.distributed import ProcessGroup, Shard
from mmrec_fast.graph.storage import Norm, Storage, indptr_of, row_of_each_edge, with_values

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


class Graph:
    """An immutable n × m sparse matrix. Build one with `from_edges`, `from_scipy` or `from_torch`.

    Public methods return copies. Those with a leading underscore give the ops the graph's own tensors,
    which the kernels trust.
    """

    def __init__(self, storage: Storage, transposed: bool = False) -> None:
        self._storage = storage
        self._transposed = transposed
        rows, columns = len(storage.indptr) - 1, len(storage.t_indptr) - 1
        self._shape = (columns, rows) if transposed else (rows, columns)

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
        """The matrix with an entry at each (`rows[i]`, `cols[i]`), on the device of `rows`.

        A row gathers from its columns. For PyG's order, source and then target, see `from_edge_index`.

        `norm="sym"` divides an edge by √(row sum · column sum), `"row"` by its row sum, and `None`
        leaves it. A repeated edge counts once without `values`, and is summed with them. Values
        that require a gradient are read afresh at every use, so an optimiser may update them.

        With a `shard`, the rows are this process's share of a larger graph.
        Column sums, and products with the transpose, are then totals over the shard's group.
        """
        if norm not in ("sym", "row", None):
            raise ValueError(f'norm must be "sym", "row" or None, got {norm!r}')
        if not isinstance(shape, Sequence) or len(shape) != 2:
            raise ValueError(f"shape must be (rows, columns), got {shape!r}")
        n, m = (checks.whole_number("each side of shape", side, 0) for side in shape)
        if shard and (getattr(values, "requires_grad", False) or len(shard.rows) != n):
            raise ValueError(f"a shard must have the graph's {n:,} rows, and fixed values")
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
        storage = Storage(
            norm,
            indptr_of(sources, n),
            indices,
            indptr_of(t_rows, m),
            sources[t_order],
            t_order.int(),
            shard=shard,
        )
        if values is not None:
            storage = with_values(storage, values, order, repeats)
        del keys, order, repeats, sources, t_rows, t_order
        return cls(storage.with_cached_weights())

    @classmethod
    def from_pairs(cls, pairs: Tensor, shape: Sequence[int], *, norm: Norm) -> Graph:
        """`from_edges` for a 2 × n tensor of rows and columns."""
        return cls.from_edges(pairs[0], pairs[1], shape, norm=norm)

    @classmethod
    def from_edge_index(
        cls, edge_index: Any, size: int | Sequence[int], *, norm: Norm, values: Any = None
    ) -> Graph:
        """From PyG's 2 × n tensor of sources and targets. A target gathers from its sources, so it is
        the row. `size` is the number of nodes, or the numbers of sources and of targets."""
        edge_index = checks.as_tensor("edge_index", edge_index, None)
        if edge_index.layout != torch.strided or edge_index.dim() != 2 or len(edge_index) != 2:
            raise ValueError(
                f"edge_index must be a dense 2 × n tensor, got {checks.summary(edge_index)}"
            )
        shape = size[::-1] if isinstance(size, Sequence) else (size, size)
        return cls.from_edges(edge_index[1], edge_index[0], shape, norm=norm, values=values)

    @classmethod
    def from_scipy(cls, matrix: Any, *, norm: Norm) -> Graph:
        """Each stored entry of a scipy sparse matrix is an edge."""
        if not hasattr(matrix, "tocoo") or matrix.ndim != 2:
            raise ValueError(f"expected a 2-D scipy sparse matrix, got {checks.summary(matrix)}")
        coo = matrix.tocoo()
        return cls.from_edges(coo.row, coo.col, coo.shape, norm=norm, values=coo.data)

    @classmethod
    def from_torch(cls, matrix: Tensor, *, norm: Norm) -> Graph:
        """Each stored entry of a sparse tensor, or non-zero of a dense one, is an edge. The entries
        are copied, so a matrix that is being learned needs a new graph at each step."""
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

    @classmethod
    def identity(cls, size: int, device: torch.device | str = "cpu") -> Graph:
        """The identity matrix. Building it does not wait for the device."""
        return cls(Storage.identity(checks.whole_number("size", size, 0), torch.device(device)))

    @property
    def T(self) -> Graph:
        """The transpose of the normalised matrix. It shares this graph's memory."""
        return Graph(self._storage, not self.transposed)

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    @property
    def transposed(self) -> bool:
        return self._transposed

    @property
    def _indptr(self) -> Tensor:
        return self._storage.t_indptr if self.transposed else self._storage.indptr

    @property
    def _indices(self) -> Tensor:
        return self._storage.t_indices if self.transposed else self._storage.indices

    @property
    def indptr(self) -> Tensor:
        """CSR's row pointers."""
        return self._indptr.clone()

    @property
    def indices(self) -> Tensor:
        """Each edge's column, ascending within a row."""
        return self._indices.clone()

    @property
    def device(self) -> torch.device:
        return self._indptr.device

    @property
    def nnz(self) -> int:
        return len(self._indices)

    @property
    def learned_values(self) -> Tensor | None:
        """The `values` that the graph was built from, if they required a gradient."""
        return None if self._storage.value_order is None else self._storage.values

    @property
    def requires_grad(self) -> bool:
        """Whether the weights come from a tensor that requires a gradient."""
        values = self._storage.values
        return self.learned_values is not None or (values is not None and values.requires_grad)

    @property
    def shard(self) -> Shard | None:
        return self._storage.shard

    @property
    def group(self) -> ProcessGroup:
        return self._storage.group

    def degrees(self, rows: Tensor | None = None) -> Tensor:
        """The number of edges in each row, or in each of these."""
        indptr = self._indptr
        return (indptr.diff() if rows is None else indptr[rows + 1] - indptr[rows]).long()

    def edges(self) -> tuple[Tensor, Tensor]:
        """Each edge's row and column, sorted by row and then by column."""
        return row_of_each_edge(self._indptr, self.nnz).long(), self._indices.long()

    def edges_of(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The edges of these rows: each one's position in `rows`, and its column."""
        starts = self._indptr[rows].long()
        counts = self.degrees(rows)
        owners = torch.repeat_interleave(counts)
        shifts = starts - (counts.cumsum(0) - counts)
        return owners, self._indices[
            torch.arange(len(owners), device=self.device) + shifts[owners]
        ].long()

    def weights(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Each edge's normalised weight, in the order of `edges`."""
        return self._weights_both_ways(dtype)[0].clone()

    def _weights_both_ways(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """`weights` of this graph, and of its transpose."""
        weights, t_weights = self._storage.normalised(dtype)
        return (t_weights, weights) if self.transposed else (weights, t_weights)

    def _structure(self) -> list[Tensor]:
        """The tensors that describe the edges to an op: this graph's, followed by its transpose's.
        `both_ways` separates them again."""
        own, transposed = self._storage.structures()
        return transposed + own if self.transposed else own + transposed

    def _transposed_edge_numbers(self) -> Tensor:
        """For each edge of the transpose, its position in `edges`."""
        order = self._storage.t_order
        if not self.transposed:
            return order
        positions = torch.arange(self.nnz, dtype=order.dtype, device=self.device)
        return torch.empty_like(order).index_copy_(0, order.long(), positions)

    def subgraph(self, kept: Tensor) -> Graph:
        """The edges that a mask in the order of `edges` keeps, normalised afresh. It sorts nothing."""
        old = self._storage
        if not isinstance(kept, Tensor) or (kept.dtype, kept.shape) != (torch.bool, (self.nnz,)):
            raise ValueError(f"kept must be {self.nnz:,} booleans, got {checks.summary(kept)}")
        if self.requires_grad:
            raise ValueError("a graph with learned values has no subgraph: detach the values")
        if self.transposed:
            return self.T.subgraph(
                torch.empty_like(kept).index_copy_(0, old.t_order.long(), kept)
            ).T
        return Graph(old.of_edges(kept).with_cached_weights())

    def to(self, device: torch.device | str | int) -> Graph:
        if isinstance(device, torch.dtype):
            raise ValueError(f"expected a device, got {device}: a graph follows its input's dtype")
        moved: dict[str, Any] = {
            field.name: value.to(device)
            for field in fields(self._storage)
            if isinstance(value := getattr(self._storage, field.name), Tensor)
        }
        plans = tuple((pieces.to(device), rows.to(device)) for pieces, rows in self._storage.plans)
        return Graph(replace(self._storage, **moved, plans=plans), self.transposed)

    def with_learned_values(self, values: Tensor) -> Graph:
        """This graph, reading another tensor in place of `learned_values`."""
        learned = self.learned_values
        if learned is None or learned.shape != values.shape:
            raise ValueError(f"expected {checks.summary(learned)}, got {checks.summary(values)}")
        return Graph(replace(self._storage, values=values), self.transposed)

    def with_weights(self, weights: Tensor) -> Graph:
        """The same edges with other weights, which are in the order of `edges` and are not normalised.

        It sorts nothing, copies nothing of the graph, and passes gradients back to `weights`.
        """
        checks.edge_vector("the edge weights", weights, self.nnz, self.device)
        if self.transposed:
            return self.T.with_weights(take(weights, self._transposed_edge_numbers())).T
        return Graph(self._storage.with_given_weights(weights))

    def detach(self) -> Graph:
        """A copy with the present weights, to which no gradient flows."""
        return self._reweighted(self.weights(torch.float64).detach())

    def _reweighted(self, weights: Tensor) -> Graph:
        """`with_weights` for a graph that will be used again, so fixed weights are cached."""
        return Graph(self.with_weights(weights)._storage.with_cached_weights(), self.transposed)

    def __matmul__(self, x: Tensor) -> Tensor:
        # The ops are built on this class, so `spmm` is reached through the package's lazy names.
        return mmrec_fast.spmm(self, x)

    def __mul__(self, factor: float | Tensor) -> Graph:
        """The normalised matrix times a number, which may be a tensor that is being learned."""
        if not isinstance(factor, numbers.Real | Tensor) or np.ndim(factor):
            return NotImplemented
        return self._reweighted(self.weights(torch.float64) * factor)

    __rmul__ = __mul__

    def __add__(self, other: Graph | int) -> Graph:
        """The sum of the normalised matrices. Adding 0 does nothing, so that `sum` works."""
        if not isinstance(other, Graph):
            return self if isinstance(other, int) and other == 0 else NotImplemented
        if other.shape != self.shape or self.shard or other.shard:
            raise ValueError(
                f"only unsharded graphs of one shape can be added, got {self.shape} and {other.shape}"
            )
        checks.on_device("the second graph", other, self.device)
        return weighted_sum([self, other], [1, 1])

    __radd__ = __add__

    def to_torch(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """A copy of the normalised matrix, as a sparse CSR tensor."""
        parts = (self._indptr.long(), self._indices.long(), self.weights(dtype))
        return torch.sparse_csr_tensor(*parts, self.shape, check_invariants=False)

    def to_scipy(self) -> csr_matrix:
        """A float64 copy of the normalised matrix."""
        from scipy.sparse import csr_matrix

        parts = (self.weights(torch.float64), self._indices, self._indptr)
        return csr_matrix(tuple(p.numpy(force=True) for p in parts), shape=self.shape, copy=True)

    def __repr__(self) -> str:
        norm = self._storage.norm
        return f"Graph(shape={self.shape}, nnz={self.nnz}, norm={norm!r}, device='{self.device}')"


def weighted_sum(graphs: Sequence[Graph], weights: Sequence[float], norm: Norm = None) -> Graph:
    """Of the normalised matrices, in float64. `norm` then normalises the sum."""
    rows, cols = (torch.cat(side) for side in zip(*(g.edges() for g in graphs), strict=True))
    values = [w * g.weights(torch.float64) for g, w in zip(graphs, weights, strict=True)]
    return Graph.from_edges(rows, cols, graphs[0].shape, norm=norm, values=torch.cat(values))


def both_ways(structure: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The halves of `Graph._structure`: what a kernel takes for the graph, and for its transpose."""
    half = len(structure) // 2
    return [*structure[:half]], [*structure[half:]]


def require_graph(name: str, value: Any) -> None:
    if not isinstance(value, Graph):
        raise ValueError(
            f"{name} must be a Graph (see Graph.from_edges, from_scipy and from_torch), "
            f"got {checks.summary(value)}"
        )
