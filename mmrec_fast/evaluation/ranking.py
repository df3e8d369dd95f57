"""Full-ranking Recall, NDCG, Precision and MAP, under MMRec's protocol."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from mmrec_fast._runtime.cache import digest
from mmrec_fast._runtime.index_map import IndexMap, renumber
from mmrec_fast.distributed import Shard
from mmrec_fast.evaluation.evaluator import Evaluator, Metrics, Population
from mmrec_fast.evaluation.rivals import Rivals
from mmrec_fast.graph import Graph
from mmrec_fast.ops import topk
from mmrec_fast.ops.sparse_topk import SparseTerm, dense_top, sparse_topk

RANKS_AT_ONCE = 1 << 21
_MOST_RIVALS = 100  # a longer list is not worth its memory, since it mostly holds a target


def metric_sums(hits: Tensor, targets: Tensor, cutoffs: Sequence[int]) -> dict[str, Tensor]:
    """Each metric, summed over users. `hits` is users × ranks, and `targets` counts each
    user's held-out items."""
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


class _Targets:
    """The items that one split holds out for each user. `held_out` has those that can be ranked, and
    `counts` includes the others, which are always missed."""

    def __init__(self, held_out: Graph, counts: Tensor) -> None:
        self.graph, self.width, self.counts = held_out, held_out.shape[1], counts
        users, items = held_out.edges()
        self.keys = pad(users * self.width + items, (0, 1), value=len(counts) * self.width)

    def hits(self, users: Tensor, ranked: Tensor) -> tuple[Tensor, Tensor]:
        """Of those users who have targets: which ranked items are targets, and how many they have."""
        has_targets = self.counts[users] > 0
        users, ranked = users[has_targets], ranked[has_targets]
        keys = users[:, None] * self.width + ranked
        nearest = torch.searchsorted(self.keys, keys)
        return (self.keys[nearest] == keys) & (ranked >= 0), self.counts[users]


class RankingEvaluator(Evaluator):
    """Ranks the candidates outside each user's training row once, and scores that list on each split.

    Users with no training item are left out.
    """

    stopping_metric = paired_metric = "recall@20"
    metric_names = ("recall@K", "ndcg@K", "precision@K", "map@K")
    default_cutoffs = (5, 10, 20, 50)

    def __init__(
        self,
        train: Tensor,
        held_out: Mapping[str, Tensor],
        shard: Shard,
        candidates: IndexMap,
        include_seen: bool,
        device: torch.device,
        is_repeated: bool,
    ) -> None:
        self.group, self.own_users, self.candidates = shard.group, shard.rows, candidates

        def graph(pairs: Tensor, users: Tensor) -> Graph:
            own = renumber(pairs[:, users[pairs[0]]], shard.rows, candidates)
            return Graph.from_pairs(own.to(device), (len(shard.rows), len(candidates)), norm=None)

        trained = train[0].bincount(minlength=shard.rows.total) > 0
        in_any_split = torch.zeros_like(trained)
        self.populations, self.targets = {}, {}
        for name, pairs in held_out.items():
            counts = pairs[0].bincount(minlength=shard.rows.total)
            users = counts > 0
            evaluated, left_out = users & trained, int((users & ~trained).sum())
            description = f"{int(evaluated.sum()):,} users; {left_out:,} more have no training item"
            self.populations[name] = Population(evaluated.nonzero()[:, 0], left_out, description)
            self.targets[name] = _Targets(
                graph(pairs, evaluated), shard.rows.select(counts * evaluated).to(device)
            )
            in_any_split |= evaluated
        self.train = None if include_seen else graph(train, in_any_split)
        self.users = shard.rows.select(in_any_split).nonzero()[:, 0].to(device)
        self.uses_rivals = is_repeated and len(held_out) == 1 and len(self.users) > 0
        self._rivals: dict[tuple[int, int], Rivals] = {}  # by k and by block of users
        self.is_repeated = is_repeated
        self._last_top: tuple[str, tuple[Tensor, Tensor]] | None = None

    def _dense_top(
        self, queries: Tensor, items: Tensor, k: int, rows: Tensor | None
    ) -> tuple[Tensor, Tensor] | None:
        """Caches the latest `dense_top`, since a search tries many sparse terms on the same tables.
        It gives None on a GPU, where hashing the tables would copy them to the CPU."""
        if not (self.is_repeated and queries.is_cpu):
            return None
        key = digest(queries, items, k, rows)
        if self._last_top is None or self._last_top[0] != key:
            self._last_top = key, dense_top(queries, items, k, self.train, rows)
        return self._last_top[1]

    def _rankings(
        self, user_table: Tensor, item_table: Tensor, k: int, sparse: SparseTerm | None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks of users, each with their top k positions among the candidates."""
        device = self.users.device
        user_table, item_table = (
            user_table.to(device),
            self.candidates.select(item_table).to(device),
        )
        is_plain = (
            sparse is None
            and user_table.is_cpu
            and user_table.dtype == item_table.dtype == torch.float32
        )
        for block, users in enumerate(self.users.split(1 + RANKS_AT_ONCE // k)):
            queries = user_table.index_select(0, users)
            if self.uses_rivals and is_plain and k <= _MOST_RIVALS:
                if (k, block) not in self._rivals:
                    (targets,) = self.targets.values()
                    self._rivals[k, block] = Rivals(users, targets.graph, self.train, k)
                yield users, self._rivals[k, block].ranked(queries, item_table)
                continue
            rows = None if self.train is None else users
            if sparse is None:
                yield users, topk(queries, item_table, k, self.train, rows=rows)[1]
                continue
            has_every_user = sparse.users == self.own_users.total
            term_rows = self.own_users.numbers[users.cpu()] if has_every_user else users
            options = {
                "positions": self.candidates.positions,
                "exclude": self.train,
                "exclude_rows": rows,
                "top": self._dense_top(queries, item_table, k, rows),
            }
            yield users, sparse_topk(queries, item_table, k, sparse, term_rows, **options)[1]  # type: ignore[arg-type]

    def __call__(
        self,
        user_table: Tensor,
        item_table: Tensor,
        cutoffs: Sequence[int] = (),
        sparse: SparseTerm | None = None,
    ) -> dict[str, Metrics]:
        cutoffs = cutoffs or self.default_cutoffs
        sums: dict[str, dict[str, Tensor]] = {split: {} for split in self.targets}
        for users, ranked in self._rankings(user_table, item_table, max(cutoffs), sparse):
            for split, targets in self.targets.items():
                for name, total in metric_sums(*targets.hits(users, ranked), cutoffs).items():
                    sums[split][name] = sums[split].get(name, 0) + total
        return {split: self._means(sums[split], len(self.populations[split])) for split in sums}

    def _means(self, sums: dict[str, Tensor], count: int) -> Metrics:
        if not count:
            return {}
        totals = self.group.all_reduce_(torch.stack([*sums.values()])).tolist()
        # Rounded, since the last place of a threaded sum depends on the thread count.
        return {name: round(total / count, 12) for name, total in zip(sums, totals, strict=True)}

    def per_user(
        self, split: str, user_table: Tensor, item_table: Tensor, sparse: SparseTerm | None = None
    ) -> Tensor:
        blocks = (
            self.targets[split].hits(*b) for b in self._rankings(user_table, item_table, 20, sparse)
        )
        return torch.cat([hits.sum(1) / targets for hits, targets in blocks])
