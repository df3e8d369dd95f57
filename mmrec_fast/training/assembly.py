"""Runs a job to its end, and puts the `Run` together."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from torch import Tensor
from torch.nn.functional import pad

from mmrec_fast._runtime.index_map import IndexMap, renumber
from mmrec_fast.data.dataset import Dataset, no_pairs
from mmrec_fast.data.splits import lowest_like, merge_splits
from mmrec_fast.graph import Graph
from mmrec_fast.ops.sparse_topk import SparseRows
from mmrec_fast.recommender.new_users import HistoryMap, UserEncoder, encode_users
from mmrec_fast.recommender.run import Run, Score, Tables
from mmrec_fast.recommender.terms import Terms, without_trend
from mmrec_fast.training.checkpoint import Checkpoint, Trial
from mmrec_fast.training.job import Job
from mmrec_fast.training.refit import Evaluation, refit, search_and_evaluate
from mmrec_fast.training.training_set import FittedModel
from mmrec_fast.training.warm_start import usable_terms, warm_start

_TRENDING_HALF_LIFE = 0.03  # as a share of the likes, where validation has chosen none


def _user_encoder(model: FittedModel) -> UserEncoder:
    if model.user_encoder is not None:
        return model.user_encoder.cpu().requires_grad_(False)
    view, tables = model.training_set.view, model.tables
    likes = Graph.from_pairs(view.all_users.train, view.all_users.shape, norm=None)
    return HistoryMap.fitted(
        likes, view.users.select(tables.users), view.items.select(tables.items)
    )


def _fold_in_untrained_users(
    tables: Tables, encoder: UserEncoder, terms: Terms, data: Dataset
) -> None:
    """Users whose rows are all held out were not evaluated, so those rows may give them vectors."""
    untrained, merged = IndexMap.from_mask(~tables.known_users), merge_splits(data)
    likes = renumber(merged.train, untrained)
    dislikes = renumber(merged.dislikes.get("train", no_pairs()), untrained)
    items = without_trend(tables.items, terms)
    vectors, known = encode_users(
        encoder, items, tables.known_items, likes, dislikes, len(untrained)
    )
    tables.users[untrained.numbers] = (
        pad(vectors, (0, terms.extra_columns), value=1) * known[:, None]
    )
    tables.known_users[untrained.numbers] = known


@dataclass(frozen=True)
class _Results:
    """What a run keeps of a job's evaluation."""

    trial: Trial
    terms: Terms
    metrics: dict[str, Any]
    with_repeats: dict[str, Tensor] = field(default_factory=dict)
    evaluated: Score | None = None
    validated: Score | None = None

    @classmethod
    def of(cls, evaluation: Evaluation, evaluated: Score | None) -> Self:
        selection = evaluation.selection
        return cls(
            selection.trial,
            selection.terms,
            evaluation.metrics,
            evaluation.with_repeats,
            evaluated,
            evaluation.validated,
        )


def _evaluate_before_refit(job: Job, checkpoint: Checkpoint) -> _Results:
    """Keeps only the score of the evaluated model, so that the refit can have its memory."""
    evaluation = search_and_evaluate(job, checkpoint)
    return _Results.of(evaluation, evaluation.score.paged())


def _final_model(job: Job, checkpoint: Checkpoint) -> tuple[FittedModel, _Results]:
    if job.start is not None:
        model, trial, metrics = warm_start(job, job.start, checkpoint)
        return model, _Results(trial, usable_terms(job.start.terms, job), metrics)
    if not job.refits_on_all_rows:
        evaluation = search_and_evaluate(job, checkpoint)
        return evaluation.model, _Results.of(evaluation, None)
    results = _evaluate_before_refit(job, checkpoint)
    all_rows = job.training_set_of(merge_splits(job.data))
    return refit(job, all_rows, results.trial, checkpoint, checkpoint.final_refit), results


def run_job(job: Job, checkpoint: Checkpoint) -> Run:
    model, results = _final_model(job, checkpoint)
    for trial in checkpoint.all_trials:
        trial.weights.clear()
    checkpoint.test_refit.weights.clear()

    # A warm start has trained on every row, so its run holds none out.
    data = job.data if job.start is None else model.training_set.data
    encoder, view = _user_encoder(model), model.training_set.view
    score = model.score(results.terms, job.settings)
    _fold_in_untrained_users(score.tables, encoder, results.terms, data)
    encoders = {name: m.encoder for name, m in data.modalities.items() if m.encoder}
    # What is needed to read later files and requests as this job read its own data.
    reading: dict[str, Any] = {
        "encoders": encoders,
        "item_id": data.options.item_id,
        "title": data.options.title,
        "kept_columns": data.catalogue.columns_digest(),
        "log": data.options.log_reading(),
        "roles": [*data.interactions.roles] if data.interactions else [],
        "lowest_like": lowest_like(data),
        "last_date": data.last_date,
    }
    if data.interactions and data.interactions.weights is not None:
        assert view.history.weights is not None
        reading["mean_weight"] = float(view.history.weights.double().mean())
    trained_rows = {
        "trained_users": view.users.numbers,
        "trained_items": model.training_set.trained_items.numbers,
    }
    recent_buyers = recency = None
    if data.is_dated:
        history, half_life = view.history, results.terms.trend_half_life or _TRENDING_HALF_LIFE
        recent_buyers = history.buyers(half_life).float()
        recency = SparseRows.from_sorted(history.pairs, history.steps_back, data.shape[0])
    return Run(
        model=job.model,
        settings=asdict(job.settings_of(results.trial)),
        source=checkpoint.description["source"] | reading,
        metrics=results.metrics,
        user_ids=list(data.user_ids),
        item_ids=list(data.item_ids),
        titles=data.titles,
        score=score,
        terms=results.terms,
        splits=data.splits,
        with_repeats=results.with_repeats,
        user_encoder=encoder,
        anchors=model.training_set.anchors,
        weights=model.weights | trained_rows,
        evaluated=results.evaluated,
        validated=results.validated,
        catalogue=data.catalogue,
        recent_buyers=recent_buyers,
        recency=recency,
    )
