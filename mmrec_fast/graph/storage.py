"""What a graph holds: CSR both ways, and its normalised weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from mmrec_fast._runtime import checks, native
from mmrec_fast._runtime.gather import take
from mmrec_fast.distributed import SINGLE_PROCESS, ProcessGroup, Shard
from mmrec_fast.graph.plan import plan_rows

Norm = Literal["sym", "row"] | None


def _segment_sums(values: Tensor, bounds: Tensor) -> Tensor:
    return torch.segment_reduce(values, "sum", offsets=bounds, unsafe=True)


def row_of_each_edge(indptr: Tensor, edges: int) -> Tensor:
    return torch.repeat_interleave(indptr.diff(), output_size=edges)


def indptr_of(rows: Tensor, count: int) -> Tensor:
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


@dataclass(eq=False)
class Storage:
    """What a graph and its transpose share. A name that starts with t_ is of the transpose."""

    norm: Norm
    indptr: Tensor
    indices: Tensor
    t_indptr: Tensor
    t_indices: Tensor
    t_order: Tensor  # the number in `indices` of each edge in `t_indices`
    values: Tensor | None = None  # one per edge; if learned, the caller's own tensor
    # For learned values: the order that sorts them by edge, and where each edge's repeats start.
    value_order: Tensor | None = None
    value_bounds: Tensor | None = None
    # For fixed values: the normalised weights in float32.
    weights: Tensor | None = None
    t_weights: Tensor | None = None
    shard: Shard | None = None  # if the rows are one process's share of a larger graph
    plans: tuple[tuple[Tensor, Tensor], ...] = ()  # for the CUDA kernels: its own, the transpose's

    def __post_init__(self) -> None:
        self.structures()  # Planning waits for the device, which a later op must not.

    @classmethod
    def identity(cls, size: int, device: torch.device) -> Storage:
        indptr = torch.arange(size + 1, dtype=torch.int32, device=device)
        own, ones = indptr[:-1].clone(), torch.ones(size, dtype=torch.float32, device=device)
        plan = (indptr.new_empty(0, 5), torch.stack([own, own, own + 1], 1))  # every row is short
        return cls(
            None, indptr, own, indptr, own, own, weights=ones, t_weights=ones, plans=(plan, plan)
        )

    def structures(self) -> tuple[list[Tensor], list[Tensor]]:
        """What a kernel takes for the edges of the graph, and for those of its transpose."""
        own, transposed = [self.indptr, self.indices], [self.t_indptr, self.t_indices]
        if not native.runs_cuda_kernels(self.indptr.device):
            return own, transposed
        if not self.plans:
            self.plans = (plan_rows(self.indptr), plan_rows(self.t_indptr))
        return [*own, *self.plans[0]], [*transposed, *self.plans[1]]

    @property
    def group(self) -> ProcessGroup:
        return self.shard.group if self.shard else SINGLE_PROCESS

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
        return rows, self.group.all_reduce(columns)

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
        as_given = self.norm is None and self.value_order is None
        weights = self.values if as_given else self.merged_values()
        if self.norm is not None:
            rows, columns = self.scales(weights)
            weights = weights * take(rows, row_of_each_edge(self.indptr, len(weights)))
            weights = weights * take(columns, self.indices)
        weights = weights.to(dtype).contiguous()
        return weights, take(weights, self.t_order)

    def of_edges(self, kept: Tensor) -> Storage:
        t_kept = take(kept, self.t_order)
        numbers, t_numbers = _counts_before(kept), _counts_before(t_kept)
        edges, t_edges = kept.nonzero()[:, 0], t_kept.nonzero()[:, 0]
        return Storage(
            self.norm,
            numbers[self.indptr],
            self.indices[edges],
            t_numbers[self.t_indptr],
            self.t_indices[t_edges],
            numbers[self.t_order[t_edges]],
            self.values[edges] if self.values is not None and len(edges) else None,
            shard=self.shard,
        )

    def with_given_weights(self, weights: Tensor) -> Storage:
        structure = (self.indptr, self.indices, self.t_indptr, self.t_indices, self.t_order)
        return Storage(None, *structure, weights, shard=self.shard, plans=self.plans)

    def with_cached_weights(self) -> Storage:
        if self.value_order is not None or (self.values is not None and self.values.requires_grad):
            return self
        weights, t_weights = self.normalised(torch.float32)
        return replace(self, weights=weights, t_weights=t_weights)


def with_values(storage: Storage, given: Any, order: Tensor, repeats: Tensor) -> Storage:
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
