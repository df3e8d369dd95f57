"""All that the processes of one job say to each other, over torch.distributed.

Each process holds a shard of the users, and a copy of everything that belongs to items. The job's
loss is the sum of the processes' losses, so a copied tensor's gradient is the sum of theirs. Some
models share out their tables' columns instead, and then use `join_columns`.
"""

import atexit
import contextlib
import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor

from mmrec_fast._runtime.index_map import IndexMap
from mmrec_fast._runtime.memory import empty


class PeerError(ConnectionError):
    """The processes cannot talk to each other, most often because one has stopped."""


@contextlib.contextmanager
def _communicating(failure: str = "a message to the other processes failed") -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = " ".join(str(error).partition("\nException raised from")[0].split())
        if re.search(r"closed by peer|reset by peer|Broken pipe|remote process exited", cause):
            failure = "another process of this job has stopped"
        raise PeerError(f"{failure}: {cause}") from error


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, group: "ProcessGroup", x: Tensor) -> Tensor:
        ctx.group = group
        return group.all_reduce_(x.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, ctx.group.all_reduce(grad)


class _JoinColumns(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, group: "ProcessGroup", *tables: Tensor) -> tuple[Tensor, ...]:
        ctx.group = group
        return tuple(
            torch.cat(parts, 1, out=empty((len(x), group.size * x.shape[1]), x.dtype, x.device))
            for x, parts in zip(
                tables, group.exchange([[x] * group.size for x in tables]), strict=True
            )
        )

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        group, totals = ctx.group, []
        for parts in group.exchange([grad.tensor_split(group.size, 1) for grad in grads]):
            own = parts.pop(group.rank)
            totals.append(functools.reduce(Tensor.add_, [*parts, own]))
        return None, *totals


@dataclass(frozen=True)
class ProcessGroup:
    """Every process must make the same calls in the same order. A single process sends nothing."""

    rank: int = 0
    size: int = 1
    torch_group: Any = None

    def __deepcopy__(self, _: dict) -> Self:
        return self

    @property
    def is_single(self) -> bool:
        return self.torch_group is None

    @property
    def is_main(self) -> bool:
        """Only the main process writes files and shows progress."""
        return self.rank == 0

    def all_reduce_(self, x: Tensor) -> Tensor:
        """Replaces x by its sum over the processes."""
        if not self.is_single:
            with _communicating():
                dist.all_reduce(x, group=self.torch_group)
        return x

    def all_reduce(self, x: Tensor) -> Tensor:
        """The sum over the processes. It is differentiable."""
        return x if self.is_single else _AllReduce.apply(self, x)

    def all_reduce_many_(self, tensors: Sequence[Tensor]) -> None:
        """`all_reduce_` for several tensors, in one message."""
        totals = self.all_reduce_(torch.cat([x.flatten() for x in tensors]))
        for x, total in zip(tensors, totals.split([x.numel() for x in tensors]), strict=True):
            x.copy_(total.view_as(x))

    def all_gather_object(self, value: Any) -> list[Any]:
        """Each process's small Python value, by rank."""
        values = [value] * self.size
        if not self.is_single:
            with _communicating():
                dist.all_gather_object(values, value, group=self.torch_group)
        return values

    def all_gather(self, x: Tensor) -> Tensor:
        """The processes' rows, concatenated by rank. Their counts may differ."""
        if self.is_single:
            return x
        counts = self.all_gather_object(len(x))
        whole, first = x.new_zeros(sum(counts), *x.shape[1:]), sum(counts[: self.rank])
        whole[first : first + len(x)] = x
        return self.all_reduce_(whole)

    def exchange(self, tables: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
        """Each table is in parts of one shape, by rank. Sends each process its parts, and returns
        those that the processes had for this one."""
        received, messages = [[*parts] for parts in tables], []
        for tag, parts in enumerate(received):
            for peer, part in enumerate(parts):
                if peer == self.rank or not part.numel():
                    continue
                if not part.is_contiguous():
                    part = empty(part.shape, part.dtype, part.device).copy_(part)
                parts[peer] = empty(part.shape, part.dtype, part.device)
                messages += [
                    dist.P2POp(dist.irecv, parts[peer], peer, self.torch_group, tag),
                    dist.P2POp(dist.isend, part, peer, self.torch_group, tag),
                ]
        with _communicating():
            for request in dist.batch_isend_irecv(messages) if messages else ():
                request.wait()
        return received

    def join_columns(self, tables: Sequence[Tensor]) -> list[Tensor]:
        """Each table, with the other processes' columns of it beside its own. It is differentiable."""
        return [*tables] if self.size == 1 else [*_JoinColumns.apply(self, *tables)]

    def barrier(self) -> None:
        self.all_gather_object(None)

    def row_range(self, count: int) -> slice:
        """This process's even share of `count` rows."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)


SINGLE_PROCESS = ProcessGroup()


@functools.cache
def init_process_group(on_gpus: bool) -> ProcessGroup:
    """The group of all the processes that the launcher has started."""
    backend = "cpu:gloo,cuda:nccl" if on_gpus else "gloo"
    with _communicating("cannot set up the process group"):
        if not dist.is_initialized():
            dist.init_process_group("gloo")
            atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
        return ProcessGroup(dist.get_rank(), dist.get_world_size(), dist.new_group(backend=backend))


@dataclass(frozen=True)
class Shard:
    """This process's rows of a table or a graph. A single process has them all."""

    group: ProcessGroup
    rows: IndexMap

    @classmethod
    def balanced(cls, group: ProcessGroup, loads: Tensor) -> Self:
        """Deals the rows out, heaviest first and back and forth, so that the shards come out even."""
        if group.size == 1:
            return cls(group, IndexMap.identity(len(loads)))
        if len(loads) < group.size:
            raise ValueError(f"{group.size} processes need a user each, got {len(loads)}")
        turns = torch.arange(len(loads)) % (2 * group.size)
        mine = torch.minimum(turns, 2 * group.size - 1 - turns) == group.rank
        heaviest_first = loads.argsort(descending=True, stable=True)
        return cls(group, IndexMap.from_numbers(heaviest_first[mine], len(loads)))

    def gather(self, rows: Tensor) -> Tensor:
        """The whole table, on the CPU, given each process's rows of it."""
        return self.group.all_reduce_(self.rows.scatter(rows.cpu()))

    def gather_state(
        self, state: Mapping[str, Tensor], sharded: Collection[str]
    ) -> Iterator[tuple[str, Tensor]]:
        """A state dict on the CPU, one tensor at a time, with the `sharded` tensors made whole."""
        for name, x in state.items():
            yield name, self.gather(x) if name in sharded else x.cpu()

    def select_state(
        self, state: Mapping[str, Tensor], sharded: Collection[str]
    ) -> dict[str, Tensor]:
        """The reverse of `gather_state`."""
        return {name: self.rows.select(x) if name in sharded else x for name, x in state.items()}
