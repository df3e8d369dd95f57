"""The epochs of a job: the search for the best one, and the refit."""

import time
from collections.abc import Callable

from mmrec_fast.models import Settings
from mmrec_fast.training.checkpoint import Progress, Trial
from mmrec_fast.training.progress import ProgressBar
from mmrec_fast.training.trainer import Trainer

# One named figure, higher the better.
Validate = Callable[[], dict[str, float]]

EPOCHS_WITHOUT_VALIDATION = 50


def last_epoch(trial: Trial, settings: Settings, validated: bool) -> int:
    """Where training stops, if no later epoch is better."""
    if not validated:
        return min(settings.epochs, EPOCHS_WITHOUT_VALIDATION)
    return min(settings.epochs, max(trial.best_epoch, 1) + settings.patience)


def search(
    trainer: Trainer,
    validate: Validate | None,
    trial: Trial,
    after_epoch: Callable[[], None],
    show: bool | None,
) -> None:
    """Trains until validation stops improving, and leaves the best epoch's weights in the trial."""
    history = trial.history
    with ProgressBar("epoch", trainer.steps_an_epoch, show) as bar:
        while (epoch := len(history) + 1) <= (
            last := last_epoch(trial, trainer.settings, validate is not None)
        ):
            bar.start_epoch(epoch, last)
            started = time.perf_counter()
            loss = trainer.train_epoch(epoch, bar.advance)
            trained = time.perf_counter()
            scores = validate() if validate else {}
            seconds = {
                "train_seconds": trained - started,
                "valid_seconds": time.perf_counter() - trained,
            }
            history.append({"epoch": epoch, "loss": loss, **scores, **seconds})
            if epoch == 1 or all(score > trial.best[name] for name, score in scores.items()):
                trial.weights.clear()
                trial.best_epoch, trial.weights = epoch, trainer.weights()
            after_epoch()
            bar.report(
                f"loss {loss:.4f}"
                + "".join(
                    f", valid {n} {s:.4f} (best {trial.best[n]:.4f})" for n, s in scores.items()
                )
            )


def refit(
    trainer: Trainer,
    epochs: int,
    progress: Progress,
    after_epoch: Callable[[], None],
    show: bool | None,
) -> None:
    """Trains a fresh model for as many epochs as the search found best."""
    with ProgressBar("refit epoch", trainer.steps_an_epoch, show) as bar:
        while (epoch := progress.refit_epochs + 1) <= epochs:
            bar.start_epoch(epoch, epochs)
            loss = trainer.train_epoch(epoch, bar.advance)
            progress.refit_epochs = epoch
            after_epoch()
            bar.report(f"loss {loss:.4f}")
