"""What the evaluators of both protocols have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from mmrec_fast.ops.sparse_topk import SparseTerm

Metrics = dict[str, float]


@dataclass(frozen=True)
class Population:
    """The users of one held-out split."""

    evaluated: Tensor  # their numbers, ascending
    left_out: int
    description: str

    def __len__(self) -> int:
        return len(self.evaluated)


class Evaluator(ABC):
    """Scores a user table and an item table on one or more named, held-out splits."""

    stopping_metric: ClassVar[str]  # for early stopping, by default; higher is better
    metric_names: ClassVar[Sequence[str]]  # in which K stands for a cutoff
    paired_metric: ClassVar[str]  # the one that `per_user` gives, for significance tests
    default_cutoffs: ClassVar[Sequence[int]]
    populations: dict[str, Population]

    @classmethod
    def metric_for(cls, wanted: str) -> str:
        """The metric that the setting `stop_on` names."""
        name = wanted.strip().lower()
        if name == "auto":
            return cls.stopping_metric
        if re.sub(r"@[1-9]\d{0,3}$", "@K", name) not in cls.metric_names:
            raise ValueError(
                f"stop_on must be auto or one of {', '.join(cls.metric_names)}, with a cutoff "
                f"below 10,000 for K, got {wanted!r}"
            )
        return name

    @abstractmethod
    def __call__(
        self,
        user_table: Tensor,
        item_table: Tensor,
        cutoffs: Sequence[int] = (),
        sparse: SparseTerm | None = None,
    ) -> dict[str, Metrics]:
        """Each split's metrics. They are empty for a split with no user to evaluate.

        A `sparse` term has a row for each row of the user table, or for every user.
        """

    @abstractmethod
    def per_user(
        self, split: str, user_table: Tensor, item_table: Tensor, sparse: SparseTerm | None = None
    ) -> Tensor:
        """The `paired_metric` of each user."""
