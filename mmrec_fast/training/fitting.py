"""`fit`: from a dataset to a trained, evaluated and saved recommender."""

import contextlib
import logging
import os
from collections.abc import Callable
from typing import Any

import torch

from mmrec_fast._runtime.cache import digest
from mmrec_fast._runtime.defaults import cpu_by_default, outside_inference_mode
from mmrec_fast._runtime.files import locked
from mmrec_fast._runtime.launch import is_distributed, is_main_process
from mmrec_fast._runtime.spelling import option
from mmrec_fast.distributed import SINGLE_PROCESS, PeerError
from mmrec_fast.models import ModelChoice, model_named, name_of
from mmrec_fast.ops.device import choose_device
from mmrec_fast.recommender import Recommender, load
from mmrec_fast.recommender.run_format import (
    already_a_run,
    destination,
    existing_run,
    require_writable,
    write_run,
)
from mmrec_fast.training.assembly import run_job
from mmrec_fast.training.checkpoint import (
    Checkpoint,
    checkpoint_path,
    differences,
    require_usable,
    resumed_settings,
)
from mmrec_fast.training.data_changes import check_against_start
from mmrec_fast.training.distributed import join_processes, require_same_job
from mmrec_fast.training.job import DataSource, Job, dataset_for, protocol_for
from mmrec_fast.training.progress import Epoch
from mmrec_fast.training.warm_start import settings_from

log = logging.getLogger(__name__)


@cpu_by_default
@outside_inference_mode
def fit(
    model: ModelChoice,
    data: DataSource,
    *,
    protocol: str | None = None,
    out: str | os.PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | torch.device = "auto",
    progress: bool | None = None,
    distributed: bool = True,
    memory_check: bool = True,
    start_from: Recommender | str | os.PathLike | None = None,
    on_epoch: Callable[[Epoch], object] | None = None,
    **settings: Any,
) -> Recommender:
    """Trains a model with early stopping, evaluates it, and refits it if the split is ours.

    `model` is a name, such as "smoothgcn", or a subclass of `mmrec_fast.models.Model`. For a model's
    settings and their defaults, see `help(mmrec_fast.models.MODELS["smoothgcn"])`.

    `data` is a `Dataset`, what `load_dataset` takes, or a function that is called for one once the
    other arguments have been checked. Other keywords are the model's settings. With `out`, the run is
    saved there, and `resume` carries on from its checkpoint if there is one. The progress bar shows
    on a terminal, unless `progress` says otherwise. `memory_check=False` runs a job that is estimated
    not to fit in memory.

    `protocol` is "top-k" or "ratings". By default it is the dataset's, if the model can run under it.
    `on_epoch` is called after each epoch, with its `stage`, `number` and `figures`.

    `start_from` is an earlier run, or its folder. The job then takes that run's settings and vectors,
    and trains for a few epochs on all the rows, with no search and no evaluation.

    Under torchrun the processes train the one model together, unless `distributed` is false. Each
    gets the recommender, and the first saves it.
    """
    model_type, name = model_named(model), name_of(model)
    protocol_for([model], protocol)
    if distributed and not model_type.distributable and is_distributed():
        raise ValueError(f"{name} cannot train over several processes. Start it without torchrun.")
    start = None
    if start_from is not None:
        start = (start_from if isinstance(start_from, Recommender) else load(start_from)).run
        settings = settings_from(start, name, model_type, settings)
        protocol = protocol or start.protocol
    model_type.settings_type.build(settings)  # so that a mistake shows before the data is read
    if out is None and resume:
        raise ValueError("resume needs out, the run folder whose job to carry on")
    with contextlib.ExitStack() as stack:
        finished = path = folder = None
        if out is not None:
            folder = destination(out)  # the working directory may change during the job
            if not distributed or is_main_process():
                stack.enter_context(locked(folder, wait=False))
            finished, path = existing_run(out), checkpoint_path(out)
            if finished and not (overwrite or resume):
                raise already_a_run(out)
            require_usable(path, may_exist=overwrite or resume)
            if resume:
                earlier = resumed_settings(
                    name,
                    model_type.settings_type.with_earlier_defaults(settings),
                    None if overwrite else finished,
                    path,
                )
                settings = earlier | settings

        where, group = (
            join_processes(device) if distributed else (choose_device(device), SINGLE_PROCESS)
        )
        data = dataset_for([model], data, protocol)
        job = Job.create(
            model,
            data,
            model_type.settings_type.build(settings, data.protocol),
            where,
            on_epoch=on_epoch,
            show_progress=progress if group.is_main else False,
            memory_check=memory_check,
            start=start,
            group=group,
        )
        checkpoint = Checkpoint(job.description(), path, group)
        has_checkpoint = resume and path is not None and path.exists()
        require_same_job(group, digest(checkpoint.description), bool(finished), has_checkpoint)
        if (
            out is not None
            and finished
            and resume
            and _is_finished(finished, job, checkpoint, out, overwrite)
        ):
            return load(out)
        if start is not None:
            check_against_start(start, job.data, replaces_a_run=bool(finished))
        if folder is not None:
            require_writable(folder)
        if resume:
            checkpoint.load()
        return _train_and_save(job, checkpoint, folder, overwrite)


def _is_finished(
    manifest: dict[str, Any],
    job: Job,
    checkpoint: Checkpoint,
    out: str | os.PathLike,
    overwrite: bool,
) -> bool:
    """Whether the run in `out` is this job's. Another job's run is an error without `overwrite`."""
    other = differences(manifest, checkpoint.description)
    # Training does not read the kept columns, so a checkpoint suits any. A finished run has its own.
    if manifest["source"].get("kept_columns") not in (None, job.data.catalogue.columns_digest()):
        other = other or "other kept columns, or other values in them"
    if other:
        if overwrite:
            return False
        raise FileExistsError(
            f"{out} holds a finished run, made with {other}. Choose another folder, or pass "
            f"{option('overwrite', True)}."
        )
    log.info("%s is already finished", out)
    with contextlib.suppress(ValueError):  # the checkpoint of some other job stays
        checkpoint.load()
        checkpoint.remove()
    return True


def _warn_if_beaten(metrics: dict[str, Any]) -> None:
    for key, ours, task in (
        ("baseline", metrics["test"], ""),
        (
            "baseline_with_repeats",
            metrics.get("with_repeats", {}).get("test"),
            " once repeat purchases count",
        ),
    ):
        if key not in metrics or not ours:
            continue
        # Rounded as they are printed, so that the warning never shows two equal figures.
        theirs, own = (round(figures["recall@20"], 4) for figures in (metrics[key]["test"], ours))
        if own < theirs:
            log.warning(
                "The %s baseline beats this model%s: its test Recall@20 is %.4f, against %.4f",
                metrics[key]["name"],
                task,
                theirs,
                own,
            )


def _train_and_save(
    job: Job, checkpoint: Checkpoint, out: str | os.PathLike | None, overwrite: bool
) -> Recommender:
    if checkpoint.epochs:
        log.info("Resuming after %d epochs", checkpoint.epochs)
    try:
        rec = Recommender(run_job(job, checkpoint))
        _warn_if_beaten(rec.metrics)
        if out is not None and job.group.is_main:
            write_run(rec.run, out, overwrite, rec.revisions)
    except (KeyboardInterrupt, PeerError):
        log.warning(
            "Interrupted.%s",
            f" The same job with {option('resume', True)} carries on." if out else "",
        )
        raise
    checkpoint.remove()
    return rec
