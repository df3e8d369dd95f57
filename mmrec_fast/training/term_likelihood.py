"""Fits the terms' weights together, to the likelihood of the validation likes.

With few users, Recall@20 rests on a handful of hits, and a search along it follows their noise. The
likelihood uses the place of every held-out like among all the items. It needs users × items scores, so
it is only for small shops.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mmrec_fast._runtime.index_map import renumber
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.splits import is_among
from mmrec_fast.models import Settings
from mmrec_fast.recommender.run import Tables
from mmrec_fast.recommender.terms import Terms, item_table, sparse_term, user_table
from mmrec_fast.training.term_search import (
    NO_WEIGHTS,
    SHAPE_OF,
    TermSearch,
    judged_pairs,
    latest_user_count,
    rounded,
)
from mmrec_fast.training.training_set import TrainingSet

_MOST_USERS = 500  # with more, a search on Recall@20 does as well
_MOST_SCORES = 1 << 22
# These apply to weights of scores that have been scaled to a standard deviation of 1.
_RIDGE = 1.0  # the penalty, beside a log-likelihood to which each user adds one like
_LEAST_MODEL_WEIGHT = 0.02  # above 0, since the terms' weights are divided by it
# One item's likes count for at most this share of them all, or for this many users if that is more.
_MOST_ITEM_SHARE, _MOST_ITEM_USERS = 0.04, 2.0


def _is_small(users: int, items: int) -> bool:
    return 0 < users <= _MOST_USERS and users * items <= _MOST_SCORES


def expected_scores(data: Dataset) -> int:
    """About how many scores a search on this dataset will hold for each term, or 0 if it suits none."""
    if not data.is_dated or data.protocol != "top-k":
        return 0
    is_trained = data.train[0].bincount(minlength=data.shape[0]) > 0
    users = int(is_trained[data.valid[0].unique()].sum())
    if data.split == "user-time":
        users = latest_user_count(users)
    items = int(data.train[1].bincount().count_nonzero())
    return users * items if _is_small(users, items) else 0


def _without_bursts(shares: Tensor, items: Tensor) -> Tensor:
    """Caps what one item's likes count for together, so that a sale on a few items cannot decide."""
    most = max(_MOST_ITEM_USERS, _MOST_ITEM_SHARE * float(shares.sum()))
    return shares * (most / items.bincount(shares)[items]).clamp_max(1)


class LikelihoodSearch(TermSearch):
    """Each user picks among the items that are new to them, by a softmax of the score. Unsold items
    take no part, since popularity would get weight merely for telling them from the sold ones."""

    @staticmethod
    def suits(training_set: TrainingSet) -> bool:
        users = training_set.sample_users(judged_pairs(training_set))
        return training_set.data.is_dated and _is_small(len(users), len(training_set.trained_items))

    def __init__(self, training_set: TrainingSet, tables: Tables, settings: Settings) -> None:
        super().__init__(training_set, tables, settings)
        users, train = self.users, training_set.data.train
        self.names = sorted(settings.allowed_terms(is_dated=True) - {"repeats"})
        self.items = training_set.trained_items
        self.history = training_set.view.history.of_users(users)
        self.owned = renumber(train, users, self.items)
        # A given split can hold out a pair that is also a training pair, and so is never offered.
        liked = self.valid[:, ~is_among(self.valid, train, self.items.total)]
        self.liked = renumber(liked, users, self.items)
        likes = users.select(liked[0].bincount(minlength=users.total)).double()
        self.shares = _without_bursts(1 / likes[self.liked[0]], self.liked[1])
        self.user_shares = self.liked[0].bincount(self.shares, len(users))[:, None]
        self._fits: dict[Terms, tuple[Terms, float]] = {}
        self._last_scores: dict[str, tuple[Terms, Tensor]] = {}
        self.model_scores = self._inner_products(users.select(tables.users))

    def _inner_products(self, user_vectors: Tensor) -> Tensor:
        return user_vectors.double() @ self.items.select(self.tables.items).double().T

    def _scores_of(self, term: Terms) -> Tensor:
        """One term's scores: users × items, or one row if all users share them."""
        items = self.tables.items
        if term.latest:
            nothing = items.new_zeros(len(self.users), items.shape[1])
            vectors = user_table(term, self.history, nothing, items, self.item_mean)
            return self._inner_products(vectors)
        if sparse := sparse_term(term, self.history, self.training_set.links(term, self.settings)):
            history, links = (
                rows.to_scipy(self.items.total) for rows in (sparse.history, sparse.links) if rows
            )
            product = history @ links
            return torch.from_numpy(product[:, self.items.numbers.numpy()].toarray()).double()
        no_columns = items[:, :0].double()
        column = item_table(term, self.training_set.view.history, no_columns, len(self.items))
        return self.items.select(column).T

    def _scores(self, name: str, shapes: Terms) -> Tensor:
        """One term's scores at a weight of 1. They are kept until its half-life or decay changes."""
        term = Terms(**{name: 1.0})
        if shape := SHAPE_OF[name]:
            term = replace(term, **{shape: getattr(shapes, shape)})
        if name not in self._last_scores or self._last_scores[name][0] != term:
            self._last_scores[name] = term, self._scores_of(term)
        return self._last_scores[name][1]

    def _loss(self, weights: np.ndarray, parts: Sequence[Tensor]) -> tuple[float, np.ndarray]:
        """The negative log-likelihood of the parts' weighted sum, and its gradient."""
        scores = torch.zeros_like(self.model_scores)
        for weight, part in zip(weights.tolist(), parts, strict=True):
            scores.add_(part, alpha=weight)
        scores[*self.owned] = -1e30
        log_chances = scores.log_softmax(1)
        loss = -float(self.shares @ log_chances[*self.liked])
        slopes = log_chances.exp_().mul_(self.user_shares)
        slopes[*self.liked] -= self.shares
        gradient = [slopes.sum_to_size(part.shape).flatten() @ part.flatten() for part in parts]
        return loss, torch.stack(gradient).numpy()

    def _best_weights(self, parts: Sequence[Tensor]) -> tuple[np.ndarray, float]:
        from scipy.optimize import minimize

        spreads = np.array([float(part.std(1, correction=0).mean()) for part in parts])
        spreads[spreads < 1e-12] = 1

        def penalised(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = self._loss(scaled / spreads, parts)
            return loss + _RIDGE * (scaled**2).sum(), gradient / spreads + 2 * _RIDGE * scaled

        least = [_LEAST_MODEL_WEIGHT] + [0.0] * (len(parts) - 1)
        bounds = [(bound, None) for bound in least]
        best = minimize(penalised, least, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6)
        return best.x / spreads, -best.fun

    def _unsold_ceiling(self, popularity: float) -> float:
        """Popularity often takes over from the model here, and would leave new items far behind all the
        sold ones. They get up to a slow seller's popularity."""
        buyers = self.items.select(self.training_set.view.history.buyers(0))
        return popularity * float(buyers.quantile(0.25).log1p())

    def _fitted(self, terms: Terms) -> tuple[Terms, float]:
        """Terms of the same shapes with the best weights, and their penalised log-likelihood. A term
        that does not help gets a weight of 0."""
        names = self.names
        shapes = replace(terms, **dict.fromkeys(names, 0.0), unsold_ceiling=0.0)
        if shapes not in self._fits:
            parts = [self.model_scores, *(self._scores(name, shapes) for name in names)]
            (own, *others), likelihood = self._best_weights(parts)
            weights = {name: weight / own for name, weight in zip(names, others, strict=True)}
            weights["unsold_ceiling"] = self._unsold_ceiling(weights.get("popularity", 0.0))
            fitted = replace(shapes, **{name: rounded(weight) for name, weight in weights.items()})
            self._fits[shapes] = fitted, likelihood
        return self._fits[shapes]

    def merit(self, terms: Terms) -> float:
        return self._fitted(terms)[1]

    def refined(self, terms: Terms) -> Terms:
        return self._fitted(terms)[0]

    def for_new_items(self) -> Terms:
        terms = NO_WEIGHTS
        for shape in ("trend_half_life", "history_decay"):
            terms = self._shaped(terms, shape, self.merit)
        return self.refined(terms)
