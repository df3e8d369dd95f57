"""All that a job chooses on validation rows: its best trial, its terms, and a baseline to beat."""

import logging
from dataclasses import dataclass, replace

from mmrec_fast.models import MODELS
from mmrec_fast.models.baselines import Baseline
from mmrec_fast.recommender.terms import TERM_NAMES, Terms
from mmrec_fast.training.checkpoint import Checkpoint, Trial
from mmrec_fast.training.job import Job
from mmrec_fast.training.search import finish_trial, search
from mmrec_fast.training.term_likelihood import LikelihoodSearch
from mmrec_fast.training.term_search import TermSearch, first_terms
from mmrec_fast.training.trainer import build_model, load_weights
from mmrec_fast.training.training_set import FittedModel, TrainingSet

log = logging.getLogger(__name__)

_HALF_LIFE = 0.3  # that is tried for fading edges, as a share of the likes
_FEWEST_MEAN_LIKES = 1.1  # per trained user, for validation to judge the terms
_BASELINE_ALONE = 1e4  # times a baseline's weights, which drowns the model's own score


@dataclass(frozen=True)
class Selection:
    trial: Trial
    terms: Terms
    baselines: dict[str, Terms]  # the best cheap one for new items, and then any for repeats


def restore(job: Job, training_set: TrainingSet, trial: Trial, weights: dict) -> FittedModel:
    model = build_model(job.model_type, training_set.view, job.settings_of(trial), job.device)
    if weights:
        load_weights(model, training_set.view.shard, weights)
    return FittedModel.of(model, training_set)


def _cheap_baselines(job: Job, training_set: TrainingSet) -> dict[str, Terms]:
    finder = TermSearch(training_set, training_set.empty_tables(), job.settings)

    def terms_of(name: str) -> Terms:
        return finder.for_baseline(MODELS[name])  # type: ignore[arg-type]

    tried = {"popularity": Terms(popularity=1.0), "itemknn": terms_of("itemknn")}
    if job.data.is_dated:
        tried["trending"] = terms_of("trending")
    best = max(tried, key=lambda name: finder.objective(tried[name]))
    return {best: tried[best]} | (
        {"buyagain": terms_of("buyagain")} if training_set.with_repeats else {}
    )


def _at_least(baseline: Terms, terms: Terms, finder: TermSearch, job: Job) -> Terms:
    """A search that moves one weight at a time can miss the point at which a baseline decides alone."""
    if not (job.settings.sparse_term if baseline.links else job.settings.time_terms):
        return terms
    weights = {name: _BASELINE_ALONE * getattr(baseline, name) for name in ("popularity", "links")}
    return max(terms, replace(baseline, **weights), key=finder.objective)


def _has_single_likes(training_set: TrainingSet) -> bool:
    """Whether a split of each user's rows has broken up all the baskets. Popularity then wins on
    validation, and would drown a model that is refitted to whole baskets."""
    data = training_set.data
    is_by_user = data.split in ("user-time", "last")
    return is_by_user and data.train.shape[1] < _FEWEST_MEAN_LIKES * len(training_set.view.users)


def _terms_for_ratings(job: Job, training_set: TrainingSet, model: FittedModel) -> Terms:
    if issubclass(job.model_type, Baseline):
        return first_terms(job.model_type)
    if not (job.settings.allowed_terms(is_dated=False) and job.model_type.has_tables):
        return Terms()
    return TermSearch(training_set, model.tables, job.settings).for_ratings()


def select(
    job: Job, training_set: TrainingSet, checkpoint: Checkpoint
) -> tuple[Selection, FittedModel]:
    """Also returns the best trial's model. Nothing here reads a test row."""
    best = search(job, training_set, checkpoint)
    model = restore(job, training_set, best, best.weights)
    if job.data.protocol != "top-k":
        return Selection(best, _terms_for_ratings(job, training_set, model), {}), model
    baselines = _cheap_baselines(job, training_set) if job.reports_baseline else {}
    if issubclass(job.model_type, Baseline):
        terms = TermSearch(training_set, model.tables, job.settings).for_baseline(job.model_type)
        return Selection(best, terms, baselines), model
    if not job.fits_terms:
        return Selection(best, Terms(), baselines), model

    is_small_shop = LikelihoodSearch.suits(training_set)
    search_type = LikelihoodSearch if is_small_shop else TermSearch
    finder = search_type(training_set, model.tables, job.settings)
    if _has_single_likes(training_set):
        log.warning("Hardly any user has two training likes, so validation cannot judge the terms")
        return Selection(best, finder.with_repeats(Terms()), baselines), model
    terms = finder.for_new_items()
    if job.searches_half_life and len(finder.users):
        best.page_out()
        faded = checkpoint.faded = checkpoint.faded or Trial(best.table_decay, half_life=_HALF_LIFE)
        finish_trial(job, training_set, checkpoint, faded)
        faded_model = restore(job, training_set, faded, faded.weights)
        faded_finder = search_type(training_set, faded_model.tables, job.settings)
        faded_terms = faded_finder.refined(terms)
        if faded_finder.merit(faded_terms) > finder.merit(terms):
            best, model, finder, terms = faded, faded_model, faded_finder, faded_terms
    if job.data.is_dated and len(finder.users) and not is_small_shop:
        cheap = baselines or _cheap_baselines(job, training_set)
        terms = _at_least(next(iter(cheap.values())), terms, finder, job)
    terms = finder.with_repeats(terms)
    used = [name for name in TERM_NAMES if getattr(terms, name)]
    used += ["fading edges"] if best.half_life else []
    log.info("Validation supports these terms: %s", ", ".join(used) or "none")
    return Selection(best, terms, baselines), model
