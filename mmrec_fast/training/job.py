"""One model on one dataset: the search on validation, the test, the refit and the recommender."""

import copy
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch

from mmrec_fast.data import Dataset, pages
from mmrec_fast.data.dataset import no_pairs
from mmrec_fast.data.interactions import VALID
from mmrec_fast.data.splits import per_user
from mmrec_fast.models import Model, Settings, model_named
from mmrec_fast.recommender import Recommender
from mmrec_fast.recommender.newcomers import HistoryMap
from mmrec_fast.recommender.tables import Tables
from mmrec_fast.team import ALONE, Team
from mmrec_fast.training import loop
from mmrec_fast.training.checkpoint import Checkpoint, Progress, Trial
from mmrec_fast.training.decay import next_decay
from mmrec_fast.training.evaluation import cold_metrics
from mmrec_fast.training.metrics import Evaluator
from mmrec_fast.training.rating_metrics import RatingEvaluator
from mmrec_fast.training.sizing import require_room
from mmrec_fast.training.stage import Rows, Stage

log = logging.getLogger(__name__)


def dataset_for(model_type: type[Model], data: Dataset | Callable[[], Dataset] | Any) -> Dataset:
    """From a `Dataset`, a function that gives one, or what `load_dataset` takes."""
    if not isinstance(data, Dataset):
        from mmrec_fast.data.load import load_dataset

        data = data() if callable(data) else load_dataset(data, protocol=model_type.protocol)
    if data.protocol != model_type.protocol:
        data = data.split_for(model_type.protocol)
    if not data.train.shape[1]:
        raise ValueError("the data has no training rows")
    return data


@dataclass
class Job:
    """Jobs on the same data and device may share their `rows`, and with them their graphs."""

    model: str
    data: Dataset
    settings: Settings
    device: torch.device
    show: bool | None = None
    team: Team = ALONE
    rows: dict[tuple[str, bool], Rows] = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        self.model_type, self.model = model_named(self.model), self.model.lower()
        self.settings = self.settings.for_data(self.data)
        data = self.data
        self.borrows = data.split == "given" and not data.counts["valid"] and not data.dislikes

    def description(self) -> dict[str, Any]:
        encoders = {name: m.encoder for name, m in self.data.modalities.items() if m.encoder}
        source = {
            "fingerprint": self.data.fingerprint(),
            "split": self.data.split,
            "encoders": encoders,
            "min_rating": self.data.min_rating,
            "item_column": self.data.origin and self.data.origin[1].item_column,
            "searched": ["table_decay"] if self.settings.table_decay is None else [],
        }
        return {"model": self.model, "settings": asdict(self.settings), "source": source}

    def _rows(self, which: str) -> Rows:
        """Those that are "searched" on, all the "training" rows, or every split "pooled"."""
        key, data = (which, self.model_type.encodes_cold_items), self.data
        if key not in self.rows:
            if which == "pooled":
                data = data.pooled()
            elif which == "searched" and self.borrows:
                log.info("There are no validation rows, so some training rows stand in for them")
                held = torch.from_numpy(per_user(data.train[0].numpy(), None, 0) == VALID)
                data = replace(data, train=data.train[:, ~held], valid=data.train[:, held])
            self.rows[key] = Rows(data, key[1], self.device, self.team)
        return self.rows[key]

    def _stage(self, which: str, trial: Trial) -> Stage:
        for earlier in self.progress.trials:
            if earlier.history and (earlier is not trial or which != "searched"):
                earlier.weights = {name: pages.paged(x) for name, x in earlier.weights.items()}
        settings = replace(self.settings, table_decay=trial.table_decay)
        return Stage(self._rows(which), self.model_type, settings)

    def _keeper(self, stage: Stage) -> Callable[[], None]:
        """Puts the stage where a loaded checkpoint left off, and returns what saves it."""
        if self.progress.trainer_state:
            stage.trainer.load_state(self.progress.trainer_state)
            self.progress.trainer_state = {}
        return lambda: (
            self.checkpoint.save(self.progress, stage.trainer) if self.checkpoint else None
        )

    def validator(self) -> Evaluator | RatingEvaluator:
        """What scores each epoch."""
        return self._rows("searched").evaluator("watched")

    def search(self, watch: Callable[[Trial], None] = lambda _: None) -> tuple[Stage, Trial]:
        """The best model by validation. `watch` sees each epoch. Nothing here reads a test row."""
        require_room(self.model_type, self.data, self.settings, self.device, self.team)
        settings, trials = self.settings, self.progress.trials
        validate = self.validator()
        self.progress.shard = self._rows("searched").own.shard
        if not validate.count:
            log.warning(
                "No user has both training and validation rows, so there is no early stopping"
            )
        if not trials:
            searches = settings.table_decay is None
            trials.append(
                Trial(settings.first_decay(self.data) if searches else settings.table_decay)
            )
        stage = None
        while True:
            trial = trials[-1]
            if len(trial.history) < loop.last_epoch(trial, settings, bool(validate.count)):
                stage = None  # its memory goes first
                stage = self._train(trial, validate, watch)
            elif not self.progress.refit_epochs:
                self.progress.trainer_state = {}
            scores = [t.best.get(validate.watched, 0.0) for t in trials]
            best = trials[scores.index(max(scores))]
            for other in trials:
                if other is not best:
                    other.weights.clear()
            # A first trial that the epoch limit cut short says little of its decay.
            converged = validate.count and 0 < len(trials[0].history) < settings.epochs
            tried = [(t.table_decay, score) for t, score in zip(trials, scores, strict=True)]
            if (
                settings.table_decay is not None
                or not converged
                or not (decay := next_decay(tried))
            ):
                break
            trials.append(Trial(decay))
        if len(trials) > 1:
            log.info("table_decay=%g was the best of %d", best.table_decay, len(trials))
        stage = stage or self._stage("searched", best)
        stage.trainer.finish(best.weights)
        return stage, best

    def _train(self, trial: Trial, by: Any, watch: Callable[[Trial], None]) -> Stage:
        stage = self._stage("searched", trial)
        if not stage.trainer.parameters:
            return stage
        if self.settings.table_decay is None:
            log.info("Trying table_decay=%g", trial.table_decay)
        save = self._keeper(stage)

        def validate() -> dict[str, float]:
            return {by.watched: stage.measure("watched")[0][by.watched]}

        def after_epoch() -> None:
            save()
            watch(trial)

        loop.search(stage.trainer, validate if by.count else None, trial, after_epoch, self.show)
        return stage

    def _refit(self, which: str, trial: Trial) -> Stage:
        stage = self._stage(which, trial)
        loop.refit(stage.trainer, trial.best_epoch, self.progress, self._keeper(stage), self.show)
        stage.trainer.finish(stage.trainer.weights())
        return stage

    def evaluate(self, release: bool = False) -> tuple[Stage, Trial, dict[str, Any]]:
        """Searches, and then reads the test rows, once. `release` frees graphs that are done with."""
        stage, trial = self.search()
        metrics: dict[str, Any] = {"counts": self.data.counts, "best_epoch": trial.best_epoch}
        evaluated, left_out = {}, {}
        for names in (["valid"], ["test"]) if self.borrows else (["valid", "test"],):
            if names == ["test"]:
                del stage
                self.rows = {} if release else self.rows
                stage = self._refit("training", trial)
            for name, figures in zip(names, stage.measure(*names), strict=True):
                by = stage.rows.evaluator(name)
                metrics[name], evaluated[name], left_out[name] = figures, by.count, by.left_out
        log.info("The test figures are over %s", by.population())
        if self.data.split == "cold":
            metrics["cold"] = cold_metrics(self.data, stage.tables(), stage.rows.spread)
        metrics |= {"users_evaluated": evaluated, "users_left_out": left_out}
        if recalls := stage.rows.own.knn_recalls:
            metrics["knn_recall"] = recalls
        if len(self.progress.trials) > 1:
            metrics["search"] = [t.summary(by.watched) for t in self.progress.trials]
        return stage, trial, metrics | {"epochs": trial.history}

    def run(self, description: dict[str, Any]) -> Recommender:
        stage, trial, metrics = self.evaluate(release=True)
        evaluated = None
        if self.data.split != "given" and self.settings.refit:
            evaluated = Tables(*map(pages.paged, stage.tables()))
            del stage
            self.rows = {}
            stage = self._refit("pooled", trial)
        trial.weights.clear()
        settings = description["settings"] | {"table_decay": trial.table_decay}
        return self._recommender(stage, metrics, evaluated, description | {"settings": settings})

    def _recommender(
        self, stage: Stage, metrics: dict, evaluated: Tables | None, description: dict
    ) -> Recommender:
        data, subset, spread = self.data, stage.rows.own.whole, stage.rows.spread
        trained, trainer = stage.trained_tables(), stage.trainer
        encoder = trainer.model.user_encoder() or HistoryMap.fitted(
            subset.graph(subset.train), *trained
        )
        weights = dict(trainer.gathered(trainer.model.state_dict()))
        # Some models' tables are their weights, and a recommender's tables are its own to change.
        own = {x.data_ptr() for x in weights.values()}
        trained = tuple(x.clone() if x.data_ptr() in own else x for x in trained)  # type: ignore[assignment]
        rows = dict(zip(("trained_users", "trained_items"), spread.rows, strict=True))
        rec = Recommender(
            **description,
            metrics=metrics,
            user_ids=list(data.user_ids),
            item_ids=list(data.item_ids),
            titles=data.titles,
            tables=spread(*trained),
            splits=data.splits,
            user_encoder=copy.deepcopy(encoder).cpu().requires_grad_(False),
            anchors=spread.anchors,
            weights=weights | rows,
            evaluated=evaluated,
        )
        # Users whose rows are all held out were not evaluated, so those rows may be folded in.
        users, _, known, _ = rec.tables
        newcomers, pooled = (~known).nonzero()[:, 0], data.pooled()
        theirs = (
            pairs[:, ~known[pairs[0]]]
            for pairs in (pooled.train, pooled.dislikes.get("train", no_pairs()))
        )
        likes, dislikes = (
            (torch.searchsorted(newcomers, pairs[0].contiguous()), pairs[1]) for pairs in theirs
        )
        users[newcomers], known[newcomers] = rec.encode_users(likes, dislikes, len(newcomers))
        return rec
