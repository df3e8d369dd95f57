"""Several processes that share out the columns of the ID tables, in place of the users.

Where a forward pass treats each column alone, it needs no message, and neither does the optimiser.
Only the rows that the loss reads are exchanged.
"""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from mmrec_fast._runtime.gather import take
from mmrec_fast._runtime.lookups import lookup
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.distributed import ProcessGroup, Shard
from mmrec_fast.models import Model, Output, Ranker, Rows, Settings
from mmrec_fast.models.base import Loss
from mmrec_fast.models.objective import Objective
from mmrec_fast.training.trainer import Trainer, build_model, load_weights

_FEWEST_COLUMNS = 16  # a cache line. With fewer, each process would mostly be reading edges.
_ROWS_AT_ONCE = 1 << 16


def shares_columns(model_type: type[Model], settings: Any, group: ProcessGroup) -> bool:
    if group.is_single or not (issubclass(model_type, Ranker) and model_type.by_columns):
        return False
    return settings.width % group.size == 0 and settings.width >= _FEWEST_COLUMNS * group.size


class _OwnUsers(Model):
    """What an evaluator expects of a model: this process's users, with all their columns."""

    def __init__(self, model: Model, shard: Shard) -> None:
        torch.nn.Module.__init__(self)
        self.model, self.shard = model, shard

    def tables(self) -> tuple[Tensor, Tensor]:
        (users, items), join = self.model.tables(), self.shard.group.join_columns
        is_own = self.shard.rows.mask().to(users.device)
        blocks = zip(users.split(_ROWS_AT_ONCE), is_own.split(_ROWS_AT_ONCE), strict=True)
        return torch.cat([join([block])[0][own] for block, own in blocks]), join([items])[0]


class ColumnTrainer(Trainer):
    """Its model has every user and edge, and a share of the columns. The loss of a batch is still
    shared out by users."""

    can_capture = False
    model: Ranker

    def __init__(
        self, model_type: type[Model], view: TrainingView, settings: Settings, device: torch.device
    ) -> None:
        super().__init__(model_type, view, settings, device)
        self.view = view
        self.own_objective = Objective(view, self.model.settings, device).to(device)
        self.own_positions = view.shard.rows.positions.to(device)

    def _build(self, model_type: type[Model], view: TrainingView) -> Model:
        model = build_model(model_type, view.unsharded, self.settings, self.device)
        for table in model.parameters():
            table.data = self.own_columns(table.data).contiguous()
        return model

    def own_columns(self, table: Tensor) -> Tensor:
        return table.tensor_split(self.shard.group.size, 1)[self.shard.group.rank]

    def _loss(self, batch: Tensor) -> tuple[Loss, Tensor | int]:
        """The processes' losses have the batch's loss as their mean, and count equal terms."""
        model, group = self.model, self.shard.group
        batch = model.ranking_objective.with_negatives(batch, self.seed)
        rows, terms = model.ranking_objective.rows_read(batch), model.terms(batch)
        assert rows.users is not None
        users, items = self._whole_rows(model(rows=rows) if model.takes_rows else model(), rows)

        own_users, own_rows = self.own_positions[batch[0]], self.own_positions[rows.users]
        own_batch = torch.cat([own_users[None], batch[1:]])[:, own_users >= 0]
        output = Output(take(users, (own_rows >= 0).nonzero()[:, 0]), items)
        loss = self.own_objective(
            output, own_batch, self.seed, Rows(own_rows[own_rows >= 0], rows.items)
        )
        # The penalty is of the whole batch, over this process's columns.
        loss = model.with_batch_l2(loss * (self.own_objective.terms(own_batch) / terms), batch)
        return group.size * loss, torch.as_tensor(terms).double() / group.size

    def _whole_rows(self, output: Output, rows: Rows) -> list[Tensor]:
        """These rows of the two tables, with every process's columns."""
        parts = [
            table if wanted is None or len(wanted) == len(table) else lookup(table, wanted)
            for table, wanted in zip(output[:2], rows, strict=True)
        ]
        return self.shard.group.join_columns(parts)

    def _backward(self, loss: Tensor, terms: Tensor | int) -> None:
        super()._backward(loss / self.shard.group.size, terms)

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[Model]:
        with super().evaluating() as model:
            yield _OwnUsers(model, self.shard)

    def averaged_model(self) -> Model:
        """It is sharded by users, as the rest of a job expects."""
        weights, view = self.weights(), self.view
        self.optimizer.state.clear()
        model = build_model(type(self.model), view, self.settings, self.device)
        load_weights(model, view.shard, weights)
        return model

    def _gather(
        self, state: Mapping[str, Tensor], sharded: Collection[str]
    ) -> Iterator[tuple[str, Tensor]]:
        for name, x in state.items():
            yield name, self.shard.group.join_columns([x.cpu()])[0] if x.dim() == 2 else x.cpu()

    def _select(self, state: Mapping[str, Tensor], sharded: Collection[str]) -> dict[str, Tensor]:
        return {name: self.own_columns(x) if x.dim() == 2 else x for name, x in state.items()}
