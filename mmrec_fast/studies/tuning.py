"""`tune`: the best settings by validation, from a grid or from Optuna. No test row is read."""

import logging
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from mmrec_fast._runtime import checks
from mmrec_fast._runtime.cache import digest
from mmrec_fast._runtime.defaults import cpu_by_default, outside_inference_mode
from mmrec_fast._runtime.extras import require
from mmrec_fast._runtime.spelling import option
from mmrec_fast.models import ModelChoice, model_named, name_of
from mmrec_fast.models.registry import code_digest
from mmrec_fast.ops.device import choose_device
from mmrec_fast.studies.folder import Folder, is_other_code, lock
from mmrec_fast.studies.space import Range, ask, grid, parse_space
from mmrec_fast.training.checkpoint import Checkpoint, Trial
from mmrec_fast.training.job import DataSource, Job, dataset_for, protocol_for
from mmrec_fast.training.search import search
from mmrec_fast.training.sizing import require_room
from mmrec_fast.training.trainer import DivergenceError

log = logging.getLogger(__name__)

_TRIALS = 30


class _Pruned(Exception):
    pass


def _attempt(job: Job, judge: Any) -> dict[str, Any]:
    """Trains one model. `judge` is Optuna's trial, if there is one."""
    curve: list[float] = []
    require_room(job)
    training_set = job.training_set(holdout=job.needs_holdout)
    metric, started, state = job.stopping_metric, time.perf_counter(), "finished"

    def after_epoch(trial: Trial) -> None:
        curve.append(trial.history[-1][metric])
        if judge:
            judge.report(curve[-1], len(curve))
            if judge.should_prune():
                raise _Pruned

    try:
        search(job, training_set, Checkpoint(), after_epoch)
    except _Pruned:
        state = "pruned"
    except DivergenceError:
        state = "diverged"
    seconds = time.perf_counter() - started
    return {"state": state, "score": max(curve, default=0.0), "seconds": seconds, "curve": curve}


@cpu_by_default
@outside_inference_mode
def tune(
    model: ModelChoice,
    data: DataSource,
    space: Mapping[str, Any] | None = None,
    *,
    trials: int | None = None,
    protocol: str | None = None,
    out: str | os.PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | torch.device = "auto",
    progress: bool | None = None,
    memory_check: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Returns the `metric`, the `trials`, and the `best` one's settings, as keywords for `fit`.

    `space` gives each setting a list of choices or a (low, high) pair; by default it is the model's
    own. Choices alone, with no number of `trials`, are a grid. Other keywords are fixed settings.
    """
    model_type = model_named(model)
    kind = model_type.settings_type
    kind.build(settings)
    protocol_for([model], protocol)
    usual = {name: values for name, values in kind.SPACE.items() if name not in settings}
    if model_type.is_built_in() and not kind.SPACE:
        raise ValueError(f"{name_of(model)} has nothing to tune")
    if not (searched := parse_space(kind, space or usual, settings)):
        raise ValueError(f"{name_of(model)} has nothing left to tune. Name a setting to search.")
    points = None
    if trials is None and not any(isinstance(values, Range) for values in searched.values()):
        trials = len(points := grid(searched))
    else:
        require(
            "optuna",
            "a search over ranges, or with a number of trials,",
            alternative="A grid of choices does not need it.",
        )
        trials = checks.whole_number("trials", _TRIALS if trials is None else trials, 1)
    with lock(out):
        folder, where = Folder(out, "tuning.json", resume, overwrite), choose_device(device)
        if is_other_code(folder.saved, code := code_digest(model)):
            raise ValueError(
                f"{name_of(model)} has been edited since the trials in {folder.file}. "
                f"Choose another folder, or start again with {option('overwrite', True)}."
            )
        data = dataset_for([model], data, protocol)

        def first_job(fixed: dict[str, Any]) -> Job:
            # A trial is scored before any terms are added, so their settings cannot matter.
            base = kind.build(fixed, data.protocol).decided(half_life=0.0)
            return Job.create(
                model, data, replace(base, time_terms=False, sparse_term=False), where, shared={}
            )

        def study_of(job: Job) -> str:
            kinds = [type(values).__name__ for values in searched.values()]
            return digest(job.study_key(), [searched, kinds, [*searched], bool(points)])

        study = study_of(first := first_job(settings))
        if folder.saved.get("study", study) != study:
            settings = kind.with_earlier_defaults(settings)
            if folder.saved["study"] != (study := study_of(first := first_job(settings))):
                raise ValueError(
                    f"{folder.file} is of other data, settings or values. Repeat its command."
                )
        if not first.training_set(holdout=first.needs_holdout).validator.populations["valid"]:
            raise ValueError("there are too few validation rows to tune on")
        done: list[dict[str, Any]] = folder.saved.get("trials", [])

        def facts() -> dict[str, Any]:
            sound = [trial for trial in done if trial["state"] != "diverged"]
            best = max(sound, key=lambda trial: trial["score"])["settings"] if sound else None
            return {
                "study": study,
                "model": first.model,
                "code": code,
                "metric": first.stopping_metric,
                "best": best,
                "trials": done,
            }

        while len(done) < trials:
            judge = None if points else ask(searched, done, first.settings.seed)
            values = points[len(done)] if points else judge.params  # type: ignore[union-attr]
            chosen = settings | {
                k: float(f"{v:.3g}")
                if judge and isinstance(searched[k], Range) and isinstance(v, float)
                else v
                for k, v in values.items()
            }
            decided = kind.build(chosen, data.protocol).for_data(data)
            if decided.table_decay is None:  # a trial is one training, with no search of its own
                chosen["table_decay"] = decided.first_decay(data)
            log.info(
                "Trial %d of %d: %s",
                len(done) + 1,
                trials,
                " ".join(f"{k}={chosen[k]}" for k in values),
            )
            job = Job.create(
                model,
                data,
                kind.build(chosen, data.protocol),
                where,
                show_progress=progress,
                memory_check=memory_check,
                shared=first.shared,
            )
            done.append({"values": values, "settings": chosen} | _attempt(job, judge))
            folder.save(facts())
        if facts()["best"] is None:
            raise ValueError("the loss diverged in every trial. Search lower learning rates.")
        return facts()
