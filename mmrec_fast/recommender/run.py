"""`Run`: everything that a job leaves behind, as a plain value."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from mmrec_fast.recommender.new_items import Anchors
from mmrec_fast.recommender.new_users import UserEncoder


class Tables(NamedTuple):
    """A row is `known` if it was trained, folded in or placed. The others are zero, and never served."""

    users: Tensor
    items: Tensor
    known_users: Tensor
    known_items: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    model: str
    settings: dict[str, Any]
    source: dict[str, Any]  # the data's fingerprint, its split and its encoders
    metrics: dict[str, Any]
    user_ids: list[str]
    item_ids: list[str]
    titles: dict[str, str]
    tables: Tables
    splits: dict[str, Tensor]
    user_encoder: UserEncoder
    anchors: dict[str, Anchors]
    weights: dict[str, Tensor]  # the model's own, with the numbers of the rows that it trained
    evaluated: Tables | None  # the tables behind `metrics`, once a refit or new items change them

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_ids), len(self.item_ids)
