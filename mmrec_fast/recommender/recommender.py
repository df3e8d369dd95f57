"""`Recommender`: a run's Python interface, in users' own IDs."""

import logging
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor

from mmrec_fast._runtime.defaults import cpu_by_default
from mmrec_fast._runtime.files import locked
from mmrec_fast.recommender.ranking import Ranking
from mmrec_fast.recommender.requests import Filter, Ids, Request, UnknownUsers, id_list
from mmrec_fast.recommender.run import Run, Tables
from mmrec_fast.recommender.run_format import Revisions, destination, read_run, write_run
from mmrec_fast.recommender.scoring import Scorer

log = logging.getLogger(__name__)

_adding_items = threading.Lock()  # or one of two simultaneous additions would be lost


def _warn_of_skipped(skipped: Mapping[str, int]) -> None:
    for name, count in skipped.items():
        log.warning("Left out %s unknown items of %s", f"{count:,}", name)


def _with_warnings(ranking: Ranking) -> Ranking:
    _warn_of_skipped(ranking.skipped)
    if count := sum(ranking.popular):
        log.warning(
            "No like is known for %d of %d users, so they get popular items",
            count,
            len(ranking.popular),
        )
    return ranking


class Recommender:
    """Made by `fit` and `load`.

    The methods that add items or export import their table readers and writers when first called,
    which keeps them out of a process that only recommends.
    """

    def __init__(self, run: Run, revisions: Revisions | None = None) -> None:
        # It is replaced and never changed, so a call that reads it once needs no lock.
        self.scorer = Scorer(run)
        self.revisions = revisions or {}

    def __repr__(self) -> str:
        run, test = self.run, self.metrics.get("test", {})
        figures = "".join(
            f", test {name}={test[name]:.4f}" for name in ("recall@20", "auc") if name in test
        )
        return f"Recommender({run.model}, users={run.shape[0]:,}, items={run.shape[1]:,}{figures})"

    @property
    def run(self) -> Run:
        return self.scorer.run

    @property
    def model(self) -> str:
        return self.run.model

    @property
    def settings(self) -> dict[str, Any]:
        return self.run.settings

    @property
    def metrics(self) -> dict[str, Any]:
        return self.run.metrics

    @property
    def user_ids(self) -> list[str]:
        return self.run.user_ids

    @property
    def item_ids(self) -> list[str]:
        return self.run.item_ids

    @property
    def titles(self) -> dict[str, str]:
        return self.run.titles

    @property
    def tables(self) -> Tables:
        return self.run.tables

    @property
    def user_embeddings(self) -> Tensor:
        return self.tables.users

    @property
    def item_embeddings(self) -> Tensor:
        return self.tables.items

    @cpu_by_default
    def recommend(
        self,
        users: Ids,
        k: int = 10,
        *,
        history: Ids | None = None,
        dislikes: Ids | None = None,
        unknown_users: UnknownUsers = "error",
        allow: Ids | None = None,
        deny: Ids | None = None,
        filter: Filter | None = None,
        include_seen: bool = False,
        diversity: float = 0.0,
        explain: bool = False,
    ) -> Ranking:
        """Each user's best k items, leaving out what the user has unless `include_seen` is set.

        For one user, `history` and `dislikes` add what has happened since training. `filter` is like
        {"category": "shoes"}. `diversity`, from 0 to 1, trades score for items that are less alike.
        `explain` names, in `because`, the items of the history that count most toward each one.
        """
        limits: dict[str, Any] = {
            "allow": allow,
            "deny": deny,
            "filter": filter,
            "include_seen": include_seen,
        }
        request = Request(self.scorer, k, diversity=diversity, explain=explain, **limits)
        return _with_warnings(request.for_users(users, history, dislikes, unknown_users))

    @cpu_by_default
    def recommend_for(
        self,
        history: Ids,
        k: int = 10,
        *,
        dislikes: Ids | None = None,
        allow: Ids | None = None,
        deny: Ids | None = None,
        filter: Filter | None = None,
        include_seen: bool = False,
        diversity: float = 0.0,
        explain: bool = False,
    ) -> Ranking:
        """One row, for a new user who likes the items in `history` and not those in `dislikes`.

        The history is in order, with the latest item last. The other keywords are as in `recommend`.
        """
        limits: dict[str, Any] = {
            "allow": allow,
            "deny": deny,
            "filter": filter,
            "include_seen": include_seen,
        }
        request = Request(self.scorer, k, diversity=diversity, explain=explain, **limits)
        return _with_warnings(request.for_history(history, dislikes))

    @cpu_by_default
    def similar(
        self,
        items: Ids,
        k: int = 10,
        *,
        allow: Ids | None = None,
        deny: Ids | None = None,
        filter: Filter | None = None,
        diversity: float = 0.0,
    ) -> Ranking:
        """For each item, the k others whose vectors are nearest by cosine."""
        request = Request(
            self.scorer, k, allow=allow, deny=deny, filter=filter, diversity=diversity
        )
        return _with_warnings(request.similar_to(items))

    @cpu_by_default
    def add_items(
        self,
        ids: Ids,
        features: Mapping[str, Any] | None = None,
        *,
        texts: Iterable[str | None] | None = None,
        images: Iterable[str | os.PathLike | None] | None = None,
        titles: Iterable[str | None] | None = None,
        columns: Mapping[str, Iterable[Any]] | None = None,
        update: bool = False,
        device: str = "auto",
    ) -> None:
        """Places new items among the trained ones that are nearest in content. Nothing is retrained.

        `features` maps a modality to an array, and `columns` a kept column to its values. They and the
        other arguments have one row per ID. A row of zeros, or None, is a missing value. With `update`,
        an ID may be in the run already. Call `save` to keep the result.
        """
        from mmrec_fast.recommender.additions import add_from_rows

        cells = {"texts": texts, "images": images, "titles": titles}
        with _adding_items:
            run = add_from_rows(
                self.scorer, id_list(ids), features, cells, columns or {}, update, device
            )
            self.scorer = Scorer(run)

    @cpu_by_default
    def export(
        self,
        path: str | os.PathLike,
        k: int = 10,
        *,
        allow: Ids | None = None,
        deny: Ids | None = None,
        filter: Filter | None = None,
        include_seen: bool = False,
        diversity: float = 0.0,
        overwrite: bool = False,
    ) -> None:
        """Writes every user's top k to a .csv or .parquet file."""
        from mmrec_fast.recommender.export import export_top

        request = Request(
            self.scorer,
            k,
            allow=allow,
            deny=deny,
            filter=filter,
            include_seen=include_seen,
            diversity=diversity,
        )
        _warn_of_skipped(request.skipped)
        export_top(request, path, overwrite)

    @cpu_by_default
    def export_embeddings(self, folder: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Writes the vectors with their IDs, as .npy for faiss and as .csv and .parquet for databases."""
        from mmrec_fast.recommender.export import export_embeddings

        export_embeddings(self.run, folder, overwrite)

    @cpu_by_default
    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        with locked(destination(path), wait=True):
            write_run(self.run, path, overwrite, self.revisions)


@cpu_by_default
def load(path: str | os.PathLike, *, mapped: bool = False) -> Recommender:
    """Reads a run folder. `mapped` leaves the tensors in their files until they are needed, which saves
    memory. Nothing may then write into those files, as `cp` would, while the recommender is in use."""
    return Recommender(*read_run(path, mapped=mapped))
