"""Uniform sampling from outside a graph's row, and from inside it."""

from typing import Any

import torch
from torch import Tensor

from mmrec_fast._runtime import checks
from mmrec_fast.graph import Graph, require_graph
from mmrec_fast.ops.faults import run_checked
from mmrec_fast.ops.library import define

Seed = int | Tensor | None


def seed_tensor(seed: Seed, device: torch.device) -> Tensor:
    """The seed as one int64 on `device`. None takes the next from that device's generator."""
    if seed is None:
        return torch.randint(2**62, (), device=device)
    if not isinstance(seed, Tensor):
        seed = checks.whole_number("seed", seed, -(2**63), 2**64)
        signed = seed - 2**64 if seed >= 2**63 else seed
        return torch.full((), signed, dtype=torch.int64, device=device)
    if seed.numel() != 1 or seed.dtype not in checks.INTEGERS:
        raise ValueError(f"a seed tensor must hold one integer, got {checks.summary(seed)}")
    checks.on_device("seed", seed, device)
    return seed.long().reshape(())


def _sample_negatives(
    indptr: Tensor,
    indices: Tensor,
    items: int,
    seed: Tensor,
    offset: int,
    positions: Tensor | None,
    users: Tensor,
) -> Tensor:
    negatives = torch.empty_like(users)
    run_checked(
        "sample_negatives",
        users.device,
        indptr,
        indices,
        items,
        seed,
        offset,
        positions,
        users,
        negatives,
    )
    return negatives


_op = define("sample_negatives", _sample_negatives, fake=lambda users: torch.empty_like(users))


def sample_negatives(
    graph: Graph, users: Any, seed: Seed = None, *, offset: int = 0, positions: Any = None
) -> Tensor:
    """For each of `users`, an item drawn uniformly from those that are not in the user's row.

    Draw i depends only on the seed, `offset + i` and the row, so part of a batch can be drawn alone.
    `positions[i]`, if given, takes the place of i.
    """
    require_graph("graph", graph)
    users = checks.index_vector("users", users, graph.device)
    offset = checks.whole_number("offset", offset, 0, 2**63)
    if positions is not None:
        positions = checks.index_vector("positions", positions, graph.device, len(users))
    seed = seed_tensor(seed, graph.device)
    return _op(graph._indptr, graph._indices, graph.shape[1], seed, offset, positions, users)


def _empty_neighbors(held: int, count: int, users: Tensor) -> Tensor:
    return users.new_empty(users.shape[0], held + count)


def _sample_neighbors(
    indptr: Tensor, indices: Tensor, seed: Tensor, held: int, count: int, users: Tensor
) -> Tensor:
    out = _empty_neighbors(held, count, users)
    run_checked("sample_neighbors", users.device, indptr, indices, seed, held, users, out)
    return out


_neighbors_op = define("sample_neighbors", _sample_neighbors, fake=_empty_neighbors)


def sample_neighbors(
    graph: Graph, users: Any, count: int, seed: Seed = None, *, held: int = 0
) -> Tensor:
    """For each of `users`, `held + count` items from the user's row, or -1 where there is none.

    The first `held` come from a part of the row, half of it at most, that the others never come from.
    An item repeats only once its part is used up.
    """
    require_graph("graph", graph)
    users = checks.index_vector("users", users, graph.device)
    held, count = checks.whole_number("held", held, 0), checks.whole_number("count", count, 0)
    return _neighbors_op(
        graph._indptr, graph._indices, seed_tensor(seed, graph.device), held, count, users
    )
