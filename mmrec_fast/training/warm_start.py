"""Nightly training: a job that starts from an earlier run, and searches for nothing."""

import logging
import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.splits import merge_splits
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models import Model
from mmrec_fast.models.baselines import Baseline
from mmrec_fast.models.settings import IMPLIED
from mmrec_fast.recommender.run import Run
from mmrec_fast.recommender.scoring import numbers_of, numbers_or_minus_one
from mmrec_fast.recommender.terms import TERM_NAMES, Terms
from mmrec_fast.training.checkpoint import Checkpoint, Trial
from mmrec_fast.training.job import Job
from mmrec_fast.training.refit import refit
from mmrec_fast.training.sizing import require_room
from mmrec_fast.training.trainer import Trainer
from mmrec_fast.training.training_set import FittedModel

log = logging.getLogger(__name__)

_EPOCH_SHARE = 0.25  # of the epochs that the first job found best
_FEWEST_EPOCHS = 2
_RATE_SHARE = 0.5  # of the learning rates, since the weights start near their end


def settings_from(
    start: Run, model: str, model_type: type[Model], given: dict[str, Any]
) -> dict[str, Any]:
    """The earlier run's settings, changed by a preset and then by the others that are given."""
    if model_type.uses_triples:
        raise ValueError(
            f"{model} cannot start from an earlier run, which keeps no names of entities"
        )
    if start.model != model:
        raise ValueError(f"the run to start from is a {start.model} model, and not {model}")
    kind = model_type.settings_type
    # A run from before these settings existed had none of what they turn on.
    implied = {name: value for name, value in IMPLIED.items() if name in kind.names()}
    earlier = implied | start.settings
    if given.get("preset") == "paper":
        earlier |= kind.PAPER
    elif given.get("preset") == "default":
        earlier = {name: x for name, x in earlier.items() if (name, x) not in kind.PAPER.items()}
    return earlier | given


def usable_terms(terms: Terms, job: Job) -> Terms:
    """The earlier run's terms, without those that this job's settings turn off."""
    if issubclass(job.model_type, Baseline):
        return terms
    allowed = job.settings.allowed_terms(is_dated=True)
    return replace(terms, **{name: 0.0 for name in TERM_NAMES if name not in allowed})


def _earlier_rows(ids: list[str], earlier_ids: list[str], trained: Tensor) -> Tensor:
    """For each ID, its row in the earlier model's table, or -1."""
    rows = numbers_of([earlier_ids[number] for number in trained.tolist()])
    return numbers_or_minus_one(ids, rows)


def _is_learnt(buffer: Tensor, data: Dataset) -> bool:
    """False for a buffer that seems to hold a setting, or to describe the users, items or likes."""
    likes = data.train.shape[1]
    is_data_sized = {*buffer.shape} & {*data.shape, sum(data.shape), likes, 2 * likes}
    return buffer.is_floating_point() and buffer.numel() > 1 and not is_data_sized


def _copy_weight(
    name: str, earlier: Tensor | None, value: Tensor, rows_by_sizes: dict[tuple[int, int], Tensor]
) -> None:
    """By ID along the first dimension whose two sizes are in `rows_by_sizes`, or else whole."""
    if earlier is not None:
        for dimension, sizes in enumerate(zip(earlier.shape, value.shape, strict=False)):
            source, target = earlier.movedim(dimension, 0), value.movedim(dimension, 0)
            rows = rows_by_sizes.get(sizes)
            if rows is not None and source.shape[1:] == target.shape[1:]:
                target[rows >= 0] = source[rows[rows >= 0]]
                return
    if earlier is None or earlier.shape != value.shape:
        raise ValueError(
            f"the run to start from has no weights of this shape for {name}. "
            "Keep its preset and widths, and give the same kinds of item features."
        )
    value.copy_(earlier)


def _load_known_rows(trainer: Trainer, view: TrainingView, start: Run) -> None:
    """Tables take the earlier rows of the IDs that had one, and the other weights are copied."""
    model, weights, data = trainer.model, start.weights, view.all_users
    users = _earlier_rows(data.user_ids, start.user_ids, weights["trained_users"])
    items = _earlier_rows(data.item_ids, start.item_ids, weights["trained_items"])
    if not (items >= 0).any():
        raise ValueError("the log has none of the items of the run to start from")
    log.info(
        "Starting from the earlier vectors of %s of %s items",
        f"{(items >= 0).sum():,}",
        f"{len(items):,}",
    )
    earlier_users, earlier_items = len(weights["trained_users"]), len(weights["trained_items"])
    nodes = torch.cat([users, torch.where(items >= 0, items + earlier_users, -1)])
    # A plain parameter does not say whose rows it has, but its earlier and its present size do.
    rows_by_sizes = {
        (earlier_users + earlier_items, len(nodes)): nodes,
        (earlier_users, len(users)): users,
        (earlier_items, len(items)): items,
    }
    fresh, id_tables = trainer.weights(), model.id_tables()
    for name, value in fresh.items():
        earlier = weights.get(name)
        if name not in trainer.parameters:
            if earlier is not None and earlier.shape == value.shape and _is_learnt(value, data):
                value.copy_(earlier)
        elif name in model.sharded and earlier is not None:
            _copy_weight(name, earlier, value, {(earlier_users, len(users)): users})
        else:
            may_have_ids = name in id_tables or not model.is_built_in()
            _copy_weight(name, earlier, value, rows_by_sizes if may_have_ids else {})
    trainer.load_weights(fresh)
    for group in trainer.optimizer.groups:
        group["lr"] *= _RATE_SHARE


def _table_decay(job: Job, start: Run) -> float:
    """The earlier run's, unless that was the paper's and this job asks for an automatic one."""
    decay: float = start.settings["table_decay"]
    if job.searches_decay and decay == job.settings.PAPER.get("table_decay"):
        return job.settings.first_decay(job.data)
    return decay


def warm_start(
    job: Job, start: Run, checkpoint: Checkpoint
) -> tuple[FittedModel, Trial, dict[str, Any]]:
    """The model, trained on all the rows, with its settings as a trial, and its metrics.json."""
    require_room(job)
    if missing := start.anchors.keys() - job.data.modalities.keys():
        raise ValueError(
            f"the run to start from has {min(missing)} features, and this data has none. "
            "Give the same item options as for that run."
        )
    if (
        start.terms.extra_columns + start.terms.latest
        and start.recency is not None
        and start.protocol == "top-k"
        and not job.data.is_dated
    ):
        raise ValueError(
            "the run to start from uses dates, and this data has none, or a random split"
        )
    best_epoch = start.metrics["best_epoch"]
    epochs = min(job.settings.epochs, max(_FEWEST_EPOCHS, math.ceil(_EPOCH_SHARE * best_epoch)))
    trial = Trial(
        _table_decay(job, start),
        half_life=job.settings.half_life or 0.0,
        best_epoch=epochs if best_epoch else 0,
    )
    training_set = job.training_set_of(merge_splits(job.data))
    model = refit(
        job,
        training_set,
        trial,
        checkpoint,
        checkpoint.final_refit,
        lambda trainer: _load_known_rows(trainer, training_set.view, start),
    )
    nobody = {"valid": 0, "test": 0}
    metrics = {
        "counts": training_set.data.counts,
        "best_epoch": best_epoch,
        "valid": {},
        "test": {},
    }
    metrics |= {"users_evaluated": nobody, "users_left_out": nobody}
    return model, trial, metrics | {"warm_start_epochs": trial.best_epoch, "epochs": []}
