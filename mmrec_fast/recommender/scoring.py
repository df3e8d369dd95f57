"""Top-k over a run's tables, in user and item numbers."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from mmrec_fast.data.history import History
from mmrec_fast.data.ids import canonical_id
from mmrec_fast.data.interactions import SPLIT_NAMES
from mmrec_fast.graph import Graph
from mmrec_fast.ops.sparse_topk import SparseTerm, merged_topk
from mmrec_fast.recommender.new_users import encode_users
from mmrec_fast.recommender.run import Run
from mmrec_fast.recommender.terms import (
    Terms,
    sparse_term,
    user_table,
    with_later_likes,
    without_trend,
)


def numbers_of(ids: list[str]) -> dict[str, int]:
    """A run may have been stored with IDs such as 11.0, which are found by either spelling."""
    numbers = {name: number for number, name in enumerate(ids)}
    for number, name in enumerate(ids):
        if "." in name or "+" in name:
            numbers.setdefault(canonical_id(name), number)
    return numbers


def numbers_or_minus_one(ids: list[str], numbers: dict[str, int]) -> Tensor:
    return torch.tensor([numbers.get(name, -1) for name in ids], dtype=torch.int64)


def _of_one_user(items: Tensor, number: int = 0) -> Tensor:
    return torch.stack([torch.full_like(items, number), items])


class Queries(NamedTuple):
    """Users to recommend to. Each has its row of `sparse` and of `seen` at its place in `rows`."""

    vectors: Tensor
    known: Tensor  # whether each has a vector
    rows: Tensor
    sparse: SparseTerm | None
    seen: Graph | None = None  # the items to leave out


class Scorer:
    """Answers queries on one run, and caches what it derives from the run to do so.

    Results are scores and item numbers, with -1 where a row is short. `offered` is a mask over the
    items, or None for all of them.
    """

    def __init__(self, run: Run) -> None:
        self.run = run

    @cached_property
    def user_numbers(self) -> dict[str, int]:
        return numbers_of(self.run.user_ids)

    @cached_property
    def item_numbers(self) -> dict[str, int]:
        return numbers_of(self.run.item_ids)

    def _graph_of(self, *splits: str) -> Graph:
        pairs = torch.cat(
            [self.run.splits["train"][:, :0], *map(self.run.splits.__getitem__, splits)], 1
        )
        return Graph.from_pairs(pairs, self.run.shape, norm=None)

    @cached_property
    def seen(self) -> Graph:
        """Each user's items from every split, liked or not."""
        return self._graph_of(*self.run.splits)

    @cached_property
    def _not_liked(self) -> Graph:
        return self._graph_of(*(name for name in self.run.splits if name not in SPLIT_NAMES))

    @cached_property
    def _dislikes(self) -> Graph:
        return self._graph_of(*(name for name in self.run.splits if name.endswith("_dislikes")))

    @cached_property
    def _every_item_is_known(self) -> bool:
        return bool(self.run.tables.known_items.all())

    @cached_property
    def _buyers(self) -> Tensor:
        """Recent ones where the run has dates, as a table of one column."""
        buyers = self.run.recent_buyers
        if buyers is None:
            buyers = torch.cat([self.run.splits[name][1] for name in SPLIT_NAMES]).bincount()
        return pad(buyers.float(), (0, len(self.run.item_ids) - len(buyers)))[:, None]

    @cached_property
    def _item_vectors(self) -> Tensor:
        return without_trend(self.run.tables.items, self.run.terms).contiguous()

    @cached_property
    def _item_mean(self) -> Tensor:
        return self._item_vectors[self.run.weights["trained_items"]].mean(0)

    @cached_property
    def unit_items(self) -> Tensor:
        return normalize(self._item_vectors)

    @cached_property
    def has_item_vectors(self) -> bool:
        """A single column only orders the items, as popularity's does."""
        return self._item_vectors.shape[1] > 1 and bool(self._item_vectors.any())

    def require_item_vectors(self) -> None:
        self.run.require_tables()
        if not self.has_item_vectors:
            raise ValueError(f"a {self.run.model} model has no item vectors to compare")

    def has_vector(self, item: str) -> bool:
        number = self.item_numbers.get(item)
        return number is not None and bool(self.run.tables.known_items[number])

    def history_of(self, user: int) -> tuple[Tensor, Tensor]:
        """A known user's likes, oldest first where the run has dates, and then its dislikes."""
        seen, not_liked, disliked = (
            graph.edges_of(torch.tensor([user]))[1]
            for graph in (self.seen, self._not_liked, self._dislikes)
        )
        # Likes that are newer than the model's training rows keep this -1, and so sort last.
        steps_back = torch.full((len(seen),), -1.0, dtype=torch.float32)
        if self.run.recency is not None:
            own = self.run.recency.row(user)
            steps_back[torch.searchsorted(seen, own.indices.long())] = own.values
        in_order = seen[steps_back.argsort(descending=True, stable=True)]
        return in_order[~torch.isin(in_order, not_liked)], disliked

    def users(self, rows: Tensor) -> Queries:
        """The run's own users. -1 is an unknown one, who has no vector and has seen nothing."""
        tables = self.run.tables
        known = tables.known_users[rows] & (rows >= 0)
        return Queries(tables.users[rows], known, rows, self.run.score.sparse, self.seen)

    def _as_history(self, likes: Tensor, count: int) -> History:
        """A request gives no weights, so each of its likes has the mean weight of the trained ones."""
        run = self.run
        usable = likes[:, run.tables.known_items[likes[1]]]
        return History.of_sequences(
            usable, (count, run.shape[1]), run.source.get("mean_weight", 1.0)
        )

    def folded_in(self, likes: Tensor, dislikes: Tensor, count: int) -> Queries:
        """New users, from pairs of a user and an item. Each user's likes are together, oldest first."""
        run, items, known_items = self.run, self._item_vectors, self.run.tables.known_items
        vectors, known = encode_users(run.user_encoder, items, known_items, likes, dislikes, count)
        sparse = None
        if run.terms != Terms():
            history = self._as_history(likes, count)
            vectors = user_table(run.terms, history, vectors, items, self._item_mean)
            sparse = sparse_term(run.terms, history, run.score.sparse and run.score.sparse.links)
        return Queries(vectors, known, torch.arange(count), sparse)

    def _seen_by_one(self, *items: Tensor) -> Graph:
        return Graph.from_pairs(_of_one_user(torch.cat(items)), (1, self.run.shape[1]), norm=None)

    def new_user(self, liked: Tensor, disliked: Tensor) -> Queries:
        queries = self.folded_in(_of_one_user(liked), _of_one_user(disliked), count=1)
        return queries._replace(seen=self._seen_by_one(liked, disliked))

    def returning_user(self, user: int, liked: Tensor, disliked: Tensor) -> Queries:
        """A known user with later likes and dislikes. Its trained vector moves by as much as they
        would move a new user's with the same history."""
        earlier, tables = self.history_of(user), self.run.tables
        # Two new users at once: the first has the whole history, and the second the earlier part.
        likes, dislikes = (
            torch.cat([_of_one_user(torch.cat([old, new])), _of_one_user(old, number=1)], 1)
            for old, new in zip(earlier, (liked, disliked), strict=True)
        )
        both = self.folded_in(likes, dislikes, count=2)
        after = Queries(both.vectors[:1], both.known[:1], both.rows[:1], both.sparse)
        if tables.known_users[user]:
            moved = tables.users[user] + (after.vectors - both.vectors[1:])
            after = after._replace(vectors=moved, known=torch.tensor([True]))
        if (sparse := self.run.score.sparse) and sparse.has_entries(user):
            later = self._as_history(_of_one_user(liked), count=1)
            after = after._replace(sparse=with_later_likes(self.run.terms, sparse, user, later))
        seen = self.seen.edges_of(torch.tensor([user]))[1]
        return after._replace(seen=self._seen_by_one(seen, liked, disliked))

    def _with_vectors(self, offered: Tensor | None) -> Tensor | None:
        if self._every_item_is_known:
            return offered
        known = self.run.tables.known_items
        return known if offered is None else known & offered

    def top_k(
        self, queries: Queries, k: int, offered: Tensor | None, include_seen: bool
    ) -> tuple[Tensor, Tensor]:
        """A query that is not `known` gets the trending items, with their buyers as scores."""
        self.run.require_tables()
        vectors, known, rows, sparse, seen = queries
        k, seen = min(k, self.run.shape[1]), None if include_seen else seen

        def best(vectors: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
            return merged_topk(
                vectors, self.run.tables.items, k, self._with_vectors(offered), seen, sparse, rows
            )

        if known.all():
            return best(vectors, rows)
        scores = torch.empty(len(rows), k, dtype=torch.float32)
        found = torch.empty(len(rows), k, dtype=torch.int64)
        scores[known], found[known] = best(vectors[known], rows[known])
        bought, rows = self._buyers[:, 0] > 0, rows[~known]
        bought = bought if offered is None else bought & offered
        if seen is not None:  # in a graph of their own, where -1 has an empty row
            owners, items = seen.edges_of(rows.clamp_min(0))
            pairs = torch.stack([owners, items])[:, rows[owners] >= 0]
            seen = Graph.from_pairs(pairs, (len(rows), seen.shape[1]), norm=None)
        scores[~known], found[~known] = merged_topk(
            torch.ones(len(rows), 1, dtype=torch.float32),
            self._buyers,
            k,
            bought,
            seen,
            None,
            torch.arange(len(rows)),
        )
        return scores, found

    def similar(self, items: Tensor, k: int, offered: Tensor | None) -> tuple[Tensor, Tensor]:
        self.require_item_vectors()
        if lacking := items[~self.run.tables.known_items[items]].tolist():
            raise ValueError(
                f"item {self.run.item_ids[lacking[0]]!r} has no vector: "
                "it has no training likes and no features"
            )
        rows, units = torch.arange(len(items)), self.unit_items
        themselves = Graph.from_edges(rows, items, (len(items), len(units)), norm=None)
        return merged_topk(
            units[items],
            units,
            min(k, len(units)),
            self._with_vectors(offered),
            themselves,
            None,
            rows,
        )
