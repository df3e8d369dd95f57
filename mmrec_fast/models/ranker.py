"""What the top-k models share: their ID tables, their graph and their loss."""

import inspect
import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mmrec_fast._runtime import native
from mmrec_fast._runtime.lookups import lookup
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.base import IdTable, Loss, Model, UserTable
from mmrec_fast.models.objective import Objective, Output
from mmrec_fast.models.ranker_settings import RankerSettings
from mmrec_fast.models.settings import Settings

_ROWS_AT_ONCE = 1 << 16


class Ranker(Model):
    """A model with a user and an item ID table. A subclass writes `forward`, and may add to `loss`.

    Under several processes, `users` and the rows of `graph` are this process's alone.
    """

    settings_type: ClassVar[type[RankerSettings]] = RankerSettings
    distributable = True
    # Its parameters are all ID tables, and `forward` treats each of their columns alone. Several
    # processes may then share out the columns.
    by_columns: ClassVar[bool] = False
    takes_rows: ClassVar[bool] = False  # its own `forward` has that parameter
    # Of the ID tables, which are otherwise Xavier-uniform.
    initial_std: ClassVar[float | None] = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Neither short cut is inherited, since a subclass may read other rows or mix the columns."""
        super().__init_subclass__(**keywords)
        own = vars(cls)
        cls.by_columns = own.get("by_columns", False)
        asks = "forward" in own and "rows" in inspect.signature(cls.forward).parameters
        cls.takes_rows = asks and cls.ranking_loss is Ranker.ranking_loss

    def __init__(self, data: TrainingView, settings: RankerSettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        self.ranking_objective = Objective(data, settings, device)
        self._user_rows = data.shard.rows
        self.make_id_tables(data)

    def make_id_tables(self, data: TrainingView) -> None:
        self.users = self.user_table(self.settings.width)
        self.items = self.table(data.shape[1], self.settings.width)

    def id_rows(self, users: Tensor, items: Tensor) -> list[Tensor]:
        """What the setting `l2` penalises for these users and items."""
        return [lookup(self.users.weight, users), lookup(self.items.weight, items)]

    def user_table(self, width: int) -> nn.Embedding:
        """A new ID table with one row per user."""
        rows = self._random_rows(self._user_rows.numbers, self._user_rows.total, width)
        return UserTable.from_pretrained(rows, freeze=False)

    def table(self, count: int, width: int) -> nn.Embedding:
        """A new ID table for anything but users."""
        rows = self._random_rows(torch.arange(count), count, width)
        return IdTable.from_pretrained(rows, freeze=False)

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
        return self.ranking_objective.required_graph

    def forward(self) -> Output:
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def split_nodes(self, nodes: Tensor) -> Output:
        """From a table of the users and then the items, as on `TrainingView.node_graph`."""
        return Output(*nodes.split(self.graph.shape))

    def tables(self) -> tuple[Tensor, Tensor]:
        return self()[:2]

    def examples(self, data: Dataset) -> Tensor:
        return self.ranking_objective.examples(data)

    def examples_per_step(self, data: Dataset, settings: Settings) -> int:
        size = super().examples_per_step(data, settings)
        if self.settings.loss != "softmax":
            return size
        return math.ceil(data.shape[0] / math.ceil(data.train.shape[1] / size))

    def terms(self, batch: Tensor) -> Tensor | int:
        return self.ranking_objective.terms(batch)

    def loss(self, batch: Tensor, seed: Tensor) -> Loss:
        if not leaves_rows_out(self):
            return self.ranking_loss(Output(*self()), batch, seed)
        batch = self.ranking_objective.with_negatives(batch, seed)
        rows = self.ranking_objective.rows_read(batch)
        loss = self.ranking_objective(Output(*self(rows=rows)), batch, seed, rows)
        return self.with_batch_l2(loss, batch)

    def ranking_loss(self, output: Output, batch: Tensor, seed: Tensor) -> Tensor:
        """The loss that the setting `loss` names, of one forward pass."""
        batch = self.ranking_objective.with_negatives(batch, seed)
        return self.with_batch_l2(self.ranking_objective(output, batch, seed), batch)

    def with_batch_l2(self, loss: Tensor, batch: Tensor) -> Tensor:
        if not self.settings.l2 or self.settings.loss == "softmax":
            return loss
        return self.with_l2(loss, batch[0], self.ranking_objective.items_of(batch))

    def with_l2(self, loss: Tensor, users: Tensor, items: Tensor) -> Tensor:
        if not self.settings.l2:
            return loss
        rows = self.id_rows(self.ranking_objective.safe_users(users), items)
        return loss + _HalfSquares.apply(self.settings.l2 / max(1, len(users)), *rows)


def leaves_rows_out(model: Ranker) -> bool:
    """Whether a step asks `forward` for only the rows that its loss reads. That pays on the CPU,
    where nothing waits for their count, and on a graph that has every user."""
    if not model.takes_rows or model.graph.shard:
        return False
    return native.can_leave_rows_out(next(model.parameters()))


class _HalfSquares(torch.autograd.Function):
    """factor / 2 times the sum of the tables' squares, in one pass each way."""

    @staticmethod
    def forward(ctx: Any, factor: float, *tables: Tensor) -> Tensor:
        ctx.factor = factor
        ctx.save_for_backward(*tables)
        return torch.stack([x.flatten().dot(x.flatten()) for x in tables]).sum() * (factor / 2)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        slope = ctx.factor * grad
        return None, *(slope * x for x in ctx.saved_tensors)
