"""The settings that the models with ID tables share, and the rules for their automatic values."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.models.settings import NO_TERMS, Settings, bounded

# A step propagates the whole graph, so an epoch is linear only if its steps are bounded.
_SOFTMAX_STEPS = 19
_MOST_BPR_STEPS = 64
_BPR_BATCH = 2048

LossName = Literal["bpr", "softmax", "bce"]


@dataclass(frozen=True)
class RankerSettings(Settings):
    PAPER: ClassVar[dict[str, Any]] = {
        "loss": "bpr",
        "batch_size": 2048,
        "learning_rate": 1e-3,
        "table_learning_rate": 1e-3,
        "table_decay": 0.0,
        "averaging": 0.0,
        "momentum": 0.9,
        "patience": 20,
    }
    RATINGS: ClassVar[dict[str, Any]] = NO_TERMS | {
        "loss": "bce",
        "patience": 5,
        "averaging": 0.95,
        "table_decay": None,
        "l2": 0.0,
    }
    SPACE: ClassVar[dict[str, str]] = {"table_learning_rate": "0.001:0.05", "table_decay": "0.01:6"}
    BPR_RATE: ClassVar[float] = 1e-3  # of the ID tables, at a batch of 2,048

    batch_size: int | None = bounded(None, 1)
    learning_rate: float | None = bounded(None, 0)
    table_learning_rate: float | None = bounded(None, 0)
    loss: LossName = "bpr"
    negatives: int = bounded(4096, 1)  # of the softmax; a smaller catalogue is taken whole
    l2: float = bounded(0.0, 0)  # on the ID rows of a batch
    width: int = bounded(64, 1)

    def for_data(self, data: Dataset) -> Self:
        """Rates follow the square root of the batch, as suits Adam."""
        if self.loss == "bce":
            return self._for_ratings(data)
        likes, softmax = data.train.shape[1], self.loss == "softmax"
        usual = math.ceil(likes / _SOFTMAX_STEPS) if softmax else _BPR_BATCH
        automatic = usual if softmax else max(usual, math.ceil(likes / _MOST_BPR_STEPS))
        factor = math.sqrt(min(self.batch_size or automatic, max(likes, usual)) / usual)
        return self.decided(
            batch_size=automatic,
            learning_rate=_rounded(min(0.01, 1e-3 * factor)),
            table_learning_rate=_rounded(min(0.03, (0.02 if softmax else self.BPR_RATE) * factor)),
        )

    def _for_ratings(self, data: Dataset) -> Self:
        if not data.dislikes:
            raise ValueError(
                f"loss=bce learns from dislikes too, so it needs {option('protocol', 'ratings')}"
            )
        return self.decided(
            batch_size=max(_BPR_BATCH, math.ceil(data.counts["train"] / _SOFTMAX_STEPS)),
            learning_rate=0.005,
            table_learning_rate=0.02,
        )

    def first_decay(self, data: Dataset) -> float:
        """The guess is lower when users have more likes, since the data then constrains the tables.
        It is also lower for a narrow table, and for a small batch, whose noise shrinks Adam's steps."""
        if self.loss == "bce":  # items with few ratings are soon memorised
            rated = data.rated_in_training[1]
            return _rounded(min(3, max(0.8, 10 * len(rated.unique()) / len(rated))))
        likes = data.train.shape[1]
        per_user = likes / int(data.train[0].bincount().count_nonzero())
        noise = math.sqrt(min(self.batch_size or likes, likes) * _SOFTMAX_STEPS / likes)
        return _rounded(min(4, 11.5 / per_user**0.8) * noise * math.sqrt(self.width / 128))


@dataclass(frozen=True)
class SoftmaxSettings(RankerSettings):
    """Our own recipe: the softmax loss, a searched decay, averaged weights and rounded products."""

    EARLIER: ClassVar[dict[str, Any]] = {"rounded_products": False}
    BPR_RATE: ClassVar[float] = 0.007

    loss: LossName = "softmax"
    patience: int = bounded(5, 1)
    averaging: float = bounded(0.95, 0, 0.9999)
    momentum: float = bounded(0.5, 0, 0.9999)
    table_decay: float | None = bounded(None, 0)
    rounded_products: bool = True


@dataclass(frozen=True)
class FixedDecaySettings(SoftmaxSettings):
    """That recipe for the published baselines, with one fixed decay."""

    table_decay: float | None = bounded(1.0, 0)


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")
