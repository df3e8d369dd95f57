"""`Job`: one model, with its settings, on one dataset."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch

from mmrec_fast._runtime.cache import digest
from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.splits import hold_out_validation, split_dataset
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.distributed import SINGLE_PROCESS, ProcessGroup
from mmrec_fast.models import Model, Ranker, Settings, model_named
from mmrec_fast.models.baselines import Baseline
from mmrec_fast.models.settings import NO_TERMS
from mmrec_fast.recommender.run import Run
from mmrec_fast.training.checkpoint import Trial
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
    reports_baseline: bool = True
    start: Run | None = None  # an earlier run to start from, in place of any search
    group: ProcessGroup = SINGLE_PROCESS
    # The jobs of a study share their training sets, and so their graphs. A lone job keeps none.
    shared: SharedTrainingSets | None = None

    @classmethod
    def create(
        cls, model: str, data: Dataset, settings: Settings, device: torch.device, **others: Any
    ) -> Self:
        model_type = model_named(model)
        if getattr(model_type, "needs_dates", False) and not data.is_dated:
            raise ValueError(
                f"{model} needs dates, and a split by them. Name their column with {option('time_column')}."
            )
        if data.protocol != "top-k" and any(
            getattr(settings, n) != off for n, off in NO_TERMS.items()
        ):
            raise ValueError(f"{', '.join(NO_TERMS)} are for top-k models, and not for {model}")
        if not data.is_dated or not issubclass(model_type, Ranker):
            settings = settings.decided(half_life=0.0)
        return cls(model.lower(), data, settings.for_data(data), device, **others)

    @property
    def model_type(self) -> type[Model]:
        return model_named(self.model)

    @property
    def searches_decay(self) -> bool:
        return self.settings.table_decay is None

    @property
    def searches_half_life(self) -> bool:
        return self.settings.half_life is None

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
            "searched": [
                n for n in ("table_decay", "half_life") if getattr(self.settings, n) is None
            ],
            "events": self.data.events_digest(),
            "started_from": self.start and digest(self.start.tables.items),
        }
        return {"model": self.model, "settings": asdict(self.settings), "source": source}

    def study_key(self) -> dict[str, Any]:
        """The description, without the entries that say that a feature is unused. A study stores a
        digest of this, which must stay the same when a release adds such a feature."""
        key = self.description()
        key["settings"] = {
            n: v for n, v in key["settings"].items() if n not in NO_TERMS or v != NO_TERMS[n]
        }
        rows = self.data.interactions
        uses_dates = self.data.is_dated and (
            key["settings"].keys() & NO_TERMS or issubclass(self.model_type, Baseline)
        )
        if not uses_dates and (rows is None or rows.weights is None):
            del key["source"]["events"]
        del key["source"]["started_from"]
        return key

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

    def settings_of(self, trial: Trial) -> Settings:
        return self.settings.decided(table_decay=trial.table_decay, half_life=trial.half_life)

    def trainer(self, training_set: TrainingSet, trial: Trial) -> Trainer:
        trainer_type = Trainer if self.group.is_single else ShardedTrainer
        return trainer_type(
            self.model_type, training_set.view, self.settings_of(trial), self.device
        )
