"""The processes that train one model together, over torch.distributed.

Each holds some of the users, and a copy of all that belongs to items. The job's loss is the sum of
the processes' losses, so the gradient of a copied tensor is the sum of the processes' gradients.
"""

import atexit
import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor


class TeamError(ConnectionError):
    """Another process is gone."""


@contextlib.contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise TeamError("another process of this job has stopped, or cannot be reached") from error


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, team: "Team", x: Tensor) -> Tensor:
        ctx.team = team
        return team.add_up(x.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, ctx.team.total(grad)


@dataclass(frozen=True)
class Team:
    """Every process must make the same calls in the same order. For one alone they do nothing."""

    rank: int = 0
    size: int = 1
    group: Any = None

    def __deepcopy__(self, _: dict) -> Self:
        return self

    @property
    def alone(self) -> bool:
        return self.group is None

    def add_up(self, x: Tensor) -> Tensor:
        """Replaces x by its sum over the processes."""
        if not self.alone:
            with _talking():
                dist.all_reduce(x, group=self.group)
        return x

    def total(self, x: Tensor) -> Tensor:
        """The sum over the processes, with a gradient."""
        return x if self.alone else _Total.apply(self, x)

    def everyones(self, value: Any) -> list[Any]:
        """Each process's small Python value, by rank."""
        values = [value] * self.size
        if not self.alone:
            with _talking():
                dist.all_gather_object(values, value, group=self.group)
        return values

    def part(self, count: int) -> slice:
        """This process's even share of `count` rows."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def joined(self, x: Tensor) -> Tensor:
        """The processes' rows, one after another."""
        if self.alone:
            return x
        counts = self.everyones(len(x))
        whole, first = x.new_zeros(sum(counts), *x.shape[1:]), sum(counts[: self.rank])
        whole[first : first + len(x)] = x
        return self.add_up(whole)


ALONE = Team()


@dataclass(frozen=True)
class Shard:
    """This process's rows of a table or a graph: their ascending numbers among `total`."""

    team: Team
    rows: Tensor
    total: int

    @classmethod
    def dealt(cls, team: Team, loads: Tensor) -> Self:
        """Deals the rows out, heaviest first and back and forth, so that rows and loads come even."""
        turns = torch.arange(len(loads)) % (2 * team.size)
        mine = torch.minimum(turns, 2 * team.size - 1 - turns) == team.rank
        return cls(
            team, loads.argsort(descending=True, stable=True)[mine].sort().values, len(loads)
        )

    def places(self) -> Tensor:
        """For each row of the whole, its place among this process's, or -1."""
        return torch.full((self.total,), -1).index_copy_(0, self.rows, torch.arange(len(self.rows)))

    def whole(self, x: Tensor) -> Tensor:
        """The table, on the CPU, of which x is this process's rows."""
        table = torch.zeros(self.total, *x.shape[1:], dtype=x.dtype)
        return self.team.add_up(table.index_copy_(0, self.rows, x.cpu()))


@functools.cache
def assemble(on_gpus: bool) -> Team:
    """The team of all launched processes."""
    backend = "cpu:gloo,cuda:nccl" if on_gpus else "gloo"
    with _talking():
        if not dist.is_initialized():
            dist.init_process_group("gloo")
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        return Team(dist.get_rank(), dist.get_world_size(), dist.new_group(backend=backend))
