"""`Recommender`: a run's Python interface, in users' own IDs."""

import logging
import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from mmrec_fast._runtime.files import locked
from mmrec_fast.recommender.run import Run, Tables
from mmrec_fast.recommender.run_format import Revisions, destination, read_run, write_run
from mmrec_fast.recommender.scoring import Ids, Scorer, id_list

log = logging.getLogger(__name__)

_adding_items = threading.Lock()  # or one of two simultaneous additions would be lost


@dataclass(frozen=True)
class Ranking:
    """One row per query, best first. A row is shorter than k when fewer items are left."""

    items: list[list[str]]
    scores: list[list[float]]
    # True for a user with no known like. The scores are then the items' counts of likes.
    popular: list[bool]


def _ranking(run: Run, scores: Tensor, found: Tensor, known: Tensor) -> Ranking:
    items = [[run.item_ids[item] for item in row if item >= 0] for row in found.tolist()]
    kept = [row[: len(ids)] for row, ids in zip(scores.tolist(), items, strict=True)]
    popular = (~known).tolist()
    if any(popular):
        log.warning(
            "No like is known for %d of %d users, so they get popular items",
            sum(popular),
            len(popular),
        )
    return Ranking(items, kept, popular)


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

    def recommend(
        self,
        users: Ids,
        k: int = 10,
        *,
        allow: Ids | None = None,
        deny: Ids | None = None,
        include_seen: bool = False,
    ) -> Ranking:
        """Each user's best k items, leaving out what the user has unless `include_seen` is set."""
        scorer = self.scorer
        rows = scorer.look_up_users(users)
        best = scorer.for_users(rows, k, scorer.offered(allow, deny), include_seen)
        return _ranking(scorer.run, *best, scorer.run.tables.known_users[rows])

    def recommend_for(
        self,
        history: Ids,
        k: int = 10,
        *,
        dislikes: Ids = (),
        allow: Ids | None = None,
        deny: Ids | None = None,
        include_seen: bool = False,
    ) -> Ranking:
        """One row, for a new user who likes the items in `history` and not those in `dislikes`.

        The history is in order, with the latest item last.
        """
        scorer = self.scorer
        liked, disliked = scorer.look_up_items(history), scorer.look_up_items(dislikes)
        return _ranking(
            scorer.run,
            *scorer.for_history(liked, disliked, k, scorer.offered(allow, deny), include_seen),
        )

    def similar(
        self, items: Ids, k: int = 10, *, allow: Ids | None = None, deny: Ids | None = None
    ) -> Ranking:
        """For each item, the k others whose vectors are nearest by cosine."""
        scorer = self.scorer
        rows = scorer.look_up_items(items)
        best = scorer.similar(rows, k, scorer.offered(allow, deny))
        return _ranking(scorer.run, *best, scorer.run.tables.known_items[rows])

    def add_items(
        self,
        ids: Ids,
        features: Mapping[str, Any] | None = None,
        *,
        texts: Iterable[str | None] | None = None,
        images: Iterable[str | os.PathLike | None] | None = None,
        titles: Iterable[str | None] | None = None,
        device: str = "auto",
    ) -> None:
        """Places new items among the trained ones that are nearest in content. Nothing is retrained.

        `features` maps a modality to an array. It and the other arguments have one row per ID. A row
        of zeros, or None, is a missing value. Call `save` to keep the result.
        """
        from mmrec_fast.recommender.additions import add_from_rows

        with _adding_items:
            run = add_from_rows(
                self.scorer, id_list(ids), features or {}, texts, images, titles, device
            )
            self.scorer = Scorer(run)

    def export(
        self,
        path: str | os.PathLike,
        k: int = 10,
        *,
        allow: Ids | None = None,
        deny: Ids | None = None,
        include_seen: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Writes every user's top k to a .csv or .parquet file."""
        from mmrec_fast.recommender.export import export_top

        scorer = self.scorer
        export_top(scorer, path, k, scorer.offered(allow, deny), include_seen, overwrite)

    def export_embeddings(self, folder: str | os.PathLike, *, overwrite: bool = False) -> None:
        """Writes the vectors with their IDs, as .npy for faiss and as .csv and .parquet for databases."""
        from mmrec_fast.recommender.export import export_embeddings

        export_embeddings(self.run, folder, overwrite)

    def save(self, path: str | os.PathLike, *, overwrite: bool = False) -> None:
        with locked(destination(path), wait=True):
            write_run(self.run, path, overwrite, self.revisions)


def load(path: str | os.PathLike) -> Recommender:
    """Opens a run folder."""
    return Recommender(*read_run(path))
