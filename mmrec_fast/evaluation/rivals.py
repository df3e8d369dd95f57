"""Spares most users the search of every item, when one split is scored epoch after epoch.

A user's best items change little from one epoch to the next. If k of the earlier best still outscore
all of the user's held-out items, then none of those is in the top k, and every metric is 0. The
figures are thus exactly those of a whole search.
"""

import torch
from torch import Tensor

from mmrec_fast._runtime import native
from mmrec_fast.graph import Graph
from mmrec_fast.graph.storage import indptr_of
from mmrec_fast.ops import topk

_SPARE_RIVALS = 12  # beyond k, since some will have fallen
_FLOAT32_ERROR = 2**-21  # per column, of two inner products, as a share of the vectors' lengths


def _scores(indptr: Tensor, indices: Tensor, queries: Tensor, items: Tensor) -> Tensor:
    """`sddmm`, for rows whose columns are in any order."""
    scores = queries.new_empty(len(indices))
    native.cpu_only_backend().run(
        "sddmm", queries.device, [indptr, indices], None, None, queries, items, scores
    )
    return scores


class Rivals:
    """For one block of users, on the CPU and in float32."""

    def __init__(self, users: Tensor, held_out: Graph, train: Graph | None, k: int) -> None:
        self.users, self.train, self.k = users, train, k
        self.owners, targets = held_out.edges_of(users)
        self.targets = targets.int()
        self.target_bounds = indptr_of(self.owners, len(users))
        self.rivals = torch.full((len(users), k + _SPARE_RIVALS), -1, dtype=torch.int32)

    def _is_beaten(self, queries: Tensor, items: Tensor) -> Tensor:
        """Whether k rivals outscore all of a user's targets, by more than any rounding."""
        bounds = torch.arange(len(queries) + 1, dtype=torch.int32) * self.rivals.shape[1]
        scores = _scores(bounds, self.rivals.clamp_min(0).flatten(), queries, items)
        target_scores = _scores(self.target_bounds, self.targets, queries, items)
        best_target = torch.full((len(queries),), -torch.inf, dtype=torch.float32)
        best_target.scatter_reduce_(0, self.owners, target_scores, "amax")
        lengths = queries.norm(dim=1) * items.norm(dim=1).max()
        to_beat = best_target + _FLOAT32_ERROR * items.shape[1] * lengths + 1e-18
        beats = (scores.view_as(self.rivals) > to_beat[:, None]) & (self.rivals >= 0)
        return beats.sum(1) >= self.k

    def ranked(self, queries: Tensor, items: Tensor) -> Tensor:
        """Each user's top k, or a row of -1 where it is sure to hold no target."""
        searched = (~self._is_beaten(queries, items.contiguous())).nonzero()[:, 0]
        rows = None if self.train is None else self.users[searched]
        best = topk(queries[searched], items, self.rivals.shape[1], self.train, rows=rows)[1]
        self.rivals[searched] = best.int()
        return best.new_full((len(queries), self.k), -1).index_copy_(0, searched, best[:, : self.k])
