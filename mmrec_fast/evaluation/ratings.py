"""Pooled AUC, and NDCG over each user's own held-out ratings."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from mmrec_fast.distributed import Shard
from mmrec_fast.evaluation.evaluator import Evaluator, Metrics, Population
from mmrec_fast.ops.sparse_topk import SparseTerm

Ratings = tuple[Tensor, Tensor]  # the pairs that are likes, and the pairs that are dislikes

_QUALIFYING = 10  # training likes, and as many dislikes
_PAIRS_AT_ONCE = 1 << 16


def auc(scores: Tensor, likes: Tensor) -> float:
    """The chance that a like outscores a dislike. A tie counts half."""
    lower, ours = scores[~likes].sort().values, scores[likes]
    wins = sum(int(torch.searchsorted(lower, ours, right=right).sum()) for right in (False, True))
    return wins / (2 * len(lower) * len(ours))


def _ndcgs(users: Tensor, scores: Tensor, likes: Tensor, cutoffs: Sequence[int]) -> list[Tensor]:
    """For each cutoff, the NDCG of each user who has a like. Ties stay in the order given."""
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


class RatingEvaluator(Evaluator):
    """Scores the held-out ratings of the users who have ten training likes and ten dislikes.

    Where under a quarter of the users qualify, it takes all who have a training row.
    """

    stopping_metric = "auc"
    metric_names = ("auc", "ndcg@K")
    paired_metric = "ndcg@10"
    default_cutoffs = (5, 10)

    def __init__(
        self, train: Ratings, held_out: Mapping[str, Ratings], shape: tuple[int, int], shard: Shard
    ) -> None:
        self.shard = shard
        likes, dislikes = (pairs[0].bincount(minlength=shape[0]) for pairs in train)
        chosen, trained = torch.minimum(likes, dislikes) >= _QUALIFYING, likes + dislikes > 0
        rule = f"{_QUALIFYING} likes and {_QUALIFYING} dislikes in training"
        description = "the {:,} users who have " + rule
        if 4 * chosen.sum() < trained.sum():
            chosen, description = trained, "all {:,} users, since few have " + rule

        self.populations, self.pairs, self.is_like = {}, {}, {}
        for name, (liked, disliked) in held_out.items():
            pairs = torch.cat([liked, disliked], 1)
            # Sorted by user and item, so that the order of a tie never hints at the label.
            order = (pairs[0] * shape[1] + pairs[1]).argsort()
            order = order[chosen[pairs[0, order]]]
            self.pairs[name], self.is_like[name] = pairs[:, order], order < liked.shape[1]
            has_both_labels = self.is_like[name].any() and not self.is_like[name].all()
            users = pairs[0, order].unique() if has_both_labels else order[:0]
            left_out = len(pairs[0].unique()) - len(users)
            self.populations[name] = Population(users, left_out, description.format(len(users)))

    def _scores(
        self, split: str, user_table: Tensor, item_table: Tensor, sparse: SparseTerm | None
    ) -> Tensor:
        users, items = self.pairs[split]
        rows = self.shard.rows.positions[users]
        own = rows >= 0
        blocks = torch.stack([rows, items])[:, own].to(user_table.device).split(_PAIRS_AT_ONCE, 1)
        scores = torch.zeros(len(users), dtype=user_table.dtype)
        scores[own] = torch.cat([(user_table[u] * item_table[i]).sum(1) for u, i in blocks]).cpu()
        scores = self.shard.group.all_reduce_(scores)
        return scores if sparse is None else scores + sparse.at(users, items, len(item_table))

    def __call__(
        self,
        user_table: Tensor,
        item_table: Tensor,
        cutoffs: Sequence[int] = (),
        sparse: SparseTerm | None = None,
    ) -> dict[str, Metrics]:
        results: dict[str, Metrics] = {split: {} for split in self.pairs}
        for split, (users, _) in self.pairs.items():
            if len(self.populations[split]):
                scores, is_like = (
                    self._scores(split, user_table, item_table, sparse),
                    self.is_like[split],
                )
                results[split]["auc"] = auc(scores, is_like)
                results[split] |= ndcg(users, scores, is_like, cutoffs or self.default_cutoffs)
        return results

    def per_user(
        self, split: str, user_table: Tensor, item_table: Tensor, sparse: SparseTerm | None = None
    ) -> Tensor:
        """Only for the users who have a held-out like."""
        scores = self._scores(split, user_table, item_table, sparse)
        return _ndcgs(self.pairs[split][0], scores, self.is_like[split], [10])[0]
