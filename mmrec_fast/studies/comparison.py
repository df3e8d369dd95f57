"""`compare`: several models over several seeds, on one split."""

import base64
import logging
import os
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmrec_fast._runtime.cache import digest
from mmrec_fast._runtime.defaults import cpu_by_default, outside_inference_mode
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.features.links import EASE_MOST_ITEMS
from mmrec_fast.data.history import repeat_share
from mmrec_fast.evaluation import make_evaluator
from mmrec_fast.graph import Graph
from mmrec_fast.models import MODELS, ModelChoice, Settings, model_named, name_of
from mmrec_fast.models.registry import code_digest
from mmrec_fast.ops.device import choose_device
from mmrec_fast.ops.sparse_topk import merged_topk
from mmrec_fast.recommender.run import Score
from mmrec_fast.studies.folder import Folder, is_other_code, lock
from mmrec_fast.studies.report import Comparison, summarise
from mmrec_fast.training.checkpoint import Checkpoint
from mmrec_fast.training.job import DataSource, Job, SharedTrainingSets, dataset_for, protocol_for
from mmrec_fast.training.refit import search_and_evaluate

log = logging.getLogger(__name__)

_USUAL = {
    "top-k": "popularity trending buyagain itemknn ease bpr lightgcn vbpr freedom upgcn smoothgcn",
    "ratings": "popularity likerate bpr lightgcn crmman",
}
_NEED_CONTENT = ("vbpr", "freedom", "upgcn")


def contender(entry: ModelChoice, shared: Mapping[str, Any]) -> tuple[ModelChoice, dict[str, Any]]:
    """From a class, or "name:setting=value:setting=value". A shared setting goes to the models that
    have it."""
    model, parts = entry, []
    if isinstance(entry, str):
        model, *parts = (part.strip() for part in entry.split(":"))
        if model.lower() not in MODELS and parts and "=" not in parts[0]:  # package.module:Class
            model = f"{model}:{parts.pop(0)}"
    if any("=" not in part for part in parts):
        raise ValueError(f"a model is NAME or NAME:SETTING=VALUE:SETTING=VALUE, got {entry!r}")
    kind = model_named(model).settings_type
    settings = {k: v for k, v in shared.items() if k in kind.names()}
    settings |= {k.strip().replace("-", "_"): v for k, _, v in (p.partition("=") for p in parts)}
    if "seed" in settings:
        raise ValueError("compare sets the seed of each run. Give seeds instead.")
    kind.build(settings)
    return model, settings


def _require_distinct_names(classes: Sequence[ModelChoice]) -> None:
    for name, count in Counter(map(name_of, set(classes))).items():
        if count > 1:
            raise ValueError(
                f"{count} of the classes are named {name}. "
                "Give each a __qualname__ of its own, or make their difference a setting."
            )


def _coverage(score: Score, data: Dataset, users: Tensor) -> float:
    """The share of the catalogue that is in the top 20 of any of these users."""
    tables, sparse = score
    seen, queries = Graph.from_pairs(data.train, data.shape, norm=None), tables.users[users]
    offered = merged_topk(queries, tables.items, 20, tables.known_items, seen, sparse, users)[1]
    return len(offered[offered >= 0].unique()) / data.shape[1]


def _measure(job: Job) -> dict[str, Any]:
    checkpoint = Checkpoint()
    evaluation = search_and_evaluate(job, checkpoint)
    (tables, sparse), training_set = evaluation.score, evaluation.model.training_set
    data = training_set.data
    evaluator = make_evaluator(
        data.splits, data.shape, ["test"], candidates=training_set.candidates
    )
    users = evaluator.populations["test"].evaluated
    per_user = (
        evaluator.per_user("test", tables.users, tables.items, sparse).float().numpy().astype("<f4")
    )
    test = evaluation.metrics["test"]
    if with_repeats := evaluation.metrics.get("with_repeats"):
        test = test | {"recall@20 with repeats": with_repeats["test"].get("recall@20", 0.0)}
    return {
        "valid": evaluation.metrics["valid"],
        "test": test,
        "paired": evaluator.paired_metric,
        "coverage": _coverage(evaluation.score, data, users) if job.model_type.has_tables else None,
        "seconds": checkpoint.search_seconds,
        "best_epoch": evaluation.selection.trial.best_epoch,
        "table_decay": evaluation.selection.trial.table_decay,
        "users": base64.b64encode(zlib.compress(per_user.tobytes())).decode(),
    }


def _key(job: Job) -> str:
    """The marker sets apart stored runs that were tested in another way: under a split by date, or
    with items that cannot be recommended."""
    is_affected = job.data.protocol == "top-k" and (
        job.data.split in ("time", "user-time", "last")
        or not job.training_set(holdout=False).known_items.all()
    )
    return digest(job.study_key(), *(["tested as it is served"] if is_affected else []))


def _suits(name: str, data: Dataset) -> bool:
    if name in _NEED_CONTENT:
        return bool(data.modalities)
    if name == "ease":
        return data.shape[1] <= EASE_MOST_ITEMS
    if name == "buyagain":
        return data.cuts is not None and repeat_share(data, before=data.cuts[1]) > 0
    return name != "trending" or data.is_dated


def _unpacked(result: dict[str, Any]) -> dict[str, Any]:
    return result | {
        "users": np.frombuffer(zlib.decompress(base64.b64decode(result["users"])), "<f4")
    }


@cpu_by_default
@outside_inference_mode
def compare(
    models: Sequence[ModelChoice] | ModelChoice | None,
    data: DataSource,
    *,
    protocol: str | None = None,
    seeds: int | Sequence[int] = 3,
    out: str | os.PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    device: str | torch.device = "auto",
    progress: bool | None = None,
    memory_check: bool = True,
    **settings: Any,
) -> Comparison:
    """Trains each model with each seed, and summarises their test figures.

    A model is a class, a name, or "name:setting=value:setting=value". With None, they are our own
    models and the quicker baselines, as far as they suit the data. All run under one `protocol`.
    `seeds` is a count or the seeds. Other keywords are settings, for the
    models that have them. `resume` keeps the runs that `out` already holds.
    """
    if isinstance(models, str | type):
        models = [models]
    if not models and protocol is None:
        protocol = data.protocol if isinstance(data, Dataset) else "top-k"
    entries = models or _USUAL[protocol_for([], protocol)].split()
    _require_distinct_names([entry for entry in entries if not isinstance(entry, str)])
    contenders = {
        entry if isinstance(entry, str) else name_of(entry): contender(entry, settings)
        for entry in entries
    }
    kinds = [model_named(model) for model, _ in contenders.values()]
    for name in settings:
        if not any(name in kind.settings_type.names() for kind in kinds):
            kinds[-1].settings_type.build({name: None})  # it names the nearest setting
    protocol_for(kinds, protocol)
    numbers = [
        Settings(seed=seed).seed
        for seed in dict.fromkeys(range(seeds) if isinstance(seeds, int) else seeds)
    ]
    if not numbers:
        raise ValueError(f"seeds must be at least one, got {seeds!r}")
    with lock(out):
        folder, where = Folder(out, "comparison.json", resume, overwrite), choose_device(device)
        data = dataset_for(kinds, data, protocol)
        if not make_evaluator(data.splits, data.shape, ["test"]).populations["test"]:
            raise ValueError("there are too few test rows to compare on")
        if not models:
            contenders = {label: c for label, c in contenders.items() if _suits(label, data)}

        done: dict[str, dict[str, Any]] = folder.saved.get("runs", {})
        results: dict[str, list[dict[str, Any]]] = {label: [] for label in contenders}
        shared: SharedTrainingSets = {}
        for label, (model, changes) in contenders.items():
            code = code_digest(model)
            for seed in numbers:
                chosen = model_named(model).settings_type.build(
                    changes | {"seed": seed}, data.protocol
                )
                job = Job.create(
                    model,
                    data,
                    chosen,
                    where,
                    show_progress=progress,
                    memory_check=memory_check,
                    reports_baseline=False,
                    shared=shared,
                )
                if (key := _key(job)) not in done or is_other_code(done[key], code):
                    log.info("%s, seed %d", label, seed)
                    done[key] = {"model": label, "seed": seed, "code": code} | _measure(job)
                    folder.save({"runs": done})
                results[label].append(_unpacked(done[key]))
        comparison = summarise(results)
        folder.write("comparison.md", comparison.markdown().encode())
        folder.write("comparison.csv", comparison.csv().encode())
        if out is not None and (chart := comparison.chart()):
            folder.write("comparison.png", chart)
        return comparison
