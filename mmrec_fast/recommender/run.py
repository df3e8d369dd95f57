"""`Run`: everything that a job leaves behind, as a plain value."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from mmrec_fast._runtime.pages import paged
from mmrec_fast.data.catalogue import Catalogue
from mmrec_fast.ops.sparse_topk import SparseRows, SparseTerm
from mmrec_fast.recommender.new_items import Anchors
from mmrec_fast.recommender.new_users import UserEncoder
from mmrec_fast.recommender.terms import Terms


class Tables(NamedTuple):
    """A row is `known` if it was trained, folded in or placed. The others are zero, and never served."""

    users: Tensor
    items: Tensor
    known_users: Tensor
    known_items: Tensor


class Score(NamedTuple):
    """All that ranks the items for each user."""

    tables: Tables
    sparse: SparseTerm | None = None

    def paged(self) -> "Score":
        """With large tables moved to files, while another model trains."""
        return self._replace(tables=Tables(*map(paged, self.tables)))


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    model: str
    settings: dict[str, Any]
    source: dict[str, Any]  # the data's fingerprint, split, encoders, columns and last date
    metrics: dict[str, Any]
    user_ids: list[str]
    item_ids: list[str]
    titles: dict[str, str]
    score: Score
    terms: Terms  # which the score already includes
    splits: dict[str, Tensor]
    with_repeats: dict[str, Tensor]  # a time split's held-out pairs, repeat purchases included
    user_encoder: UserEncoder
    anchors: dict[str, Anchors]
    weights: dict[str, Tensor]  # the model's own, with the numbers of the rows that it trained
    evaluated: Score | None  # the score behind `metrics`, once a refit or new items change it
    # Under a time split, the score behind the validation metrics. The other has learnt from those rows.
    validated: Score | None
    catalogue: Catalogue
    # Where the log has dates: each item's fading count of buyers, and how many steps back in its
    # user's history each trained like lies.
    recent_buyers: Tensor | None
    recency: SparseRows | None

    @property
    def tables(self) -> Tables:
        return self.score.tables

    @property
    def protocol(self) -> str:
        return "ratings" if "train_dislikes" in self.splits else "top-k"

    def require_tables(self) -> None:
        if self.source.get("scores_pairs_only"):
            raise ValueError(
                f"a {self.model} model scores given pairs, and has no user and item vectors. "
                "It can be evaluated and compared, but it cannot recommend or export."
            )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_ids), len(self.item_ids)
