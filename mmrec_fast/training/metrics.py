"""Full-ranking Recall, NDCG, Precision and MAP, under MMRec's protocol."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from mmrec_fast.graph import Graph
from mmrec_fast.ops import topk
from mmrec_fast.team import ALONE, Team

CUTOFFS = (5, 10, 20, 50)
_RANKS_AT_ONCE = 1 << 21


def metric_sums(hits: Tensor, targets: Tensor, cutoffs: Sequence[int]) -> dict[str, Tensor]:
    """Over users. `hits` is users × ranks, and `targets` counts each user's held-out items."""
    ranks = torch.arange(1, hits.shape[1] + 1, dtype=torch.float64, device=hits.device)
    discounts = 1 / torch.log2(ranks + 1)
    found = hits.cumsum(1, dtype=torch.float64)
    gains, precisions = hits * discounts, hits * found / ranks
    sums = {}
    for k in cutoffs:
        reachable = targets.clamp_max(k)
        sums[f"recall@{k}"] = (found[:, k - 1] / targets).sum()
        sums[f"ndcg@{k}"] = (gains[:, :k].sum(1) / discounts.cumsum(0)[reachable - 1]).sum()
        sums[f"precision@{k}"] = found[:, k - 1].sum() / k
        sums[f"map@{k}"] = (precisions[:, :k].sum(1) / reachable).sum()
    return sums


class Evaluator:
    """Ranks every item outside a user's training row, and scores the list against one split.

    Users with no training item are left out. Unless `masked`, the items are others than `train`'s.
    The processes of a team each give their own users, and all get the means over everyone's.
    """

    watched = paired = "recall@20"

    def __init__(
        self, train: Graph, held_out: Graph, masked: bool = True, team: Team = ALONE
    ) -> None:
        self.train = train if masked else None
        self.team = team
        self.items = held_out.shape[1]
        self.targets = held_out.degrees()
        users, items = held_out.edges()
        self.keys = users * self.items + items
        self.users = ((self.targets > 0) & (train.degrees() > 0)).nonzero()[:, 0]
        self.count = sum(team.everyones(len(self.users)))
        self.left_out = int((self.targets > 0).sum()) - len(self.users)

    def population(self) -> str:
        return f"{self.count:,} users; {self.left_out:,} more have no training item"

    def _hits(self, users: Tensor, ranked: Tensor) -> tuple[Tensor, Tensor]:
        """For those of these users that it judges, which ranked items are held out, and how many are."""
        judged = self.targets[users] > 0
        users, ranked = users[judged], ranked[judged]
        keys = users[:, None] * self.items + ranked
        nearest = torch.searchsorted(self.keys, keys).clamp_max_(len(self.keys) - 1)
        return (self.keys[nearest] == keys) & (ranked >= 0), self.targets[users]

    def _rankings(
        self, users: Tensor, user_table: Tensor, item_table: Tensor, k: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        for part in users.split(1 + _RANKS_AT_ONCE // k):
            rows = None if self.train is None else part
            yield (
                part,
                topk(user_table.index_select(0, part), item_table, k, self.train, rows=rows)[1],
            )

    def per_user(self, user_table: Tensor, item_table: Tensor) -> Tensor:
        """The `paired` metric of each of `users`."""
        parts = (
            self._hits(*part) for part in self._rankings(self.users, user_table, item_table, 20)
        )
        return torch.cat([hits.sum(1) / targets for hits, targets in parts])

    def __call__(
        self, user_table: Tensor, item_table: Tensor, cutoffs: Sequence[int] = CUTOFFS
    ) -> dict[str, float]:
        """Each metric's mean over users; nothing if the split has none."""
        return self.with_others([], user_table, item_table, cutoffs)[0]

    def with_others(
        self,
        others: Sequence["Evaluator"],
        user_table: Tensor,
        item_table: Tensor,
        cutoffs: Sequence[int] = CUTOFFS,
    ) -> list[dict[str, float]]:
        """Its own means, and those of other splits of the same training rows, from one ranking."""
        everyone = [self, *others]
        users = torch.cat([by.users for by in everyone]).unique() if others else self.users
        sums: list[dict[str, Tensor]] = [{} for _ in everyone]
        for part in self._rankings(users, user_table, item_table, max(cutoffs)):
            for by, totals in zip(everyone, sums, strict=True):
                for name, total in metric_sums(*by._hits(*part), cutoffs).items():
                    totals[name] = totals.get(name, 0) + total
        return [by._means(totals) for by, totals in zip(everyone, sums, strict=True)]

    def _means(self, sums: dict[str, Tensor]) -> dict[str, float]:
        totals = self.team.add_up(torch.stack([*sums.values()])).tolist()
        # Rounded, since the last place of a threaded sum depends on the thread count.
        return {
            n: round(t / self.count, 12) for n, t in zip(sums, totals, strict=True) if self.count
        }
