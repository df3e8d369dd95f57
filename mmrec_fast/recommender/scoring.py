"""Top-k over a run's tables, in user and item numbers."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from mmrec_fast._runtime import checks
from mmrec_fast._runtime.index_map import IndexMap, renumber
from mmrec_fast.data.history import History
from mmrec_fast.data.ids import canonical_id
from mmrec_fast.data.interactions import SPLIT_NAMES
from mmrec_fast.graph import Graph
from mmrec_fast.ops import topk
from mmrec_fast.ops.sparse_topk import SparseTerm, sparse_topk
from mmrec_fast.recommender.new_users import encode_users
from mmrec_fast.recommender.run import Run
from mmrec_fast.recommender.terms import Terms, sparse_term, user_table, without_trend

Ids = Iterable[Any] | str | int


def id_list(ids: Ids) -> list[Any]:
    """One ID or several, as a list."""
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    return [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else [*ids]


def numbers_of(ids: list[str]) -> dict[str, int]:
    """A run may have been stored with IDs such as 11.0, which are found by either spelling."""
    numbers = {name: number for number, name in enumerate(ids)}
    for number, name in enumerate(ids):
        if "." in name or "+" in name:
            numbers.setdefault(canonical_id(name), number)
    return numbers


def _look_up(ids: Ids, numbers: Mapping[str, int], kind: str, hint: str = "") -> Tensor:
    names = [name if name in numbers else canonical_id(name) for name in map(str, id_list(ids))]
    try:
        return torch.tensor([numbers[name] for name in names], dtype=torch.int64)
    except KeyError as error:
        raise ValueError(
            f"there is no {kind} {error} in this run (IDs look like {next(iter(numbers))!r}){hint}"
        ) from None


class Candidates:
    """The items that may be offered, with their rows of an item table."""

    def __init__(self, table: Tensor, offered: Tensor) -> None:
        self.items = IndexMap.from_mask(offered)
        self.table = self.items.select(table)

    def top_k(
        self,
        queries: Tensor,
        k: int,
        exclude: Tensor | None,
        sparse: SparseTerm | None = None,
        sparse_rows: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Scores and item numbers, as from `topk`. `exclude` holds pairs of a query and an item."""
        mask, k = None, max(1, min(k, len(self.table)))
        if exclude is not None:
            shape = (len(queries), len(self.table))
            mask = Graph.from_pairs(renumber(exclude, columns=self.items), shape, norm=None)
        if sparse is None or sparse_rows is None:
            scores, found = topk(queries, self.table, k, mask)
        else:
            positions = None if self.items.is_identity else self.items.positions
            scores, found = sparse_topk(
                queries, self.table, k, sparse, sparse_rows, positions=positions, exclude=mask
            )
        if self.items.is_identity or not len(self.items):
            return scores, found
        return scores, torch.where(found >= 0, self.items.numbers[found], -1)


class _Queries(NamedTuple):
    vectors: Tensor
    known: Tensor
    exclude: Tensor | None  # pairs of a query and an item
    sparse: SparseTerm | None
    sparse_rows: Tensor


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

    @cached_property
    def seen(self) -> Graph:
        """Each user's items from every split, liked or not."""
        return Graph.from_pairs(
            torch.cat([*self.run.splits.values()], 1), self.run.shape, norm=None
        )

    @cached_property
    def _catalogue(self) -> Candidates:
        return Candidates(self.run.tables.items, self.run.tables.known_items)

    @cached_property
    def _like_counts(self) -> Tensor:
        liked = torch.cat([self.run.splits[name][1] for name in SPLIT_NAMES])
        return liked.bincount(minlength=len(self.run.item_ids)).float()

    @cached_property
    def _item_vectors(self) -> Tensor:
        return without_trend(self.run.tables.items, self.run.terms).contiguous()

    @cached_property
    def _item_mean(self) -> Tensor:
        return self._item_vectors[self.run.weights["trained_items"]].mean(0)

    @cached_property
    def _unit_items(self) -> Tensor:
        return normalize(self._item_vectors)

    def look_up_users(self, ids: Ids) -> Tensor:
        return _look_up(
            ids, self.user_numbers, "user", ". For a new user, give a history of items."
        )

    def look_up_items(self, ids: Ids) -> Tensor:
        return _look_up(ids, self.item_numbers, "item")

    def has_vector(self, item: str) -> bool:
        number = self.item_numbers.get(item)
        return number is not None and bool(self.run.tables.known_items[number])

    def offered(self, allow: Ids | None, deny: Ids | None) -> Tensor | None:
        if allow is None and deny is None:
            return None
        offered = torch.full((len(self.run.item_ids),), allow is None)
        if allow is not None:
            offered[self.look_up_items(allow)] = True
        if deny is not None:
            offered[self.look_up_items(deny)] = False
        return offered

    def _top_k(self, queries: _Queries, k: int, offered: Tensor | None) -> tuple[Tensor, Tensor]:
        """A query that is not `known` gets the most liked items, with their counts as scores."""
        self.run.require_tables()
        k, tables = checks.whole_number("k", k, 1), self.run.tables
        known, exclude = queries.known, queries.exclude
        if offered is None:
            candidates = self._catalogue
        else:
            candidates = Candidates(tables.items, offered & tables.known_items)
        scores, found = candidates.top_k(
            queries.vectors, k, exclude, queries.sparse, queries.sparse_rows
        )
        if known.all():
            return scores, found

        unknown, liked = IndexMap.from_mask(~known), self._like_counts > 0
        popular = Candidates(
            self._like_counts[:, None], liked if offered is None else liked & offered
        )
        exclude = None if exclude is None else renumber(exclude, rows=unknown)
        counts, items = popular.top_k(torch.ones(len(unknown), 1), found.shape[1], exclude)
        missing = (0, found.shape[1] - items.shape[1])
        scores[unknown.numbers] = pad(counts, missing, value=-torch.inf)
        found[unknown.numbers] = pad(items, missing, value=-1)
        return scores, found

    def for_users(
        self, users: Tensor, k: int, offered: Tensor | None, include_seen: bool
    ) -> tuple[Tensor, Tensor]:
        tables = self.run.tables
        exclude = None if include_seen else torch.stack(self.seen.edges_of(users))
        queries = _Queries(
            tables.users[users], tables.known_users[users], exclude, self.run.score.sparse, users
        )
        return self._top_k(queries, k, offered)

    def for_history(
        self, liked: Tensor, disliked: Tensor, k: int, offered: Tensor | None, include_seen: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For one new user, whose `liked` items are in order, oldest first. The third result says
        whether any of the items gave the user a vector."""
        run, items, known_items = self.run, self._item_vectors, self.run.tables.known_items
        likes, dislikes = (torch.stack([torch.zeros_like(x), x]) for x in (liked, disliked))
        vector, known = encode_users(run.user_encoder, items, known_items, likes, dislikes, count=1)
        sparse = None
        if run.terms != Terms():
            history = History.of_sequence(liked[known_items[liked]], len(items))
            vector = user_table(run.terms, history, vector, items, self._item_mean)
            sparse = sparse_term(
                run.terms, history, run.score.sparse.links if run.score.sparse else None
            )
        exclude = None if include_seen else torch.cat([likes, dislikes], 1)
        queries = _Queries(vector, known, exclude, sparse, torch.zeros(1, dtype=torch.int64))
        return *self._top_k(queries, k, offered), known

    def similar(self, items: Tensor, k: int, offered: Tensor | None) -> tuple[Tensor, Tensor]:
        self.run.require_tables()
        known = self.run.tables.known_items
        if not self._item_mean.any() and not self._item_vectors.any():
            raise ValueError(f"a {self.run.model} model has no item vectors to compare")
        if lacking := items[~known[items]].tolist():
            raise ValueError(
                f"item {self.run.item_ids[lacking[0]]!r} has no vector: "
                "it has no training likes and no features"
            )
        candidates = Candidates(self._unit_items, known if offered is None else known & offered)
        themselves = torch.stack([torch.arange(len(items)), items])
        return candidates.top_k(self._unit_items[items], checks.whole_number("k", k, 1), themselves)
