"""Short trials that tell whether another decay is worth a training from the start."""

import logging
import math
import statistics
import time

from mmrec_fast.training.checkpoint import Trial
from mmrec_fast.training.job import Job
from mmrec_fast.training.training_set import TrainingSet

log = logging.getLogger(__name__)

# The tables forget their start at the rate of their decay. A probe lasts until e^-1.5 of it is left.
_FORGETTING = 1.5
_FEWEST_EPOCHS = 2


def probe(job: Job, training_set: TrainingSet, best: Trial, decay: float) -> Trial:
    """Carries on from the best trial's weights with this decay. Its history has only its last epoch.

    It is not checkpointed, since a job that resumes can repeat it to the bit.
    """
    started, trial = time.perf_counter(), Trial(decay, best_epoch=1, is_probe=True)
    trainer = job.trainer(training_set, trial)
    trainer.start_from(best.weights)
    forgetting_per_epoch = (
        (trainer.settings.table_learning_rate or 0) * decay * trainer.steps_per_epoch
    )
    needed = math.ceil(_FORGETTING / max(forgetting_per_epoch, 1e-9))
    last = best.best_epoch + min(job.settings.patience, max(_FEWEST_EPOCHS, needed))
    for epoch in range(best.best_epoch + 1, min(last, len(best.history)) + 1):
        trainer.train_epoch(epoch)
    with trainer.evaluating() as model:
        scores = training_set.validate(model, job.stopping_metric)
    trial.history.append(
        scores | {"train_seconds": time.perf_counter() - started, "valid_seconds": 0.0}
    )
    log.info("A probe of table_decay=%g gives valid %s %.4f", decay, *next(iter(scores.items())))
    return trial


def is_promising(probed: Trial, best: Trial, metric: str) -> bool:
    """Whether it beats the epochs that followed the best one, which was partly luck."""
    later = [epoch[metric] for epoch in best.history[best.best_epoch :]]
    return not later or probed.best[metric] >= statistics.fmean(later)
