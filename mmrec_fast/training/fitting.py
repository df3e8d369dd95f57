"""`fit`: from a dataset to a trained, evaluated and saved recommender."""

import contextlib
import logging
import os
from collections.abc import Callable
from typing import Any

import torch

from mmrec_fast._runtime.cache import digest
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.distributed import SINGLE_PROCESS, PeerError
from mmrec_fast.models import model_named
from mmrec_fast.ops.device import choose_device
from mmrec_fast.recommender import Recommender, load
from mmrec_fast.recommender.run_format import already_a_run, existing_run
from mmrec_fast.training.assembly import run_job
from mmrec_fast.training.checkpoint import (
    Checkpoint,
    checkpoint_path,
    differences,
    resumed_settings,
)
from mmrec_fast.training.distributed import join_processes, require_same_job
from mmrec_fast.training.job import Job, dataset_for

log = logging.getLogger(__name__)


def fit(
    model: str,
    data: Dataset | Callable[[], Dataset] | Any,
    *,
    out: str | os.PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | torch.device = "auto",
    progress: bool | None = None,
    distributed: bool = True,
    **settings: Any,
) -> Recommender:
    """Trains the named model with early stopping, evaluates it, and refits it if the split is ours.

    `data` is a `Dataset`, what `load_dataset` takes, or a function that is called for one once the
    other arguments have been checked. Other keywords are the model's settings. With `out`, the run is
    saved there, and `resume` carries on from its checkpoint if there is one. The progress bar shows
    on a terminal, unless `progress` says otherwise.

    Under torchrun the processes train the one model together, unless `distributed` is false. Each
    gets the recommender, and the first saves it.
    """
    model_type = model_named(model)
    chosen = model_type.settings_type.build(settings)
    saved = path = None
    if out is not None:
        saved, path = existing_run(out), checkpoint_path(out)
        if saved and not (overwrite or resume):
            raise already_a_run(out)
        if path.exists() and not (overwrite or resume):
            raise FileExistsError(
                f"{path} holds an unfinished job. Pass --resume to finish it, or --overwrite."
            )
        if resume:
            earlier = resumed_settings(model.lower(), None if overwrite else saved, path)
            chosen = model_type.settings_type.build(earlier | settings)
    elif resume:
        raise ValueError("resume needs out, the run folder whose job to carry on")
    where, group = (
        join_processes(device) if distributed else (choose_device(device), SINGLE_PROCESS)
    )

    show = progress if group.is_main else False
    job = Job.create(
        model, dataset_for(model_type, data), chosen, where, show_progress=show, group=group
    )
    description = job.description()
    require_same_job(group, digest(description), bool(saved), resume and path and path.exists())
    checkpoint = Checkpoint(description, path, group)
    if out is not None and saved and resume:
        if not (other := differences(saved, description)):
            log.info("%s is already finished", out)
            with contextlib.suppress(ValueError):  # the checkpoint of some other job stays
                checkpoint.load()
                checkpoint.remove()
            return load(out)
        if not overwrite:
            raise FileExistsError(
                f"{out} holds a finished run, made with {other}. Choose another folder, or pass --overwrite."
            )
    if resume:
        checkpoint.load()
    if checkpoint.epochs:
        log.info("Resuming after %d epochs", checkpoint.epochs)
    try:
        rec = Recommender(run_job(job, checkpoint))
        if out is not None and group.is_main:
            rec.save(out, overwrite=overwrite)
    except (KeyboardInterrupt, PeerError):
        log.warning("Interrupted.%s", " The same command with --resume carries on." if out else "")
        raise
    checkpoint.remove()
    return rec
