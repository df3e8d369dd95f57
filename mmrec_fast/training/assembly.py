"""Runs a job to its end, and puts the `Run` together."""

from typing import Any

from mmrec_fast._runtime.index_map import IndexMap, renumber
from mmrec_fast._runtime.pages import paged
from mmrec_fast.data.dataset import Dataset, no_pairs
from mmrec_fast.data.splits import merge_splits
from mmrec_fast.graph import Graph
from mmrec_fast.recommender.new_users import HistoryMap, UserEncoder, encode_users
from mmrec_fast.recommender.run import Run, Tables
from mmrec_fast.training.checkpoint import Checkpoint, Trial
from mmrec_fast.training.job import Job
from mmrec_fast.training.refit import refit, search_and_evaluate
from mmrec_fast.training.training_set import FittedModel


def _user_encoder(model: FittedModel) -> UserEncoder:
    if model.user_encoder is not None:
        return model.user_encoder.cpu().requires_grad_(False)
    view, tables = model.training_set.view, model.tables
    likes = Graph.from_pairs(view.all_users.train, view.all_users.shape, norm=None)
    return HistoryMap.fitted(
        likes, view.users.select(tables.users), view.items.select(tables.items)
    )


def _fold_in_untrained_users(tables: Tables, encoder: UserEncoder, data: Dataset) -> None:
    """Users whose rows are all held out were not evaluated, so those rows may give them vectors."""
    untrained, merged = IndexMap.from_mask(~tables.known_users), merge_splits(data)
    likes = renumber(merged.train, untrained)
    dislikes = renumber(merged.dislikes.get("train", no_pairs()), untrained)
    tables.users[untrained.numbers], tables.known_users[untrained.numbers] = encode_users(
        encoder, tables.items, tables.known_items, likes, dislikes, len(untrained)
    )


def _evaluate_before_refit(
    job: Job, checkpoint: Checkpoint
) -> tuple[Trial, dict[str, Any], Tables]:
    """Keeps only the tables of the evaluated model, so that the refit can have its memory."""
    evaluation = search_and_evaluate(job, checkpoint)
    return evaluation.best, evaluation.metrics, Tables(*map(paged, evaluation.model.tables))


def run_job(job: Job, checkpoint: Checkpoint) -> Run:
    data, evaluated = job.data, None
    if data.split != "given" and job.settings.refit:
        best, metrics, evaluated = _evaluate_before_refit(job, checkpoint)
        model = refit(job, job.training_set_of(merge_splits(data)), best, checkpoint)
    else:
        evaluation = search_and_evaluate(job, checkpoint)
        best, metrics, model = evaluation.best, evaluation.metrics, evaluation.model
    best.weights.clear()

    encoder, view = _user_encoder(model), model.training_set.view
    _fold_in_untrained_users(model.tables, encoder, data)
    encoders = {name: m.encoder for name, m in data.modalities.items() if m.encoder}
    trained_rows = {"trained_users": view.users.numbers, "trained_items": view.items.numbers}
    return Run(
        model=job.model,
        settings=checkpoint.description["settings"] | {"table_decay": best.table_decay},
        source=checkpoint.description["source"] | {"encoders": encoders},
        metrics=metrics,
        user_ids=list(data.user_ids),
        item_ids=list(data.item_ids),
        titles=data.titles,
        tables=model.tables,
        splits=data.splits,
        user_encoder=encoder,
        anchors=model.training_set.anchors,
        weights=model.weights | trained_rows,
        evaluated=evaluated,
    )
