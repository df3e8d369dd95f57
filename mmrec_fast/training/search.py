"""The search on validation rows: for the best epoch, and for the best decay of the ID tables."""

import logging
import statistics
import time
from collections.abc import Callable, Sequence

from mmrec_fast.models import Settings
from mmrec_fast.training.checkpoint import Checkpoint, Trial
from mmrec_fast.training.job import Job
from mmrec_fast.training.probes import is_promising, probe
from mmrec_fast.training.progress import Epoch, ProgressBar, described, loss_figures
from mmrec_fast.training.training_set import TrainingSet

log = logging.getLogger(__name__)

_EPOCHS_WITHOUT_VALIDATION = 50
_DECAY_STEP = 1.6
_MOST_TRIALS = 7
_FURTHER_TRIALS = 0.7  # what the probes, and any trials that they lead to, are expected to cost
_PATIENCES_PER_TRIAL = 4  # how long a first trial is expected to be


def next_decay(tried: Sequence[tuple[float, float]]) -> float | None:
    """Given each decay so far with its validation score, the next to try, going downwards first.
    It is None once the best decay has a worse one on each side."""
    best = max(tried, key=lambda trial: trial[1])[0]
    decays = [decay for decay, _ in tried]
    if len(tried) >= _MOST_TRIALS or min(decays) < best < max(decays):
        return None
    return float(f"{best / _DECAY_STEP if best == min(decays) else best * _DECAY_STEP:.3g}")


def _last_epoch(trial: Trial, settings: Settings, can_validate: bool) -> int:
    """Where training stops, if no later epoch is better."""
    if not can_validate:
        return min(settings.epochs, _EPOCHS_WITHOUT_VALIDATION)
    return min(settings.epochs, max(trial.best_epoch, 1) + settings.patience)


def _later_epochs(job: Job, checkpoint: Checkpoint, trial: Trial, last: int) -> float:
    """A guess at the job's epochs after this trial's `last`: its own, the other trials' and the refits'."""
    settings, finished = job.settings, [t for t in checkpoint.all_trials if t is not trial]
    length: float = last
    if trial.best_epoch == len(trial.history):  # it is still improving
        usual = statistics.fmean(
            [len(t.history) for t in finished] or [_PATIENCES_PER_TRIAL * settings.patience]
        )
        length = max(last, min(settings.epochs, usual))
    is_cut_short = length == settings.epochs
    trials = 0.0
    if job.searches_decay and not trial.half_life and not is_cut_short:
        trials += _FURTHER_TRIALS
    if job.searches_half_life and not trial.half_life:
        trials += 1
    best_epoch = length if is_cut_short else max(1, length - settings.patience)
    return length - last + trials * length + job.refits * best_epoch


def finish_trial(
    job: Job,
    training_set: TrainingSet,
    checkpoint: Checkpoint,
    trial: Trial,
    after_epoch: Callable[[Trial], None] = lambda trial: None,
) -> None:
    """Trains a trial until validation stops improving, and keeps its best weights in it."""
    can_validate = bool(training_set.validator.populations["valid"])
    if len(trial.history) >= _last_epoch(trial, job.settings, can_validate):
        return
    trainer = job.trainer(training_set, trial)
    if not trainer.parameters:
        return
    if trial.half_life:
        log.info("Trying half_life=%g", trial.half_life)
    elif job.searches_decay:
        log.info("Trying table_decay=%g", trial.table_decay)
    checkpoint.restore(trainer, has_begun=bool(trial.history))

    stage = f"trial {len(checkpoint.all_trials)}"
    with ProgressBar("epoch", trainer.steps_per_epoch, job.show_progress) as bar:
        while len(trial.history) < (last := _last_epoch(trial, job.settings, can_validate)):
            epoch = len(trial.history) + 1
            bar.start_epoch(epoch, last, _later_epochs(job, checkpoint, trial, last))
            started = time.perf_counter()
            loss = trainer.train_epoch(epoch, bar.advance)
            trained = time.perf_counter()
            with trainer.evaluating() as model:
                scores = training_set.validate(model, job.stopping_metric) if can_validate else {}
            losses = loss_figures(loss, trainer.named_losses)
            seconds = {
                "train_seconds": trained - started,
                "valid_seconds": time.perf_counter() - trained,
            }
            trial.history.append({"epoch": epoch, **losses, **scores, **seconds})
            if epoch == 1 or all(score > trial.best[name] for name, score in scores.items()):
                trial.keep_best(epoch, trainer)
            checkpoint.save(trainer)
            job.report(Epoch(stage, epoch, losses | scores))
            after_epoch(trial)
            status = [f"valid {n} {s:.4f} (best {trial.best[n]:.4f})" for n, s in scores.items()]
            bar.report(", ".join([described(losses), *status]))


def _next_trial(
    job: Job, training_set: TrainingSet, checkpoint: Checkpoint, best: Trial
) -> float | None:
    """The next decay that a probe finds promising, or None once the best is between two worse ones."""
    metric = job.stopping_metric
    if best is checkpoint.trials[-1]:  # any earlier probes were of another trial's weights
        checkpoint.other_seconds += sum(trial.seconds for trial in checkpoint.probes)
        checkpoint.probes.clear()
    while True:
        tried = [
            (trial.table_decay, trial.best[metric])
            for trial in checkpoint.trials + checkpoint.probes
        ]
        if (decay := next_decay(tried)) is None:
            return None
        if is_promising(probed := probe(job, training_set, best, decay), best, metric):
            checkpoint.other_seconds += probed.seconds
            return decay
        checkpoint.probes.append(probed)


def search(
    job: Job,
    training_set: TrainingSet,
    checkpoint: Checkpoint,
    after_epoch: Callable[[Trial], None] = lambda trial: None,
) -> Trial:
    """The best trial, carrying on from those in the checkpoint. It reads no test row."""
    settings, trials, validator = job.settings, checkpoint.trials, training_set.validator
    if not (can_validate := bool(validator.populations["valid"])):
        log.warning("No user has both training and validation rows, so there is no early stopping")
    if not trials:
        decay = settings.table_decay
        trials.append(Trial(settings.first_decay(job.data) if decay is None else decay))
    while True:
        finish_trial(job, training_set, checkpoint, trials[-1], after_epoch)
        scores = [trial.best.get(job.stopping_metric, 0.0) for trial in trials]
        best = trials[scores.index(max(scores))]
        for trial in trials:
            if trial is not best:
                trial.weights.clear()
        # A first trial that the epoch limit cut short says little about its decay.
        converged = can_validate and 0 < len(trials[0].history) < settings.epochs
        if not (job.searches_decay and converged):
            break
        best.page_out()
        if (decay := _next_trial(job, training_set, checkpoint, best)) is None:
            break
        trials.append(Trial(decay))
    if (count := len(trials) + len(checkpoint.probes)) > 1:
        log.info("table_decay=%g was the best of %d", best.table_decay, count)
    return best
