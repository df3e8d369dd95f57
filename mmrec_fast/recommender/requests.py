"""Answers a request that is in users' own IDs. Python, the command line and the server share this."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from mmrec_fast._runtime import checks
from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.ids import canonical_id
from mmrec_fast.recommender.diversity import diversified, pool_size
from mmrec_fast.recommender.ranking import Ranking
from mmrec_fast.recommender.reasons import reasons
from mmrec_fast.recommender.scoring import Queries, Scorer

Ids = Iterable[Any] | str | int
Filter = Mapping[str, Any]  # for each kept column, a value or several
UnknownUsers = Literal["error", "trending"]

_MOST_DIVERSE_ITEMS = 1000  # reranking takes the square of k


class UnknownIdError(ValueError):
    pass


def id_list(ids: Ids) -> list[Any]:
    """One ID or several, as a list."""
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    return [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else [*ids]


def number_of(name: str, known: Mapping[str, int]) -> int:
    """-1 for an unknown ID."""
    return known[name] if name in known else known.get(canonical_id(name), -1)


def unknown_id(kind: str, name: str, known: Mapping[str, int], hint: str = "") -> UnknownIdError:
    example = next(iter(known))
    return UnknownIdError(
        f"there is no {kind} {name!r} in this run (IDs look like {example!r}){hint}"
    )


def numbers_of_known(
    kind: str, names: list[str], known: Mapping[str, int], hint: str = ""
) -> list[int]:
    rows = [number_of(name, known) for name in names]
    if -1 in rows:
        raise unknown_id(kind, names[rows.index(-1)], known, hint)
    return rows


class Request:
    """What limits a list, checked once. It counts the unknown IDs that it leaves out."""

    def __init__(
        self,
        scorer: Scorer,
        k: int,
        *,
        allow: Ids | None = None,
        deny: Ids | None = None,
        filter: Filter | None = None,
        include_seen: bool = False,
        diversity: float = 0.0,
        explain: bool = False,
    ) -> None:
        scorer.run.require_tables()
        self.scorer, self.k = scorer, checks.whole_number("k", k, 1)
        self.include_seen, self.diversity, self.explain = include_seen, diversity, explain
        if not isinstance(diversity, numbers.Real) or not 0 <= diversity <= 1:
            raise ValueError(f"diversity must be a number from 0 to 1, got {diversity!r}")
        if diversity:
            scorer.require_item_vectors()
            checks.whole_number("with diversity, k", k, 1, _MOST_DIVERSE_ITEMS + 1)
        self.skipped: dict[str, int] = {}
        self.offered: Tensor | None = self._offered(allow, deny, filter)
        if self.offered is not None:  # so that no list is padded to the size of the catalogue
            self.k = min(self.k, max(1, int(np.count_nonzero(self.offered.numpy()))))

    def _known_items(self, name: str, ids: Ids | None, needs_one: bool = True) -> Tensor:
        names = [] if ids is None else [*map(str, id_list(ids))]
        known = self.scorer.item_numbers
        found = [number for item in names if (number := number_of(item, known)) >= 0]
        if names and not found and needs_one:
            raise unknown_id("item", names[0], known, f", and none of {name} is known")
        if len(found) < len(names):
            self.skipped[name] = len(names) - len(found)
        return torch.tensor(found, dtype=torch.int64)

    def _offered(self, allow: Ids | None, deny: Ids | None, filter: Filter | None) -> Tensor | None:
        if allow is None and deny is None and not filter:
            return None
        run = self.scorer.run
        offered = np.full(run.shape[1], allow is None)
        if allow is not None:
            offered[self._known_items("allow", allow).numpy()] = True
        if deny is not None:
            offered[self._known_items("deny", deny).numpy()] = False
        if filter:
            if not isinstance(filter, Mapping):
                raise ValueError(f'filter must be like {{"category": "shoes"}}, got {filter!r}')
            wanted = {name: id_list(values) for name, values in filter.items()}
            offered &= run.catalogue.matching(wanted, len(offered))
        return torch.from_numpy(offered)

    @property
    def _wanted(self) -> int:
        return pool_size(self.k) if self.diversity else self.k

    def _reranked(self, scores: Tensor, found: Tensor) -> tuple[Tensor, Tensor]:
        if not (self.diversity and len(found)):
            return scores, found
        return diversified(scores, found, self.scorer.unit_items, self.k, self.diversity)

    def top_k(self, queries: Queries) -> tuple[Tensor, Tensor]:
        return self._reranked(
            *self.scorer.top_k(queries, self._wanted, self.offered, self.include_seen)
        )

    def _ranking(self, scores: Tensor, found: Tensor, popular: list[bool], **more: Any) -> Ranking:
        run = self.scorer.run
        items = [[run.item_ids[item] for item in row if item >= 0] for row in found.tolist()]
        kept = [row[: len(ids)] for row, ids in zip(scores.tolist(), items, strict=True)]
        titles = [[*map(run.titles.get, row)] for row in items] if run.titles else None
        return Ranking(items, kept, popular, titles=titles, skipped=self.skipped, **more)

    def _for_queries(
        self, names: list[str | None], queries: Queries, histories: Iterable[tuple[Tensor, Tensor]]
    ) -> Ranking:
        """`histories` gives each query's likes and dislikes, and is read only to explain."""
        scores, found = self.top_k(queries)
        popular, because = (~queries.known).tolist(), None
        if self.explain:
            ids = self.scorer.run.item_ids
            because = [
                [
                    [ids[item] for item in why]
                    for why in reasons(self.scorer, *history, row[row >= 0])
                ]
                for history, row in zip(histories, found, strict=True)
            ]
        return self._ranking(scores, found, popular, queries=names, because=because)

    def for_history(self, history: Ids, dislikes: Ids | None) -> Ranking:
        history = id_list(history)
        liked = self._known_items("history", history)
        disliked = self._known_items("dislikes", dislikes, needs_one=not history)
        return self._for_queries([None], self.scorer.new_user(liked, disliked), [(liked, disliked)])

    def for_users(
        self,
        users: Ids,
        history: Ids | None = None,
        dislikes: Ids | None = None,
        unknown_users: UnknownUsers = "error",
    ) -> Ranking:
        if unknown_users not in ("error", "trending"):
            raise ValueError(f"unknown_users must be error or trending, got {unknown_users!r}")
        scorer, names = self.scorer, [*map(str, id_list(users))]
        if unknown_users == "trending":
            rows = [number_of(name, scorer.user_numbers) for name in names]
        else:
            fallback = option("unknown_users", "trending")
            hint = f". For a new user, give a history of items, or pass {fallback}."
            rows = numbers_of_known("user", names, scorer.user_numbers, hint)
        later = [
            self._known_items(*named, needs_one=False)
            for named in (("history", history), ("dislikes", dislikes))
        ]
        has_history = any(map(len, later)) or self.skipped.keys() & {"history", "dislikes"}
        if has_history and len(rows) != 1:
            raise ValueError(f"a history belongs to one user, but there are {len(rows):,}")

        def whole_history(row: int) -> Any:
            if row < 0:
                return later
            return [torch.cat(pair) for pair in zip(scorer.history_of(row), later, strict=True)]

        if any(map(len, later)):
            queries = (
                scorer.new_user(*later) if rows[0] < 0 else scorer.returning_user(rows[0], *later)
            )
        else:
            queries = scorer.users(torch.tensor(rows, dtype=torch.int64))
        return self._for_queries([*names], queries, map(whole_history, rows))

    def similar_to(self, items: Ids) -> Ranking:
        names = [*map(str, id_list(items))]
        rows = numbers_of_known("item", names, self.scorer.item_numbers)
        best = self.scorer.similar(
            torch.tensor(rows, dtype=torch.int64), self._wanted, self.offered
        )
        return self._ranking(
            *self._reranked(*best), [False] * len(rows), asked="item", queries=names
        )
