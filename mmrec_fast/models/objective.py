"""The three losses that a `Ranker` can train with."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from mmrec_fast._runtime.gather import take
from mmrec_fast._runtime.index_map import positions_in
from mmrec_fast._runtime.lookups import lookup
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.content import Projection
from mmrec_fast.models.ranker_settings import RankerSettings
from mmrec_fast.nn import GraphModule
from mmrec_fast.ops import bpr_loss, sample_negatives, softmax_loss


class Output(NamedTuple):
    """A forward pass. The loss is also taken over each modal table, times `modal_weight`."""

    users: Tensor
    items: Tensor
    modal: Sequence[Tensor | Projection] = ()  # a projection is run for the batch's items alone
    modal_weight: float = 0.0


class Rows(NamedTuple):
    """The users and the items that a loss will read, in ascending order. None stands for all.

    Each of the two tables of an `Output` may have only these rows, or else all its rows.
    """

    users: Tensor | None = None
    items: Tensor | None = None

    def of_items(self, table: Tensor) -> Tensor:
        return table if self.items is None else lookup(table, self.items)


ALL_ROWS = Rows()


class Objective(GraphModule):
    """The loss that the setting `loss` names. Its graph is the training likes, with `norm="sym"`."""

    weights: Tensor | None  # of the graph's edges for the softmax, and of the examples for BPR

    def __init__(self, data: TrainingView, settings: RankerSettings, device: torch.device) -> None:
        half_life = settings.half_life or 0.0
        super().__init__(data.train_graph(device, half_life))
        self.settings = settings
        weights = None if settings.loss == "bce" else data.like_weights(half_life)
        if weights is not None and settings.loss == "softmax":
            weights = data.weighted_graph(device, half_life, None).weights()
        elif weights is not None:
            weights = weights[_lacks_an_item(data.all_users)[data.all_users.train[0]]]
        self.register_buffer("weights", weights, persistent=False)

    def examples(self, data: Dataset) -> Tensor:
        """For the softmax, the users. For BPR, the likes, each with a number that its negative depends
        on. Users who have every item are left out. For BCE, all the ratings, each with its label."""
        if self.settings.loss == "bce":
            pairs = data.rated_in_training
            return torch.cat([pairs, (torch.arange(pairs.shape[1]) < data.train.shape[1])[None]])
        open_users = _lacks_an_item(data)
        if self.settings.loss == "softmax":
            return open_users.nonzero().T
        pairs = data.train[:, open_users[data.train[0]]]
        return torch.cat([pairs, torch.arange(pairs.shape[1])[None]])

    def safe_users(self, users: Tensor) -> Tensor:
        """A GPU reports a bad index later. Until then it must not be read through."""
        return users.clamp(0, self.required_graph.shape[0] - 1)

    def terms(self, batch: Tensor) -> Tensor | int:
        if self.settings.loss == "softmax":
            return self.required_graph.degrees(self.safe_users(batch[0])).sum()
        return batch.shape[1]

    def with_negatives(self, batch: Tensor, seed: Tensor) -> Tensor:
        """A batch for BPR gets its negatives as a fourth row. The methods below need them."""
        if self.settings.loss != "bpr" or len(batch) > 3:
            return batch
        negatives = sample_negatives(self.required_graph, batch[0], seed, positions=batch[2])
        return torch.cat([batch, negatives[None]])

    def items_of(self, batch: Tensor) -> Tensor:
        """Its liked or rated items, and then any negatives."""
        return batch[1::2].flatten().clamp(0, self.required_graph.shape[1] - 1)

    def rows_read(self, batch: Tensor) -> Rows:
        """It waits for the device."""
        user_count, item_count = self.required_graph.shape
        users = _distinct(self.safe_users(batch[0]), user_count)
        if self.settings.loss == "softmax":
            return Rows(users)
        return Rows(users, _distinct(self.items_of(batch), item_count))

    def forward(self, output: Output, batch: Tensor, seed: Tensor, rows: Rows = ALL_ROWS) -> Tensor:
        user_count, item_count = self.required_graph.shape
        user_rows = _rows_held(output.users, rows.users, user_count)
        item_rows = _rows_held(output.items, rows.items, item_count)
        if not output.modal_weight:
            output = output._replace(modal=())
        if self.settings.loss == "softmax":
            return self._softmax(output, batch[0], seed, user_rows)
        batch = batch.clone()
        if user_rows is not None:
            batch[0] = take(positions_in(user_rows, user_count), batch[0])
        if item_rows is not None:
            batch[1::2] = take(positions_in(item_rows, item_count), batch[1::2])
            modal = [
                m(item_rows) if isinstance(m, Projection) else rows.of_items(m)
                for m in output.modal
            ]
            output = output._replace(modal=modal)
        return self._bpr(output, batch) if self.settings.loss == "bpr" else self._bce(output, batch)

    def _bce(self, output: Output, batch: Tensor) -> Tensor:
        users, items, labels = batch
        vectors = lookup(output.users, users)
        loss, *modal = (
            binary_cross_entropy((vectors * lookup(_as_table(table), items)).sum(1), labels)
            for table in (output.items, *output.modal)
        )
        return loss + output.modal_weight * sum(modal)

    def _bpr(self, output: Output, batch: Tensor) -> Tensor:
        users, positives, numbers, negatives = batch
        project_batch_only = 2 * len(users) < len(output.items)
        modal_tables, deferred = [], []
        for modal in output.modal:
            if project_batch_only and isinstance(modal, Projection):
                deferred.append(modal)
            else:
                modal_tables.append(_as_table(modal))
        weight = output.modal_weight
        weights = None if self.weights is None else self.weights[numbers]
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
        if not deferred:
            return loss
        items = self.items_of(batch)
        first, *others = (project(items) for project in deferred)
        places = torch.arange(len(items), device=items.device).view(2, -1)
        return loss + weight * bpr_loss(
            output.users, first, users, *places, modal_tables=others, weights=weights
        )

    def _softmax(self, output: Output, users: Tensor, seed: Tensor, rows: Tensor | None) -> Tensor:
        drawn = {
            "negatives": self.settings.negatives,
            "seed": seed,
            "weights": self.weights,
            "rows": rows,
        }
        loss, *modal = (
            softmax_loss(output.users, _as_table(items), self.required_graph, users, **drawn)  # type: ignore[arg-type]
            for items in (output.items, *output.modal)
        )
        return loss + output.modal_weight * sum(modal) if modal else loss


def binary_cross_entropy(scores: Tensor, labels: Tensor) -> Tensor:
    """The mean, which is 0 for the empty batch that one of several processes may get."""
    total = binary_cross_entropy_with_logits(scores, labels.to(scores.dtype), reduction="sum")
    return total / max(1, len(labels))


def _rows_held(table: Tensor, wanted: Tensor | None, count: int) -> Tensor | None:
    """The rows that a table of an `Output` has, or None if it has all `count`."""
    if wanted is None or len(table) >= count:
        return None
    if len(table) != len(wanted):
        raise ValueError(
            f"forward must return the {len(wanted):,} rows that it was asked for, or all {count:,}, "
            f"got a table of {len(table):,}"
        )
    return wanted


def _distinct(numbers: Tensor, count: int) -> Tensor:
    """`numbers.unique()` without its sort, for numbers below `count`."""
    return numbers.new_zeros(count, dtype=torch.bool).index_fill_(0, numbers, True).nonzero()[:, 0]


def _lacks_an_item(data: Dataset) -> Tensor:
    return data.train[0].bincount(minlength=data.shape[0]) < data.shape[1]


def _as_table(modal: Tensor | Projection) -> Tensor:
    return modal() if isinstance(modal, Projection) else modal
