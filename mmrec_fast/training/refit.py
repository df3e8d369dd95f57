"""After the search: the final metrics, and the models that are trained again on more rows."""

import logging
from dataclasses import dataclass
from typing import Any

from mmrec_fast.evaluation import Metrics
from mmrec_fast.evaluation.cold import cold_metrics
from mmrec_fast.evaluation.evaluator import Population
from mmrec_fast.models import Model
from mmrec_fast.training.checkpoint import Checkpoint, Trial
from mmrec_fast.training.job import Job
from mmrec_fast.training.progress import ProgressBar
from mmrec_fast.training.search import search
from mmrec_fast.training.sizing import require_room
from mmrec_fast.training.trainer import build_model, load_weights
from mmrec_fast.training.training_set import FittedModel, TrainingSet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SearchResult:
    best: Trial
    stopping_metric: str
    metrics: dict[str, Metrics]  # by split
    populations: dict[str, Population]


@dataclass(frozen=True)
class Evaluation:
    best: Trial
    model: FittedModel  # the one that the test figures are of
    metrics: dict[str, Any]  # the content of metrics.json


def _train(job: Job, training_set: TrainingSet, best: Trial, checkpoint: Checkpoint) -> Model:
    trainer = job.trainer(training_set, best.table_decay)
    checkpoint.restore(trainer, has_begun=checkpoint.refit_epochs > 0)
    with ProgressBar("refit epoch", trainer.steps_per_epoch, job.show_progress) as bar:
        for epoch in range(checkpoint.refit_epochs + 1, best.best_epoch + 1):
            bar.start_epoch(epoch, best.best_epoch)
            loss = trainer.train_epoch(epoch, bar.advance)
            checkpoint.refit_epochs = epoch
            checkpoint.save(trainer)
            bar.report(f"loss {loss:.4f}")
    return trainer.averaged_model()


def refit(job: Job, training_set: TrainingSet, best: Trial, checkpoint: Checkpoint) -> FittedModel:
    """Trains a fresh model with the best trial's decay, for its best number of epochs."""
    best.page_out()
    return FittedModel.of(_train(job, training_set, best, checkpoint), training_set)


def _search_and_measure(
    job: Job, checkpoint: Checkpoint, *splits: str
) -> tuple[SearchResult, FittedModel]:
    training_set = job.training_set(holdout=job.needs_holdout)
    best = search(job, training_set, checkpoint)
    settings = job.settings.decided(table_decay=best.table_decay)
    model = build_model(job.model_type, training_set.view, settings, job.device)
    if best.weights:
        load_weights(model, training_set.view, best.weights)
    fitted = FittedModel.of(model, training_set)
    return SearchResult(
        best, training_set.validator.stopping_metric, *fitted.evaluate(*splits)
    ), fitted


def search_and_evaluate(job: Job, checkpoint: Checkpoint) -> Evaluation:
    """Searches on validation rows, and then reads the test rows, once."""
    require_room(job)
    if job.needs_holdout:
        # The model that is tested gets the held-out training rows back.
        found = _search_and_measure(job, checkpoint, "valid")[0]
        model = refit(job, job.training_set(holdout=False), found.best, checkpoint)
        test_metrics, test_populations = model.evaluate("test")
        by_split, populations = found.metrics | test_metrics, found.populations | test_populations
    else:
        found, model = _search_and_measure(job, checkpoint, "valid", "test")
        by_split, populations = found.metrics, found.populations
    log.info("The test figures are over %s", populations["test"].description)

    metrics = {"counts": job.data.counts, "best_epoch": found.best.best_epoch, **by_split}
    if job.data.split == "cold":
        means = {name: anchors.mean for name, anchors in model.training_set.anchors.items()}
        metrics["cold"] = cold_metrics(job.data, model.tables.users, model.tables.items, means)
    metrics["users_evaluated"] = {name: len(users) for name, users in populations.items()}
    metrics["users_left_out"] = {name: users.left_out for name, users in populations.items()}
    if recalls := model.training_set.view.knn_recalls:
        metrics["knn_recall"] = recalls
    if len(checkpoint.trials) > 1:
        metrics["search"] = [trial.summary(found.stopping_metric) for trial in checkpoint.trials]
    return Evaluation(found.best, model, metrics | {"epochs": found.best.history})
