"""One choice of training rows, and a model that has been fitted to them."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from mmrec_fast._runtime.index_map import IndexMap
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.distributed import Shard
from mmrec_fast.evaluation import Evaluator, Metrics, make_evaluator
from mmrec_fast.evaluation.evaluator import Population
from mmrec_fast.models import Model
from mmrec_fast.nn import TwoViewEncoder
from mmrec_fast.recommender.new_items import Anchors, Placement
from mmrec_fast.recommender.run import Tables

MOST_VALIDATED_USERS = 20_000  # past this many, each epoch is validated on a fixed sample


class TrainingSet:
    """A dataset and the view of it that models train on. It takes their tables back to the dataset's
    numbers, where the items that were not trained are placed by their content."""

    def __init__(self, data: Dataset, view: TrainingView, device: torch.device) -> None:
        self.data, self.view, self.device = data, view, device
        # The rows of a model's user table, in the dataset's numbers.
        self.shard = Shard(view.shard.group, view.users.subset(view.shard.rows))
        self.cold_items = IndexMap.from_mask(~view.items.mask())
        self.known_items = view.items.mask()
        content = {}
        for name, modality in data.modalities.items():
            if len(rows := self.cold_items.select(modality.present_mask()).nonzero()[:, 0]):
                content[name] = (rows, modality.features[self.cold_items.numbers[rows]])
        self.placement = None
        if content:
            shape = (len(self.cold_items), data.shape[1])
            self.placement = Placement.of(self.anchors, content, shape)
            self.known_items[self.cold_items.numbers] = self.placement.placed()

    @cached_property
    def anchors(self) -> dict[str, Anchors]:
        trained = self.view.items.numbers
        return {name: Anchors.of(m, trained) for name, m in self.data.modalities.items()}

    def whole_item_table(self, trained: Tensor) -> Tensor:
        """A row for every item of the dataset, on the device of the model's table."""
        items = self.view.items.scatter(trained)
        if self.placement is not None:
            placed = self.placement.vectors(items.cpu())
            items[self.cold_items.numbers.to(items.device)] = placed.to(items.device)
        return items

    @cached_property
    def validator(self) -> Evaluator:
        """Scores each epoch. Items that only the test rows name must not affect it."""
        candidates = self.known_items.index_fill(0, self.data.valid[1], True)
        return make_evaluator(
            self.data.splits,
            self.data.shape,
            ["valid"],
            shard=self.shard,
            candidates=IndexMap.from_mask(candidates),
            most_users=MOST_VALIDATED_USERS,
            device=self.device,
        )

    def validate(self, user_table: Tensor, item_table: Tensor) -> Metrics:
        """The stopping metric of a model's own tables."""
        metrics = self.validator(user_table, self.whole_item_table(item_table), [20])["valid"]
        name = self.validator.stopping_metric
        return {name: metrics[name]}


@dataclass(frozen=True)
class FittedModel:
    """What is kept of a trained model. It is on the CPU, and has every process's users."""

    training_set: TrainingSet
    tables: Tables  # in the dataset's numbers
    weights: dict[str, Tensor]
    user_encoder: TwoViewEncoder | None

    @classmethod
    @torch.no_grad()
    def of(cls, model: Model, training_set: TrainingSet) -> Self:
        view = training_set.view
        weights = dict(view.shard.gather_state(model.state_dict(), model.sharded))
        # Some models' tables are their weights, which must not change with a recommender's tables.
        addresses = {parameter.data_ptr() for parameter in model.state_dict().values()}
        users, items = (
            table.detach().to("cpu", copy=table.data_ptr() in addresses)
            for table in model.eval().tables()
        )
        tables = Tables(
            training_set.shard.gather(users),
            training_set.whole_item_table(items),
            view.users.mask(),
            training_set.known_items,
        )
        return cls(training_set, tables, weights, copy.deepcopy(model.user_encoder()))

    def evaluate(self, *splits: str) -> tuple[dict[str, Metrics], dict[str, Population]]:
        data, shard = self.training_set.data, self.training_set.shard
        evaluator = make_evaluator(
            data.splits, data.shape, splits, shard=shard, device=self.training_set.device
        )
        metrics = evaluator(shard.rows.select(self.tables.users), self.tables.items)
        return metrics, evaluator.populations
