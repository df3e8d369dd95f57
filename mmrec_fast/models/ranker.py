"""What the top-k models share: their ID tables, their graph, and the two losses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from mmrec_fast._runtime.gather import take
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.base import Model
from mmrec_fast.models.content import Projection
from mmrec_fast.models.settings import Settings, bounded
from mmrec_fast.nn import GraphModule
from mmrec_fast.ops import bpr_loss, sample_negatives, softmax_loss

# A step propagates the whole graph, so an epoch is linear only if its steps are bounded.
_SOFTMAX_STEPS = 19
_MOST_BPR_STEPS = 64
_BPR_BATCH = 2048
_ROWS_AT_ONCE = 1 << 16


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
    SPACE: ClassVar[dict[str, str]] = {"table_learning_rate": "0.001:0.05", "table_decay": "0.01:6"}
    BPR_RATE: ClassVar[float] = 1e-3  # of the ID tables, at a batch of 2,048

    batch_size: int | None = bounded(None, 1)
    learning_rate: float | None = bounded(None, 0)
    table_learning_rate: float | None = bounded(None, 0)
    loss: Literal["bpr", "softmax"] = "bpr"
    negatives: int = bounded(4096, 1)  # of the softmax; a smaller catalogue is taken whole
    l2: float = bounded(0.0, 0)  # on the ID rows of a batch
    width: int = bounded(64, 1)

    def for_data(self, data: Dataset) -> Self:
        """Rates follow the square root of the batch, as suits Adam."""
        likes, softmax = data.train.shape[1], self.loss == "softmax"
        usual = math.ceil(likes / _SOFTMAX_STEPS) if softmax else _BPR_BATCH
        automatic = usual if softmax else max(usual, math.ceil(likes / _MOST_BPR_STEPS))
        factor = math.sqrt(min(self.batch_size or automatic, max(likes, usual)) / usual)
        return self.decided(
            batch_size=automatic,
            learning_rate=_rounded(min(0.01, 1e-3 * factor)),
            table_learning_rate=_rounded(min(0.03, (0.02 if softmax else self.BPR_RATE) * factor)),
        )

    def first_decay(self, data: Dataset) -> float:
        """The guess is lower when users have more likes, since the data then constrains the tables.
        It is also lower for a narrow table, and for a small batch, whose noise shrinks Adam's steps."""
        likes = data.train.shape[1]
        per_user = likes / int(data.train[0].bincount().count_nonzero())
        noise = math.sqrt(min(self.batch_size or likes, likes) * _SOFTMAX_STEPS / likes)
        return _rounded(min(4, 11.5 / per_user**0.8) * noise * math.sqrt(self.width / 128))


@dataclass(frozen=True)
class SoftmaxSettings(RankerSettings):
    """Our own recipe: the softmax loss, a searched decay and averaged weights."""

    BPR_RATE: ClassVar[float] = 0.007

    loss: Literal["bpr", "softmax"] = "softmax"
    patience: int = bounded(5, 1)
    averaging: float = bounded(0.95, 0, 0.9999)
    momentum: float = bounded(0.5, 0, 0.9999)
    table_decay: float | None = bounded(None, 0)


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")


class Output(NamedTuple):
    """A forward pass. The loss is also taken over each modal table, times `modal_weight`."""

    users: Tensor
    items: Tensor
    modal: Sequence[Tensor | Projection] = ()  # a projection is run for the batch's items alone
    modal_weight: float = 0.0


class Ranker(Model):
    """A model with a user and an item ID table. A subclass writes `forward`.

    Under several processes, `users` and the rows of `graph` are this process's alone.
    """

    settings_type: ClassVar[type[RankerSettings]] = RankerSettings
    sharded = ("users.weight",)
    loss_weights: Tensor | None
    initial_std: ClassVar[float | None] = (
        None  # of the ID tables, which are otherwise Xavier-uniform
    )
    user_widths: ClassVar[int] = 1  # how many times `width` the user table is

    def __init__(self, data: TrainingView, settings: RankerSettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        self.settings: Any = settings
        self.likes = GraphModule(data.train_graph(device, settings.half_life or 0.0))
        self.register_buffer("loss_weights", self._loss_weights(data, device), persistent=False)
        users, items = data.all_users.shape
        self.users = self._table(data.shard.rows.numbers, users, settings.width * self.user_widths)
        self.items = self._table(torch.arange(items), items, settings.width)

    def _loss_weights(self, view: TrainingView, device: torch.device) -> Tensor | None:
        """Of the graph's edges for the softmax, and of the `examples` for BPR."""
        half_life = self.settings.half_life or 0.0
        if (weights := view.like_weights(half_life)) is None:
            return None
        if self.settings.loss == "softmax":
            return view.weighted_graph(device, half_life, None).weights()
        return weights[_lacks_an_item(view.all_users)[view.all_users.train[0]]]

    def _table(self, rows: Tensor, count: int, width: int) -> nn.Embedding:
        """These rows of a random table, which is the same for any number of processes."""
        bound, table = math.sqrt(6 / (count + width)), torch.empty(len(rows), width)
        for first in range(0, count, _ROWS_AT_ONCE):
            block = torch.empty(min(_ROWS_AT_ONCE, count - first), width)
            if self.initial_std:
                block.normal_(0, self.initial_std)
            else:
                block.uniform_(-bound, bound)
            mine = slice(*torch.searchsorted(rows, torch.tensor([first, first + len(block)])))
            table[mine] = block[rows[mine] - first]
        return nn.Embedding.from_pretrained(table, freeze=False)

    @property
    def graph(self) -> Any:
        """The training likes, with `norm="sym"`."""
        return self.likes.required_graph

    def forward(self) -> Output:
        raise NotImplementedError

    def tables(self) -> tuple[Tensor, Tensor]:
        return self()[:2]

    def examples(self, data: Dataset) -> Tensor:
        """For the softmax, the users. For BPR, the likes, each with a number that its negative depends
        on. Users who have every item are left out."""
        open_users = _lacks_an_item(data)
        if self.settings.loss == "softmax":
            return open_users.nonzero().T
        pairs = data.train[:, open_users[data.train[0]]]
        return torch.cat([pairs, torch.arange(pairs.shape[1])[None]])

    def examples_per_step(self, data: Dataset, settings: Settings) -> int:
        size = super().examples_per_step(data, settings)
        if self.settings.loss == "bpr":
            return size
        return math.ceil(data.shape[0] / math.ceil(data.train.shape[1] / size))

    def _safe(self, users: Tensor) -> Tensor:
        """A GPU reports a bad index later. Until then it must not be read through."""
        return users.clamp(0, self.graph.shape[0] - 1)

    def terms(self, batch: Tensor) -> Tensor | int:
        return (
            batch.shape[1]
            if self.settings.loss == "bpr"
            else self.graph.degrees(self._safe(batch[0])).sum()
        )

    def loss(self, batch: Tensor, seed: Tensor) -> Tensor:
        output: Output = self()
        if not output.modal_weight:
            output = output._replace(modal=())
        objective = self._bpr if self.settings.loss == "bpr" else self._softmax
        return objective(output, batch, seed)

    def _bpr(self, output: Output, batch: Tensor, seed: Tensor) -> Tensor:
        users, positives, numbers = batch
        negatives = sample_negatives(self.graph, users, seed, positions=numbers)
        batch_items = torch.cat([positives, negatives]).clamp(0, len(output.items) - 1)
        project_batch_only = len(batch_items) < len(output.items)
        modal_tables, deferred = [], []
        for modal in output.modal:
            if project_batch_only and isinstance(modal, Projection):
                deferred.append(modal)
            else:
                modal_tables.append(_as_table(modal))
        weight = output.modal_weight
        weights = None if self.loss_weights is None else self.loss_weights[numbers]
        loss = bpr_loss(
            output.users,
            output.items,
            users,
            positives,
            negatives,
            modal_tables=modal_tables,
            modal_weight=weight,
            weights=weights,
        )
        if deferred:
            first, *others = (project(batch_items) for project in deferred)
            positions = torch.arange(len(batch_items), device=batch_items.device).view(2, -1)
            loss = loss + weight * bpr_loss(
                output.users, first, users, *positions, modal_tables=others, weights=weights
            )
        if self.settings.l2:
            rows = (
                take(self.users.weight, self._safe(users)),
                take(self.items.weight, batch_items),
            )
            squares = sum(x.square().sum() for x in rows)
            loss = loss + self.settings.l2 / 2 * squares / max(1, len(users))
        return loss

    def _softmax(self, output: Output, batch: Tensor, seed: Tensor) -> Tensor:
        drawn = {"negatives": self.settings.negatives, "seed": seed, "weights": self.loss_weights}
        loss, *modal = (
            softmax_loss(output.users, _as_table(items), self.graph, batch[0], **drawn)
            for items in (output.items, *output.modal)
        )
        return loss + output.modal_weight * sum(modal) if modal else loss


def _lacks_an_item(data: Dataset) -> Tensor:
    return data.train[0].bincount(minlength=data.shape[0]) < data.shape[1]


def _as_table(modal: Tensor | Projection) -> Tensor:
    return modal() if isinstance(modal, Projection) else modal
