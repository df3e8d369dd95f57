"""What a job shows as it trains: the progress bar, and each epoch's figures."""

import datetime
import logging
import time
from typing import Any, NamedTuple, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

log = logging.getLogger(__name__)


class Epoch(NamedTuple):
    """What `fit` passes to `on_epoch`."""

    stage: str  # which training of the job: "trial 1", "trial 2", …, or a refit
    number: int  # from 1 in each stage
    figures: dict[str, float]  # "loss", any "loss/NAME", and in a trial the stopping metric


def loss_figures(loss: float, parts: dict[str, float]) -> dict[str, float]:
    return {"loss": loss} | {f"loss/{name}": part for name, part in parts.items()}


def described(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in figures.items())


class ProgressBar:
    """A bar on a terminal, and one log line per epoch elsewhere.

    Its end is where this training stops if no later epoch is better, so it moves with each new best.
    The time left is an estimate for the whole job.
    """

    def __init__(self, name: str, steps_per_epoch: int, show: bool | None) -> None:
        console = Console(stderr=True)
        self.shown = console.is_terminal if show is None else show
        columns = (
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.fields[status]}"),
        )
        self.bar = Progress(*columns, console=console, disable=not self.shown, refresh_per_second=4)
        self.task = self.bar.add_task("", status="")
        self.steps_per_epoch = steps_per_epoch
        self.started = time.perf_counter()
        self.name = name
        self.steps = 0
        self.title = ""
        self.steps_left = 0

    def __enter__(self) -> Self:
        if self.shown:
            self.bar.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if self.shown:
            self.bar.stop()

    def start_epoch(self, epoch: int, last: int, later_epochs: float) -> None:
        """`later_epochs` is how many the job is expected to run after this training's `last`."""
        self.title = f"{self.name} {epoch}/{last}"
        self.steps_left = round((last - epoch + 1 + later_epochs) * self.steps_per_epoch)
        done, total = (epoch - 1) * self.steps_per_epoch, last * self.steps_per_epoch
        self.bar.update(self.task, completed=done, total=total)

    def _headline(self) -> str:
        seconds = self.steps_left * (time.perf_counter() - self.started) / self.steps
        return f"{self.title}, about {datetime.timedelta(seconds=round(seconds))} left"

    def advance(self) -> None:
        self.steps += 1
        self.steps_left -= 1
        if self.shown:
            self.bar.update(self.task, advance=1, description=self._headline())

    def report(self, status: str) -> None:
        self.bar.update(self.task, status=status)
        if not self.shown:
            log.info("%s: %s", self._headline(), status)
