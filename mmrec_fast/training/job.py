"""`Job`: one model, with its settings, on one dataset."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch

from mmrec_fast._runtime.cache import digest
from mmrec_fast._runtime.defaults import require_float32_by_default
from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.options import DataOptions
from mmrec_fast.data.splits import hold_out_validation, split_dataset
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.distributed import SINGLE_PROCESS, ProcessGroup
from mmrec_fast.evaluation.ranking import RankingEvaluator
from mmrec_fast.evaluation.ratings import RatingEvaluator
from mmrec_fast.models import Model, ModelChoice, Ranker, Settings, model_named, name_of
from mmrec_fast.models.baselines import Baseline
from mmrec_fast.models.settings import IMPLIED, NO_TERMS
from mmrec_fast.recommender.run import Run
from mmrec_fast.training.by_columns import ColumnTrainer, shares_columns
from mmrec_fast.training.checkpoint import Trial
from mmrec_fast.training.distributed import ShardedTrainer
from mmrec_fast.training.progress import Epoch
from mmrec_fast.training.trainer import Trainer
from mmrec_fast.training.training_set import TrainingSet

log = logging.getLogger(__name__)

# By whether validation rows were held out, the model encodes cold items, and it uses triples.
SharedTrainingSets = dict[tuple[bool, bool, bool], TrainingSet]
# A `Dataset`, a function that gives one, or what `load_dataset` takes.
DataSource = Dataset | Callable[[], Dataset] | Any


def protocol_for(models: Sequence[ModelChoice], wanted: str | None = None) -> str:
    """The `wanted` protocol, or without one, the first that suits all these models."""
    kinds = [model_named(model) for model in models]
    if wanted is None:
        wanted = "top-k" if all("top-k" in kind.protocols for kind in kinds) else "ratings"
    DataOptions(protocol=wanted)  # this refuses an unknown name
    for kind in kinds:
        if wanted not in kind.protocols:
            raise ValueError(
                f"{name_of(kind)} runs only under {option('protocol', kind.protocols[0])}"
            )
    return wanted


def dataset_for(models: Sequence[ModelChoice], data: DataSource, protocol: str | None) -> Dataset:
    """A dataset that was loaded for ratings stays so, unless `protocol` names the other."""
    wanted = protocol_for(models, protocol)
    if not isinstance(data, Dataset):
        from mmrec_fast.data.load import load_dataset

        data = data() if callable(data) else load_dataset(data, protocol=wanted)
    if protocol is None and all(data.protocol in model_named(m).protocols for m in models):
        wanted = data.protocol
    if data.protocol != wanted:
        data = split_dataset(data, wanted)
    if not data.train.shape[1]:
        raise ValueError("the data has no training rows")
    return data


@dataclass(frozen=True)
class Job:
    model: str  # its name
    model_type: type[Model]
    data: Dataset
    settings: Settings  # with every automatic value decided, except a decay that is to be searched
    device: torch.device
    stopping_metric: str
    on_epoch: Callable[[Epoch], object] | None = None
    show_progress: bool | None = None
    memory_check: bool = True
    reports_baseline: bool = True
    start: Run | None = None  # an earlier run to start from, in place of any search
    group: ProcessGroup = SINGLE_PROCESS
    # The jobs of a study share their training sets, and so their graphs. A lone job keeps none.
    shared: SharedTrainingSets | None = None

    @classmethod
    def create(
        cls,
        model: ModelChoice,
        data: Dataset,
        settings: Settings,
        device: torch.device,
        **others: Any,
    ) -> Self:
        require_float32_by_default()
        model_type, model = model_named(model), name_of(model)
        if getattr(model_type, "needs_dates", False) and not data.is_dated:
            cure = f"Name their column with {option('time_column')}"
            if data.last_date is not None:
                cure = f"Pass {option('split', 'time')}"
            raise ValueError(f"{model} needs dates, and a split by them. {cure}.")
        if data.protocol != "top-k" and (settings.time_terms or settings.half_life != 0):
            raise ValueError("time_terms and half_life are for the top-k protocol")
        if not data.is_dated or not issubclass(model_type, Ranker):
            settings = settings.decided(half_life=0.0)
        evaluator = RatingEvaluator if data.dislikes else RankingEvaluator
        metric = evaluator.metric_for(settings.stop_on)
        return cls(model, model_type, data, settings.for_data(data), device, metric, **others)

    def report(self, epoch: Epoch) -> None:
        if self.on_epoch is not None and self.group.is_main:
            self.on_epoch(epoch)

    @property
    def searches_decay(self) -> bool:
        return self.settings.table_decay is None

    @property
    def searches_half_life(self) -> bool:
        return self.settings.half_life is None

    @property
    def fits_terms(self) -> bool:
        """Whether a trained model's terms or fading edges are chosen on validation rows."""
        return self.settings.time_terms or self.settings.sparse_term or self.searches_half_life

    @property
    def shares_columns(self) -> bool:
        return shares_columns(self.model_type, self.settings, self.group)

    @property
    def needs_holdout(self) -> bool:
        """Whether training rows must stand in for the validation rows that a given split lacks."""
        data = self.data
        return data.split == "given" and not data.counts["valid"] and not data.dislikes

    @property
    def refits_for_test(self) -> bool:
        """Whether the tested model also learns from the validation rows. Those of a time split are the
        latest before the test, and those that were held out are training rows."""
        return self.data.cuts is not None or self.needs_holdout

    @property
    def refits_on_all_rows(self) -> bool:
        return (
            self.data.split != "given"
            and self.settings.refit
            and self.model_type.has_tables
            and self.shared is None
        )

    @property
    def refits(self) -> int:
        return self.refits_for_test + self.refits_on_all_rows

    def description(self) -> dict[str, Any]:
        """What a run and a checkpoint store to identify their job."""
        rows = self.data.interactions
        source = {
            "fingerprint": self.data.fingerprint(),
            "split": self.data.split,
            "encoders": {  # without the probes, whose last digits differ from machine to machine
                name: {key: value for key, value in m.encoder.items() if key != "probe"}
                for name, m in self.data.modalities.items()
                if m.encoder
            },
            "min_rating": self.data.min_rating,
            "item_column": (rows.item_heading or None) if rows else None,
            "searched": [
                n for n in ("table_decay", "half_life") if getattr(self.settings, n) is None
            ],
            "events": self.data.events_digest(),
            "started_from": self.start and digest(self.start.tables.items),
        }
        if self.model_type.uses_triples:
            source["triples"] = digest(self.data.triples)
        if not self.model_type.has_tables:
            source["scores_pairs_only"] = True
        return {"model": self.model, "settings": asdict(self.settings), "source": source}

    def study_key(self) -> dict[str, Any]:
        """The description, without the entries that say that a feature is unused. A study stores a
        digest of this, which must stay the same when a release adds such a feature."""
        key = self.description()
        key["settings"] = {
            n: v for n, v in key["settings"].items() if n not in IMPLIED or v != IMPLIED[n]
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
        return TrainingSet(data, view, self.device, uses_triples=self.model_type.uses_triples)

    def training_set(self, *, holdout: bool) -> TrainingSet:
        """Of the job's training rows, or with `holdout`, of nine tenths of them."""
        made = {} if self.shared is None else self.shared
        key = (holdout, self.model_type.encodes_cold_items, self.model_type.uses_triples)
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
        if self.shares_columns:
            trainer_type = ColumnTrainer
        return trainer_type(
            self.model_type, training_set.view, self.settings_of(trial), self.device
        )
