"""Pooled AUC, and NDCG over each user's own held-out ratings."""

from collections.abc import Sequence

import torch
from torch import Tensor

CUTOFFS = (5, 10)
_QUALIFYING = 10  # training likes, and as many dislikes
_PAIRS_AT_ONCE = 1 << 16


def auc(scores: Tensor, likes: Tensor) -> float:
    """The chance that a like outscores a dislike. A tie counts half."""
    lower, ours = scores[~likes].sort().values, scores[likes]
    wins = sum(int(torch.searchsorted(lower, ours, right=right).sum()) for right in (False, True))
    return wins / (2 * len(lower) * len(ours))


def _ndcgs(users: Tensor, scores: Tensor, likes: Tensor, cutoffs: Sequence[int]) -> list[Tensor]:
    """For each cutoff, of each user who has a like. Ties stay in the order given."""
    order = scores.argsort(descending=True, stable=True)
    order = order[users[order].argsort(stable=True)]
    users, likes = users[order], likes[order]
    ranks = torch.arange(len(users)) - torch.searchsorted(users, users)
    wanted = users[likes].bincount()
    found = []
    for k in cutoffs:
        discounts = 1 / torch.log2(torch.arange(k, dtype=torch.float64) + 2)
        hits = likes & (ranks < k)
        ideals = discounts.cumsum(0)[wanted[users[hits]].clamp_max(k) - 1]
        found.append(users[hits].bincount(discounts[ranks[hits]] / ideals, len(wanted))[wanted > 0])
    return found


def ndcg(users: Tensor, scores: Tensor, likes: Tensor, cutoffs: Sequence[int]) -> dict[str, float]:
    """The mean over the users who have a like."""
    each = zip(cutoffs, _ndcgs(users, scores, likes, cutoffs), strict=True)
    return {f"ndcg@{k}": round(float(values.double().mean()), 12) for k, values in each}


class RatingEvaluator:
    """Scores one split's ratings, of the users with ten training likes and ten dislikes.

    Where under a quarter of the users qualify, it takes all who have a training row.
    """

    watched = "auc"
    paired = "ndcg@10"

    def __init__(
        self, shape: tuple[int, int], train: Sequence[Tensor], held_out: Sequence[Tensor]
    ) -> None:
        """`train` and `held_out` are each the pairs of likes and the pairs of dislikes."""
        likes, dislikes = (pairs[0].bincount(minlength=shape[0]) for pairs in train)
        chosen, trained = torch.minimum(likes, dislikes) >= _QUALIFYING, likes + dislikes > 0
        self.all_users = bool(4 * chosen.sum() < trained.sum())
        pairs = torch.cat([*held_out], 1)
        order = (pairs[0] * shape[1] + pairs[1]).argsort()  # so that a tie never hints at the label
        order = order[(trained if self.all_users else chosen)[pairs[0, order]]]
        self.pairs, self.likes = pairs[:, order], order < held_out[0].shape[1]
        both_kinds = self.likes.any() and not self.likes.all()
        self.users = self.pairs[0].unique() if both_kinds else self.pairs[0, :0]
        self.count = len(self.users)
        self.left_out = len(pairs[0].unique()) - len(self.users)

    def population(self) -> str:
        rule = f"{_QUALIFYING} likes and {_QUALIFYING} dislikes in training"
        if self.all_users:
            return f"all {len(self.users):,} users, since few have {rule}"
        return f"the {len(self.users):,} users who have {rule}"

    def _scores(self, user_table: Tensor, item_table: Tensor) -> Tensor:
        parts = self.pairs.to(user_table.device).split(_PAIRS_AT_ONCE, 1)
        return torch.cat([(user_table[u] * item_table[i]).sum(1) for u, i in parts]).cpu()

    def per_user(self, user_table: Tensor, item_table: Tensor) -> Tensor:
        """The `paired` metric of each user who has a like."""
        return _ndcgs(self.pairs[0], self._scores(user_table, item_table), self.likes, [10])[0]

    def __call__(
        self, user_table: Tensor, item_table: Tensor, cutoffs: Sequence[int] = CUTOFFS
    ) -> dict[str, float]:
        if not self.count:
            return {}
        scores = self._scores(user_table, item_table)
        return {"auc": auc(scores, self.likes)} | ndcg(self.pairs[0], scores, self.likes, cutoffs)
