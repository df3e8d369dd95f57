"""What the top-k models share: their ID tables, their graph, and the three losses."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from mmrec_fast._runtime.gather import take
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.base import Loss, Model, UserTable
from mmrec_fast.models.content import Projection
from mmrec_fast.models.ranker_settings import RankerSettings
from mmrec_fast.models.settings import Settings
from mmrec_fast.nn import GraphModule
from mmrec_fast.ops import bpr_loss, sample_negatives, softmax_loss

_ROWS_AT_ONCE = 1 << 16


class Output(NamedTuple):
    """A forward pass. The loss is also taken over each modal table, times `modal_weight`."""

    users: Tensor
    items: Tensor
    modal: Sequence[Tensor | Projection] = ()  # a projection is run for the batch's items alone
    modal_weight: float = 0.0


class Ranker(Model):
    """A model with a user and an item ID table. A subclass writes `forward`, and may add to `loss`.

    Under several processes, `users` and the rows of `graph` are this process's alone.
    """

    settings_type: ClassVar[type[RankerSettings]] = RankerSettings
    distributable = True
    loss_weights: Tensor | None
    # Of the ID tables, which are otherwise Xavier-uniform.
    initial_std: ClassVar[float | None] = None

    def __init__(self, data: TrainingView, settings: RankerSettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        self.likes = GraphModule(data.train_graph(device, settings.half_life or 0.0))
        self.register_buffer("loss_weights", self._loss_weights(data, device), persistent=False)
        self._user_rows = data.shard.rows
        self.make_id_tables(data)

    def make_id_tables(self, data: TrainingView) -> None:
        self.users = self.user_table(self.settings.width)
        self.items = self.table(data.shape[1], self.settings.width)

    def id_rows(self, users: Tensor, items: Tensor) -> list[Tensor]:
        """What the setting `l2` penalises for these users and items."""
        return [take(self.users.weight, users), take(self.items.weight, items)]

    def user_table(self, width: int) -> nn.Embedding:
        """A new ID table with one row per user."""
        rows = self._random_rows(self._user_rows.numbers, self._user_rows.total, width)
        return UserTable.from_pretrained(rows, freeze=False)

    def table(self, count: int, width: int) -> nn.Embedding:
        """A new ID table for anything but users."""
        rows = self._random_rows(torch.arange(count), count, width)
        return nn.Embedding.from_pretrained(rows, freeze=False)

    def _loss_weights(self, view: TrainingView, device: torch.device) -> Tensor | None:
        """Of the graph's edges for the softmax, and of the `examples` for BPR."""
        half_life = self.settings.half_life or 0.0
        if self.settings.loss == "bce" or (weights := view.like_weights(half_life)) is None:
            return None
        if self.settings.loss == "softmax":
            return view.weighted_graph(device, half_life, None).weights()
        return weights[_lacks_an_item(view.all_users)[view.all_users.train[0]]]

    def _random_rows(self, rows: Tensor, count: int, width: int) -> Tensor:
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
        return table

    @property
    def graph(self) -> Any:
        """The training likes, with `norm="sym"`."""
        return self.likes.required_graph

    def forward(self) -> Output:
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def split_nodes(self, nodes: Tensor) -> Output:
        """From a table of the users and then the items, as on `TrainingView.node_graph`."""
        return Output(*nodes.split(self.graph.shape))

    def tables(self) -> tuple[Tensor, Tensor]:
        return self()[:2]

    def examples(self, data: Dataset) -> Tensor:
        """For the softmax, the users. For BPR, the likes, each with a number that its negative depends
        on. Users who have every item are left out. For BCE, all the ratings, each with its label."""
        if self.settings.loss == "bce":
            pairs = torch.cat([data.train, data.dislikes["train"]], 1)
            return torch.cat([pairs, (torch.arange(pairs.shape[1]) < data.train.shape[1])[None]])
        open_users = _lacks_an_item(data)
        if self.settings.loss == "softmax":
            return open_users.nonzero().T
        pairs = data.train[:, open_users[data.train[0]]]
        return torch.cat([pairs, torch.arange(pairs.shape[1])[None]])

    def examples_per_step(self, data: Dataset, settings: Settings) -> int:
        size = super().examples_per_step(data, settings)
        if self.settings.loss != "softmax":
            return size
        return math.ceil(data.shape[0] / math.ceil(data.train.shape[1] / size))

    def _safe(self, users: Tensor) -> Tensor:
        """A GPU reports a bad index later. Until then it must not be read through."""
        return users.clamp(0, self.graph.shape[0] - 1)

    def terms(self, batch: Tensor) -> Tensor | int:
        if self.settings.loss == "softmax":
            return self.graph.degrees(self._safe(batch[0])).sum()
        return batch.shape[1]

    def loss(self, batch: Tensor, seed: Tensor) -> Loss:
        return self.ranking_loss(self(), batch, seed)

    def ranking_loss(self, output: Output, batch: Tensor, seed: Tensor) -> Tensor:
        """The loss that the setting `loss` names, of one forward pass."""
        if not output.modal_weight:
            output = output._replace(modal=())
        objective = {"bpr": self._bpr, "softmax": self._softmax, "bce": self._bce}
        return objective[self.settings.loss](output, batch, seed)

    def with_l2(self, loss: Tensor, users: Tensor, items: Tensor) -> Tensor:
        if not self.settings.l2:
            return loss
        squares = sum(x.square().sum() for x in self.id_rows(self._safe(users), items))
        return loss + self.settings.l2 / 2 * squares / max(1, len(users))

    def _bce(self, output: Output, batch: Tensor, seed: Tensor) -> Tensor:
        users, items, labels = batch
        vectors = take(output.users, users)
        loss, *modal = (
            binary_cross_entropy((vectors * take(_as_table(table), items)).sum(1), labels)
            for table in (output.items, *output.modal)
        )
        return self.with_l2(loss + output.modal_weight * sum(modal), users, items)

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
        return self.with_l2(loss, users, batch_items)

    def _softmax(self, output: Output, batch: Tensor, seed: Tensor) -> Tensor:
        drawn = {"negatives": self.settings.negatives, "seed": seed, "weights": self.loss_weights}
        loss, *modal = (
            softmax_loss(output.users, _as_table(items), self.graph, batch[0], **drawn)
            for items in (output.items, *output.modal)
        )
        return loss + output.modal_weight * sum(modal) if modal else loss


def binary_cross_entropy(scores: Tensor, labels: Tensor) -> Tensor:
    """The mean, which is 0 for the empty batch that one of several processes may get."""
    total = binary_cross_entropy_with_logits(scores, labels.to(scores.dtype), reduction="sum")
    return total / max(1, len(labels))


def _lacks_an_item(data: Dataset) -> Tensor:
    return data.train[0].bincount(minlength=data.shape[0]) < data.shape[1]


def _as_table(modal: Tensor | Projection) -> Tensor:
    return modal() if isinstance(modal, Projection) else modal
