"""Chooses the score's terms on validation rows, one value at a time along short ladders."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch

from mmrec_fast._runtime.index_map import IndexMap
from mmrec_fast.data.history import History, repeat_share
from mmrec_fast.distributed import SINGLE_PROCESS, Shard
from mmrec_fast.evaluation import Evaluator, make_evaluator
from mmrec_fast.models import Settings
from mmrec_fast.models.baselines import Baseline
from mmrec_fast.ops.sparse_topk import term_topk
from mmrec_fast.recommender.run import Tables
from mmrec_fast.recommender.terms import Terms, item_table, sparse_term, user_table
from mmrec_fast.training.training_set import TrainingSet

# For each shape, its values and the one to start from. A half-life of 0 is endless, so it comes last.
_SHAPES = {
    "trend_half_life": ((0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.0), 0.01),
    "history_decay": ((0.3, 0.5, 0.7, 0.9, 1.0), 1.0),
    "repeat_half_life": ((0.01, 0.03, 0.1, 0.3, 1.0, 0.0), 0.3),
    "ease_ridge": ((3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0, 10000.0), 300.0),
}
# The terms that change a list of new items, in the order in which they are tried.
SHAPE_OF = {
    "trend": "trend_half_life",
    "popularity": "trend_half_life",
    "latest": None,
    "links": "history_decay",
}
# Multiples of a weight's unit. At the top, the term decides alone, as in a baseline.
_WEIGHTS = (0.0, 0.06, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 32.0, 128.0, 1e4)
_FIRST_WEIGHT = 0.5
_SPARSE_TERMS = ("links", "repeats")  # the others are in the tables
NO_WEIGHTS = Terms(trend_half_life=_SHAPES["trend_half_life"][1])  # where a search starts
_LEAST_GAIN = 1.001  # for a term to be worth its cost
_SCALE_USERS = 64
_FEWEST_LATEST_USERS = 100
_LEAST_REPEATS_UNIT = 2.0  # times the standard deviation of the model's own scores
# The user-time split holds out no repeat purchase, so their weight cannot be searched. If this share
# of the likes are repeats, it is this multiple of its unit, which puts a user's own items first.
_MANY_REPEATS, _OWN_ITEMS_FIRST = 0.2, 32.0
# Under the ratings protocol: how much AUC plus NDCG@10 to give up for a top 20 as good as popularity's.
_WORTH_OF_LISTS = 0.015

Objective = Callable[[Terms], float]


def _climb(terms: Terms, name: str, ladder: Sequence[float], objective: Objective) -> Terms:
    """Moves one value up its ladder, or else down, for as long as that helps."""
    start = min(range(len(ladder)), key=lambda step: abs(ladder[step] - getattr(terms, name)))
    for values in (ladder[start + 1 :], ladder[:start][::-1]):
        best = terms
        for value in values:
            if objective(moved := replace(terms, **{name: value})) <= objective(best):
                break
            best = moved
        if best is not terms:
            return best
    return terms


def rounded(weight: float) -> float:
    return float(f"{weight:.3g}")


def _weights(unit: float) -> list[float]:
    return [rounded(multiple * unit) for multiple in _WEIGHTS]


def first_terms(baseline: type[Baseline]) -> Terms:
    """Where the search for a baseline's terms starts."""
    return Terms(**baseline.fixed_terms, **{n: _SHAPES[n][1] for n in baseline.searched_terms})


def latest_user_count(users: int) -> int:
    """On how many of the validated users the terms are chosen, under the user-time split."""
    return min(users, max(_FEWEST_LATEST_USERS, users // 10))


def _of_latest_users(pairs: torch.Tensor, history: History) -> torch.Tensor:
    """The pairs of the users who were active last. Under the user-time split, the other users' held-out
    likes are too old to show what today's trend is worth."""
    ages = torch.ones(history.shape[0]).scatter_reduce_(0, history.pairs[0], history.ages, "amin")
    own = ages[pairs[0].unique()]
    if (count := latest_user_count(len(own))) == len(own):
        return pairs
    oldest = own.kthvalue(count).values
    return pairs[:, ages[pairs[0]] <= oldest]


def judged_pairs(training_set: TrainingSet) -> torch.Tensor:
    """The validation pairs on which the terms are chosen."""
    data = training_set.data
    if data.split == "user-time" and data.protocol == "top-k":
        return _of_latest_users(data.valid, training_set.view.history)
    return data.valid


class TermSearch:
    """For one model's tables. Every process runs the whole search, and finds the same terms."""

    def __init__(self, training_set: TrainingSet, tables: Tables, settings: Settings) -> None:
        self.training_set, self.tables, self.settings = training_set, tables, settings
        self.valid = judged_pairs(training_set)
        self.item_mean = training_set.item_mean(tables)
        self.evaluator, self.users = self._evaluator(self.valid, include_seen=False)
        self.objective = self._objective(self.evaluator, self.users)
        self.repeat_objective = None
        if "valid" in training_set.with_repeats:
            wanted = training_set.with_repeats["valid"]
            self.repeat_objective = self._objective(*self._evaluator(wanted, include_seen=True))

    def _evaluator(self, wanted: torch.Tensor, include_seen: bool) -> tuple[Evaluator, IndexMap]:
        data = self.training_set.data
        users = self.training_set.sample_users(wanted)
        evaluator = make_evaluator(
            {
                "train": data.rated_in_training,
                "valid": wanted[:, users.mask()[wanted[0]]],
            },
            data.shape,
            ["valid"],
            shard=Shard(SINGLE_PROCESS, users),
            candidates=self.training_set.candidates,
            include_seen=include_seen,
            device=self.training_set.device,
            is_repeated=True,
        )
        return evaluator, users

    def _objective(self, evaluator: Evaluator, users: IndexMap) -> Objective:
        """Recall@20 plus NDCG@20, which also sees a change of order, and so is less noisy."""
        history, items = self.training_set.view.history, self.tables.items
        own_history, vectors = history.of_users(users), users.select(self.tables.users)

        @functools.cache
        def objective(terms: Terms) -> float:
            metrics = evaluator(
                user_table(terms, own_history, vectors, items, self.item_mean),
                item_table(terms, history, items, len(self.training_set.candidates)),
                [20],
                sparse_term(terms, own_history, self.training_set.links(terms, self.settings)),
            )["valid"]
            return metrics.get("recall@20", 0.0) + metrics.get("ndcg@20", 0.0)

        return objective

    @property
    def _sample(self) -> IndexMap:
        return self.users if len(self.users) else self.training_set.view.users

    def _some_user_vectors(self) -> torch.Tensor:
        step = 1 + len(self._sample) // _SCALE_USERS
        return self.tables.users[self._sample.numbers[::step]].double()

    @functools.cached_property
    def _spread(self) -> float:
        """The standard deviation of the model's own scores for one user, on average."""
        items = self.training_set.trained_items.select(self.tables.items).double()
        spread = float((self._some_user_vectors() @ items.T).std(1).mean())
        return spread if spread > 0 else 1.0

    @functools.cached_property
    def _units(self) -> dict[str, float]:
        """For each term that the settings allow, a weight that moves scores by about their spread."""
        view, spread = self.training_set.view, self._spread
        units: dict[str, float] = {}
        allowed = self.settings.allowed_terms(view.history.is_dated)
        if "trend" in allowed:
            units |= {"trend": spread, "popularity": spread / 4}
            units["latest"] = float(self._some_user_vectors().norm(dim=1).mean()) / 2
        elif "popularity" in allowed:
            units["popularity"] = spread
        if "links" in allowed:
            terms = Terms(links=1.0)
            term = sparse_term(
                terms,
                view.history.of_users(self._sample),
                self.training_set.links(terms, self.settings),
            )
            assert term is not None
            largest = term_topk(term, view.history.shape[1], 1)[0]
            if (largest > 0).any():
                units["links"] = spread / float(largest[largest > 0].median())
        return units

    def _strength_beside(self, name: str, terms: Terms) -> float:
        """How far the strongest other term moves scores, as a multiple of `_spread` and at least 1.
        A weight must grow by this factor to change any list.

        The trend, popularity and latest items ignore the links. At the links' weight they would drown
        the model wherever there are no links: in exported vectors, and for a history of added items."""
        units = self._units | {"popularity": self._spread}
        left_out = {name} if name in _SPARSE_TERMS else {name, *_SPARSE_TERMS}
        others = [other for other, unit in units.items() if unit and other not in left_out]
        return max([1.0, *(getattr(terms, other) / units[other] for other in others)])

    def merit(self, terms: Terms) -> float:
        """What `for_new_items` and `refined` have maximised, by which to compare two models."""
        return self.objective(terms)

    def _shaped(self, terms: Terms, shape: str | None, objective: Objective) -> Terms:
        if shape is None or not (shape == "ease_ridge" or self.training_set.view.history.is_dated):
            return terms
        return _climb(terms, shape, _SHAPES[shape][0], objective)

    def _with_term(
        self, terms: Terms, name: str, unit: float, shape: str | None, objective: Objective
    ) -> Terms:
        """Adds or adjusts one term, if that helps. Its shape is chosen twice, since the first weight
        may be too small to show what a shape is worth."""
        weights = _weights(unit)
        if name not in _SPARSE_TERMS:
            weights.pop()  # beside the top weight, the model's own score is lost in rounding
        first = getattr(terms, name) or weights[_WEIGHTS.index(_FIRST_WEIGHT)]
        tried = replace(terms, **{name: first})
        for _ in range(2):
            if getattr(tried, name):
                tried = _climb(self._shaped(tried, shape, objective), name, weights, objective)
        return tried if objective(tried) > _LEAST_GAIN * objective(terms) else terms

    def _round(self, terms: Terms, names: Iterable[str]) -> Terms:
        """Chooses these terms in turn, each beside the others as they stand."""
        for name in names:
            if name in self._units:
                # A power of two keeps the ladder on weights that have been tried already.
                scale = 2.0 ** round(math.log2(self._strength_beside(name, terms)))
                unit = scale * self._units[name]
                terms = self._with_term(terms, name, unit, SHAPE_OF[name], self.objective)
        return terms

    def refined(self, terms: Terms) -> Terms:
        """Adjusts the terms in use, each of which was chosen before those after it."""
        return self._round(terms, [name for name in SHAPE_OF if getattr(terms, name)])

    def for_new_items(self) -> Terms:
        return self.refined(self._round(NO_WEIGHTS, SHAPE_OF)) if len(self.users) else Terms()

    def with_repeats(self, terms: Terms) -> Terms:
        """The term for repeat purchases changes no list of new items, so it is chosen apart."""
        data = self.training_set.data
        can_search = self.repeat_objective is not None and len(self.users) > 0
        has_many = data.split == "user-time" and repeat_share(data) >= _MANY_REPEATS
        if not self.settings.sparse_term or not (can_search or has_many):
            return terms
        unit = self._spread * max(_LEAST_REPEATS_UNIT, self._strength_beside("repeats", terms))
        terms = replace(terms, repeat_half_life=_SHAPES["repeat_half_life"][1])
        if self.repeat_objective is None:
            return replace(terms, repeats=_OWN_ITEMS_FIRST * unit)
        return self._with_term(terms, "repeats", unit, "repeat_half_life", self.repeat_objective)

    def for_baseline(self, baseline: type[Baseline]) -> Terms:
        terms = first_terms(baseline)
        for shape in baseline.searched_terms:
            objective = self.repeat_objective if shape == "repeat_half_life" else self.objective
            if objective is not None:
                terms = self._shaped(terms, shape, objective)
        return terms

    def for_ratings(self) -> Terms:
        """Ratings say nothing of the items that a user passed over, so a model's top 20 can be items
        that nobody comes across. The terms may raise it as far as popularity's, at a small cost."""
        training_set, settings = self.training_set, self.settings
        if not (len(self.users) and training_set.validator.populations["valid"]):
            return Terms()
        popular = TermSearch(training_set, training_set.empty_tables(), settings)
        floor = popular.objective(Terms(popularity=1.0))

        @functools.cache
        def objective(terms: Terms) -> float:
            score = training_set.score(self.tables, terms, settings)
            ratings = training_set.evaluate(training_set.validator, score, [10])["valid"]
            lists = min(1.0, self.objective(terms) / floor) if floor else 0.0
            return ratings["auc"] + ratings["ndcg@10"] + _WORTH_OF_LISTS * lists

        terms = Terms()
        for name in sorted(self._units.keys() & {"links", "popularity"}, reverse=True) * 2:
            weights = _weights(self._units[name])
            terms = max((replace(terms, **{name: weight}) for weight in weights), key=objective)
        return terms
