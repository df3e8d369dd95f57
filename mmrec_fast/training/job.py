"""`Job`: one model, with its settings, on one dataset."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch

from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.splits import hold_out_validation, split_dataset
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.distributed import SINGLE_PROCESS, ProcessGroup
from mmrec_fast.models import Model, Settings, model_named
from mmrec_fast.training.distributed import ShardedTrainer
from mmrec_fast.training.trainer import Trainer
from mmrec_fast.training.training_set import TrainingSet

log = logging.getLogger(__name__)

# By whether validation rows were held out, and whether the model encodes cold items.
SharedTrainingSets = dict[tuple[bool, bool], TrainingSet]


def dataset_for(model_type: type[Model], data: Dataset | Callable[[], Dataset] | Any) -> Dataset:
    """From a `Dataset`, a function that gives one, or what `load_dataset` takes."""
    if not isinstance(data, Dataset):
        from mmrec_fast.data.load import load_dataset

        data = data() if callable(data) else load_dataset(data, protocol=model_type.protocol)
    if data.protocol != model_type.protocol:
        data = split_dataset(data, model_type.protocol)
    if not data.train.shape[1]:
        raise ValueError("the data has no training rows")
    return data


@dataclass(frozen=True)
class Job:
    model: str
    data: Dataset
    settings: Settings  # with every automatic value decided, except a decay that is to be searched
    device: torch.device
    show_progress: bool | None = None
    memory_check: bool = True
    group: ProcessGroup = SINGLE_PROCESS
    # The jobs of a study share their training sets, and so their graphs. A lone job keeps none.
    shared: SharedTrainingSets | None = None

    @classmethod
    def create(
        cls, model: str, data: Dataset, settings: Settings, device: torch.device, **others: Any
    ) -> Self:
        return cls(model.lower(), data, settings.for_data(data), device, **others)

    @property
    def model_type(self) -> type[Model]:
        return model_named(self.model)

    @property
    def searches_decay(self) -> bool:
        return self.settings.table_decay is None

    @property
    def needs_holdout(self) -> bool:
        """Whether training rows must stand in for the validation rows that a given split lacks."""
        data = self.data
        return data.split == "given" and not data.counts["valid"] and not data.dislikes

    def description(self) -> dict[str, Any]:
        """What a run and a checkpoint store to identify their job."""
        source = {
            "fingerprint": self.data.fingerprint(),
            "split": self.data.split,
            "encoders": {  # without the probes, whose last digits differ from machine to machine
                name: {key: value for key, value in m.encoder.items() if key != "probe"}
                for name, m in self.data.modalities.items()
                if m.encoder
            },
            "min_rating": self.data.min_rating,
            "item_column": self.data.options.item_column,
            "searched": ["table_decay"] if self.searches_decay else [],
        }
        return {"model": self.model, "settings": asdict(self.settings), "source": source}

    def training_set_of(self, data: Dataset) -> TrainingSet:
        with_cold_items = self.model_type.encodes_cold_items
        view = TrainingView.of(data, with_cold_items=with_cold_items, group=self.group)
        return TrainingSet(data, view, self.device)

    def training_set(self, *, holdout: bool) -> TrainingSet:
        """Of the job's training rows, or with `holdout`, of nine tenths of them."""
        made = {} if self.shared is None else self.shared
        key = (holdout, self.model_type.encodes_cold_items)
        if key not in made:
            if holdout:
                log.info("There are no validation rows, so some training rows stand in for them")
            made[key] = self.training_set_of(
                hold_out_validation(self.data) if holdout else self.data
            )
        return made[key]

    def trainer(self, training_set: TrainingSet, table_decay: float) -> Trainer:
        trainer_type = Trainer if self.group.is_single else ShardedTrainer
        settings = self.settings.decided(table_decay=table_decay)
        return trainer_type(self.model_type, training_set.view, settings, self.device)
