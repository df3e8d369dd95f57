"""How far a job has come, kept in a file beside its run folder until the run is saved."""

import contextlib
import json
import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from mmrec_fast._runtime import pages
from mmrec_fast._runtime.cache import digest
from mmrec_fast._runtime.files import replacing, save_tensors
from mmrec_fast._runtime.spelling import option
from mmrec_fast.distributed import SINGLE_PROCESS, ProcessGroup
from mmrec_fast.models.parsing import as_flag_value
from mmrec_fast.models.settings import IMPLIED, NO_TERMS
from mmrec_fast.training.trainer import Trainer

_FORMAT = 3
_DAMAGE = (SafetensorError, ValueError, KeyError, TypeError)


@dataclass
class Trial:
    """One training from the start, with one decay."""

    table_decay: float
    history: list[dict[str, float]] = field(default_factory=list)  # one entry per epoch
    best_epoch: int = 0
    weights: dict[str, Tensor] = field(
        default_factory=dict
    )  # of that epoch, until another trial wins
    half_life: float = 0.0  # if the job searches for one
    is_paged: bool = False
    is_probe: bool = False  # see probes.py

    @property
    def best(self) -> dict[str, float]:
        return self.history[self.best_epoch - 1] if self.history else {}

    @property
    def seconds(self) -> float:
        return sum(epoch["train_seconds"] + epoch["valid_seconds"] for epoch in self.history)

    def keep_best(self, epoch: int, trainer: Trainer) -> None:
        self.weights.clear()  # first, so that there are never two copies
        self.best_epoch, self.weights = epoch, trainer.weights()

    def page_out(self) -> None:
        """Moves a finished trial's large weights to files, while another model trains."""
        if not self.is_paged:
            self.weights = {name: pages.paged(x) for name, x in self.weights.items()}
            self.is_paged = True

    def summary(self, metric: str) -> dict[str, float]:
        facts = {"table_decay": self.table_decay, metric: self.best[metric]}
        facts |= {"half_life": self.half_life} if self.half_life else {}
        facts |= {"probe": True} if self.is_probe else {}
        return facts | {"best_epoch": self.best_epoch, "seconds": self.seconds}


@dataclass
class Refit:
    """A training on more rows, for a set number of epochs."""

    epochs: int = 0  # so far
    weights: dict[str, Tensor] = field(default_factory=dict)  # at its end, if another refit follows


def differences(saved: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """What tells two jobs apart, in words. Each has a model, settings and a source."""
    wanted = json.loads(json.dumps(wanted))
    if saved["model"] != wanted["model"]:
        return f"the model {saved['model']}"
    if saved["source"]["fingerprint"] != wanted["source"]["fingerprint"]:
        return "other data"
    for name, what in (
        ("events", "other dates or weights"),
        ("started_from", "another start"),
        ("triples", "other triples"),
    ):
        if name in saved["source"] and saved["source"][name] != wanted["source"].get(name):
            return what
    implied = {name: value for name, value in IMPLIED.items() if name in wanted["settings"]}
    asked = implied | saved["settings"] | dict.fromkeys(saved["source"].get("searched", ()))
    changed = (name for name, value in asked.items() if wanted["settings"].get(name) != value)
    return ", ".join(f"{name}={as_flag_value(name, asked[name])}" for name in changed) or None


def resumed_settings(
    model: str, earlier_defaults: dict[str, Any], run: dict[str, Any] | None, path: Path
) -> dict[str, Any]:
    """A job that began in an earlier release had other defaults, and keeps them."""
    job = run
    if job is None:
        with contextlib.suppress(OSError, *_DAMAGE), safe_open(path, "pt") as file:
            job = json.loads(file.metadata()["facts"])[1]
    if job is None or job["model"] != model:
        return {}
    if "stop_on" in job["settings"]:  # this release wrote it, perhaps on resuming such a job
        return earlier_defaults if earlier_defaults.items() <= job["settings"].items() else {}
    if "sparse_term" in job["settings"]:  # format 3
        return earlier_defaults
    if "searched" in job["source"]:  # format 2
        return NO_TERMS | earlier_defaults
    return (
        earlier_defaults
        | job["settings"]
        | {"momentum": 0.9}
        | ({"loss": "bpr"} if model == "upgcn" else {})
    )


def checkpoint_path(out: str | os.PathLike) -> Path:
    folder = Path(out).resolve()
    return folder.with_name(f"{folder.name}.checkpoint")


def require_usable(path: Path, *, may_exist: bool) -> None:
    """A job replaces and then removes its checkpoint, so a file of that name must be one of ours."""
    if not path.exists():
        return
    header = b""
    if path.is_file():
        with path.open("rb") as file:
            header = file.read(64)
    if not re.match(rb'.{8}\{"__metadata__":\{"(facts|checksum)":', header, re.DOTALL):
        raise FileExistsError(
            f"{path} is where this job would keep its checkpoint, but mmrec-fast did not write it, "
            "or it is damaged. Move it, or choose another run folder."
        )
    if not may_exist:
        raise FileExistsError(
            f"{path} holds an unfinished job. Pass {option('resume', True)} to finish it, or "
            f"{option('overwrite', True)}."
        )


class Checkpoint:
    """A job's trials and refits so far. With a `path`, they are kept in that file.

    The file holds whole tables, so any number of processes can carry on from it.
    """

    def __init__(
        self,
        description: dict[str, Any] | None = None,
        path: Path | None = None,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.description, self.path, self.group = description or {}, path, group
        self.trials: list[Trial] = []
        self.probes: list[Trial] = []  # those that ended the search; they are not in the file
        self.other_seconds = 0.0  # of the other probes
        self.faded: Trial | None = None  # the best of them again, with fading edges
        self.test_refit = Refit()  # with the validation rows, for the test
        self.final_refit = Refit()  # on all the rows
        self.trainer_state: dict[str, Tensor] = {}  # between `load` and `restore`
        self.due = 0.0

    @property
    def epochs(self) -> int:
        searched = sum(len(trial.history) for trial in self.all_trials)
        return searched + self.test_refit.epochs + self.final_refit.epochs

    @property
    def all_trials(self) -> list[Trial]:
        return [*self.trials, *filter(None, [self.faded])]

    @property
    def search_seconds(self) -> float:
        return self.other_seconds + sum(trial.seconds for trial in self.all_trials + self.probes)

    def restore(self, trainer: Trainer, *, has_begun: bool) -> None:
        """Gives a training that had begun before the job stopped its saved state."""
        if has_begun:
            trainer.load_state(self.trainer_state)
        self.trainer_state = {}

    def save(self, trainer: Trainer) -> None:
        """Skips a save that comes so soon that saving would take over a tenth of the time."""
        started = time.perf_counter()
        if self.path is None or self.group.all_gather_object(started < self.due)[0]:
            return
        # Every process must take part in the gathering, but only the main one keeps the result.
        tensors = {f"trainer/{name}": x for name, x in trainer.gather_state() if self.group.is_main}
        if self.group.is_main:
            for number, trial in enumerate(self.all_trials):
                tensors |= {f"trial{number}/{name}": x for name, x in trial.weights.items()}
            tensors |= {f"tested/{name}": x for name, x in self.test_refit.weights.items()}
            tensors = {name: x.contiguous() for name, x in tensors.items()}
            trials = [
                [t.table_decay, t.history, t.best_epoch, t.half_life] for t in self.all_trials
            ]
            refits = [self.test_refit.epochs, self.final_refit.epochs]
            facts = json.dumps([_FORMAT, self.description, trials, refits])
            with replacing(self.path) as partial:
                save_tensors(
                    tensors,
                    partial,
                    self.path,
                    {"facts": facts, "checksum": _checksum(facts, tensors)},
                )
        if any(x.nbytes >= pages.MAPPED_FROM_BYTES for x in trainer.parameters.values()):
            pages.release()
        self.due = started + 10 * (time.perf_counter() - started)

    def load(self) -> None:
        """Does nothing if there is no file."""
        if self.path is None or not self.path.exists():
            return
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
        if other := differences(job, self.description):
            raise ValueError(
                f"{self.path} was made with {other}. Repeat its command, or delete it to start again."
            )

        def section(name: str) -> dict[str, Tensor]:
            return {k.partition("/")[2]: v for k, v in tensors.items() if k.startswith(f"{name}/")}

        trials, refits = facts if version == _FORMAT else _migrated(version, job, facts)
        for number, (decay, history, best_epoch, half_life) in enumerate(trials):
            weights = section("best" if version == 1 else f"trial{number}")
            trial = Trial(decay, history, best_epoch, weights, half_life)
            if half_life:
                self.faded = trial
            else:
                self.trials.append(trial)
        self.test_refit, self.final_refit = Refit(refits[0], section("tested")), Refit(refits[1])
        self.trainer_state = section("trainer")

    def remove(self) -> None:
        self.group.barrier()  # no process is still reading it, and the run is saved
        if self.path is not None and self.group.is_main:
            self.path.unlink(missing_ok=True)
            for leftover in self.path.parent.iterdir():  # of a process that was killed as it wrote
                if (
                    leftover.name.startswith(f".{self.path.name}.")
                    and leftover.suffix == ".partial"
                ):
                    leftover.unlink()


def _migrated(version: int, job: dict[str, Any], facts: list) -> tuple[list, list[int]]:
    """The trials and the refits' epochs of format 1 or 2, which had one refit and no half-life."""
    if version == 1:
        history, best_epoch, epochs = facts
        trials = [[job["settings"]["table_decay"], history, best_epoch]]
    else:
        trials, epochs = facts
    # A time split now has a refit for the test first, so its final refit starts again.
    refits = {"given": [epochs, 0], "time": [0, 0]}.get(job["source"]["split"], [0, epochs])
    return [[*trial, 0.0] for trial in trials], refits


def _checksum(facts: str, tensors: dict[str, Tensor]) -> str:
    return digest(facts, *(part for name in sorted(tensors) for part in (name, tensors[name])))
