"""After the selection: the final metrics, and the models that are trained again on more rows."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from mmrec_fast._runtime.pages import paged
from mmrec_fast.data.splits import merge_validation
from mmrec_fast.evaluation import Metrics
from mmrec_fast.evaluation.cold import cold_metrics
from mmrec_fast.evaluation.evaluator import Population
from mmrec_fast.models import Model
from mmrec_fast.recommender.run import Score
from mmrec_fast.training.checkpoint import Checkpoint, Refit, Trial
from mmrec_fast.training.job import Job
from mmrec_fast.training.progress import Epoch, ProgressBar, described, loss_figures
from mmrec_fast.training.selection import Selection, restore, select
from mmrec_fast.training.sizing import require_room
from mmrec_fast.training.trainer import Trainer
from mmrec_fast.training.training_set import FittedModel, TrainingSet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    selection: Selection
    model: FittedModel  # the one that the test figures are of
    score: Score  # its tables and terms
    validated: Score | None  # under a time split, the earlier model of the validation figures
    with_repeats: dict[str, Tensor]  # the held-out pairs, if there are repeat purchases
    metrics: dict[str, Any]  # the content of metrics.json


@dataclass
class _Figures:
    """By split."""

    metrics: dict[str, Metrics] = field(default_factory=dict)
    with_repeats: dict[str, Metrics] = field(default_factory=dict)
    pairs_with_repeats: dict[str, Tensor] = field(default_factory=dict)
    populations: dict[str, Population] = field(default_factory=dict)
    valid_without_sparse_term: Metrics | None = None

    def measure(self, training_set: TrainingSet, score: Score, *splits: str) -> None:
        evaluator = training_set.evaluator(splits)
        self.metrics |= training_set.evaluate(evaluator, score)
        self.populations |= evaluator.populations
        if training_set.with_repeats:
            evaluator = training_set.evaluator(splits, include_seen=True)
            self.with_repeats |= training_set.evaluate(evaluator, score)
            self.pairs_with_repeats |= {name: training_set.with_repeats[name] for name in splits}
        if "valid" in splits and score.sparse and score.sparse.links:
            dense = training_set.evaluate(
                training_set.evaluator(["valid"]), Score(score.tables), [20]
            )
            self.valid_without_sparse_term = dense["valid"]


def _train(
    job: Job,
    training_set: TrainingSet,
    trial: Trial,
    checkpoint: Checkpoint,
    progress: Refit,
    initialise: Callable[[Trainer], None] | None,
) -> Model:
    trainer = job.trainer(training_set, trial)
    if initialise:
        initialise(trainer)
    checkpoint.restore(trainer, has_begun=progress.epochs > 0)
    is_final = progress is checkpoint.final_refit
    stage = "final refit" if is_final else "refit for the test"
    later_epochs = trial.best_epoch if job.refits_on_all_rows and not is_final else 0
    with ProgressBar("refit epoch", trainer.steps_per_epoch, job.show_progress) as bar:
        for epoch in range(progress.epochs + 1, trial.best_epoch + 1):
            bar.start_epoch(epoch, trial.best_epoch, later_epochs)
            loss = trainer.train_epoch(epoch, bar.advance)
            progress.epochs = epoch
            checkpoint.save(trainer)
            figures = loss_figures(loss, trainer.named_losses)
            job.report(Epoch(stage, epoch, figures))
            bar.report(described(figures))
    return trainer.averaged_model()


def refit(
    job: Job,
    training_set: TrainingSet,
    trial: Trial,
    checkpoint: Checkpoint,
    progress: Refit,
    initialise: Callable[[Trainer], None] | None = None,
) -> FittedModel:
    """Trains a fresh model with a trial's settings, for its best number of epochs. `progress` is one
    of the checkpoint's refits, and `initialise` may set the starting weights."""
    if progress.weights:
        return restore(job, training_set, trial, progress.weights)
    trial.page_out()
    return FittedModel.of(
        _train(job, training_set, trial, checkpoint, progress, initialise), training_set
    )


def _select_and_measure(
    job: Job, checkpoint: Checkpoint, figures: _Figures, *splits: str
) -> tuple[Selection, Score, FittedModel]:
    training_set = job.training_set(holdout=job.needs_holdout)
    selection, model = select(job, training_set, checkpoint)
    score = model.score(selection.terms, job.settings)
    figures.measure(training_set, score, *splits)
    return selection, score, model


def _baseline_figures(job: Job, training_set: TrainingSet, selection: Selection) -> dict[str, Any]:
    found = {}
    for name, terms in selection.baselines.items():
        score = training_set.score(training_set.empty_tables(), terms, job.settings)
        evaluator = training_set.evaluator(["test"], include_seen=name == "buyagain")
        figures = {"name": name, "test": training_set.evaluate(evaluator, score)["test"]}
        found["baseline_with_repeats" if name == "buyagain" else "baseline"] = figures
    return found


def search_and_evaluate(job: Job, checkpoint: Checkpoint) -> Evaluation:
    """Chooses on validation rows, and then reads the test rows, once."""
    require_room(job)
    figures, validated, by_time = _Figures(), None, job.data.cuts is not None
    if job.refits_for_test:
        selection, validated = _select_and_measure(job, checkpoint, figures, "valid")[:2]
        validated = validated.paged() if by_time else None
        rows = (
            job.training_set_of(merge_validation(job.data))
            if by_time
            else job.training_set(holdout=False)
        )
        model = refit(job, rows, selection.trial, checkpoint, checkpoint.test_refit)
        if by_time and job.settings.refit:
            checkpoint.test_refit.weights = {name: paged(x) for name, x in model.weights.items()}
        score = model.score(selection.terms, job.settings)
        figures.measure(rows, score, "test")
    else:
        selection, score, model = _select_and_measure(job, checkpoint, figures, "valid", "test")
    log.info("The test figures are over %s", figures.populations["test"].description)
    metrics = _metrics(job, checkpoint, selection, model, score, figures)
    return Evaluation(selection, model, score, validated, figures.pairs_with_repeats, metrics)


def _metrics(
    job: Job,
    checkpoint: Checkpoint,
    selection: Selection,
    model: FittedModel,
    score: Score,
    figures: _Figures,
) -> dict[str, Any]:
    best, training_set, populations = selection.trial, model.training_set, figures.populations
    metrics = {"counts": job.data.counts, "best_epoch": best.best_epoch, **figures.metrics}
    if job.data.split == "cold" and job.data.protocol == "top-k":
        means = {name: anchors.mean for name, anchors in training_set.anchors.items()}
        metrics["cold"] = cold_metrics(job.data, score.tables.users, score.tables.items, means)
    metrics["users_evaluated"] = {name: len(users) for name, users in populations.items()}
    metrics["users_left_out"] = {name: users.left_out for name, users in populations.items()}
    trials = checkpoint.all_trials + checkpoint.probes
    optional = {
        "with_repeats": figures.with_repeats,
        "valid_without_sparse_term": figures.valid_without_sparse_term,
        "knn_recall": training_set.view.knn_recalls,
        "search": len(trials) > 1 and [trial.summary(job.stopping_metric) for trial in trials],
    }
    metrics |= {name: value for name, value in optional.items() if value}
    metrics |= _baseline_figures(job, training_set, selection)
    return metrics | {"epochs": best.history}
