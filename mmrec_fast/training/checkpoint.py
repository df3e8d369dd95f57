"""How far a job has come, kept in a file beside its run folder until the run is saved."""

import contextlib
import json
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from mmrec_fast.data import pages
from mmrec_fast.data.cache import digest
from mmrec_fast.files import replacing
from mmrec_fast.models.settings import spelt
from mmrec_fast.team import ALONE, Shard, Team
from mmrec_fast.training.trainer import Trainer

_FORMAT = 2
_DAMAGE = (SafetensorError, ValueError, KeyError, TypeError)


@dataclass
class Trial:
    """One training from the start, with one decay."""

    table_decay: Any
    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    weights: dict[str, Tensor] = field(default_factory=dict)  # of that epoch, until it is beaten

    @property
    def best(self) -> dict[str, float]:
        return self.history[self.best_epoch - 1] if self.history else {}

    def summary(self, watched: str) -> dict[str, float]:
        seconds = sum(epoch["train_seconds"] + epoch["valid_seconds"] for epoch in self.history)
        facts = {"table_decay": self.table_decay, watched: self.best[watched]}
        return facts | {"best_epoch": self.best_epoch, "seconds": seconds}


@dataclass
class Progress:
    """A job first searches for its best trial and epoch, and may then refit on more rows."""

    trials: list[Trial] = field(default_factory=list)
    refit_epochs: int = 0
    trainer_state: dict[str, Tensor] = field(default_factory=dict)  # only just after loading
    shard: Shard | None = None  # this process's users in the trials' weights, which a refit changes

    @property
    def epochs(self) -> int:
        return sum(len(trial.history) for trial in self.trials) + self.refit_epochs


def differences(saved: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """What tells two jobs apart, in words. Each has a model, settings and a source."""
    wanted = json.loads(json.dumps(wanted))
    if saved["model"] != wanted["model"]:
        return f"the model {saved['model']}"
    if saved["source"]["fingerprint"] != wanted["source"]["fingerprint"]:
        return "other data"
    asked = saved["settings"] | dict.fromkeys(saved["source"].get("searched", ()))
    changed = (name for name, value in asked.items() if wanted["settings"].get(name) != value)
    return ", ".join(f"{name}={spelt(name, asked[name])}" for name in changed) or None


def resumed_settings(model: str, run: dict[str, Any] | None, path: Path) -> dict[str, Any]:
    """A job of the time of checkpoint format 1 had other defaults, and keeps the settings it had."""
    job = run
    if job is None:
        with contextlib.suppress(OSError, *_DAMAGE), safe_open(path, "pt") as file:
            job = json.loads(file.metadata()["facts"])[1]
    if job is None or job["model"] != model or "searched" in job["source"]:
        return {}
    return job["settings"] | {"momentum": 0.9} | ({"loss": "bpr"} if model == "upgcn" else {})


def checkpoint_path(out: str | os.PathLike) -> Path:
    folder = Path(out).resolve()
    return folder.with_name(f"{folder.name}.checkpoint")


class Checkpoint:
    """It holds whole tables, so any number of processes can carry on from it. The first writes it."""

    def __init__(self, path: Path | None, job: dict[str, Any], team: Team = ALONE) -> None:
        self.path = path
        self.job = job
        self.team = team
        self.due = 0.0

    def save(self, progress: Progress, trainer: Trainer) -> None:
        """Skips a save that comes so soon that saving would take over a tenth of the time."""
        started = time.perf_counter()
        if self.path is None or self.team.everyones(started < self.due)[0]:
            return
        groups = {f"trial{n}": trial.weights for n, trial in enumerate(progress.trials)}
        tensors = {
            f"{group}/{name}": value.contiguous()
            for group, part in (groups | {"trainer": trainer.state()}).items()
            for name, value in trainer.gathered(part, progress.shard if group in groups else None)
            if not self.team.rank
        }
        if not self.team.rank:
            trials = [[t.table_decay, t.history, t.best_epoch] for t in progress.trials]
            facts = json.dumps([_FORMAT, self.job, trials, progress.refit_epochs])
            with replacing(self.path) as partial:
                save_file(tensors, partial, {"facts": facts, "checksum": _checksum(facts, tensors)})
        if any(x.nbytes >= pages.MAPPED_FROM_BYTES for x in trainer.parameters.values()):
            pages.release()
        self.due = started + 10 * (time.perf_counter() - started)

    def load(self) -> Progress:
        """From the start, if there is no checkpoint."""
        if self.path is None or not self.path.exists():
            return Progress()
        try:
            with safe_open(self.path, "pt") as file:
                notes, names = file.metadata(), file.keys()
                tensors = {name: file.get_tensor(name) for name in names}
            if notes["checksum"] != _checksum(notes["facts"], tensors):
                raise ValueError
        except _DAMAGE:
            raise ValueError(f"{self.path} is damaged. Delete it to start again.") from None
        version, job, *facts = json.loads(notes["facts"])
        if version > _FORMAT:
            raise ValueError(f"{self.path} is from a newer release. Upgrade mmrec-fast.")
        if other := differences(job, self.job):
            raise ValueError(
                f"{self.path} was made with {other}. Repeat its command, or delete it to start again."
            )

        def group(name: str) -> dict[str, Tensor]:
            return {k.partition("/")[2]: v for k, v in tensors.items() if k.startswith(f"{name}/")}

        if version == 1:
            history, best_epoch, refit_epochs = facts
            trials = [Trial(job["settings"]["table_decay"], history, best_epoch, group("best"))]
        else:
            listed, refit_epochs = facts
            trials = [Trial(*trial, group(f"trial{n}")) for n, trial in enumerate(listed)]  # type: ignore[call-arg]
        return Progress(trials, refit_epochs, group("trainer"))

    def remove(self) -> None:
        self.team.everyones(None)  # no process is still reading it, and the run is saved
        if self.path is not None and not self.team.rank:
            self.path.unlink(missing_ok=True)
            for leftover in self.path.parent.iterdir():  # of a process that was killed as it wrote
                if (
                    leftover.name.startswith(f".{self.path.name}.")
                    and leftover.suffix == ".partial"
                ):
                    leftover.unlink()


def _checksum(facts: str, tensors: dict[str, Tensor]) -> str:
    return digest(facts, *(part for name in sorted(tensors) for part in (name, tensors[name])))
