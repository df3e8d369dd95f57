"""The terms that are added to a trained model's score. They need no training of their own.

    score(u, i) = (users[u] + latest items) · items[i] + trend[i] + (history @ links + repeats)[u, i]

The latest items join the user's vector, and the trend is one more column of the tables.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from mmrec_fast._runtime.index_map import IndexMap
from mmrec_fast.data.history import History
from mmrec_fast.ops.sparse_topk import SparseRows, SparseTerm

_LATEST_DECAY = 0.7  # per step back in a user's history
_TREND_PRIOR = 5  # buyers, added to the recent and the all-time count
_REPEAT_GAIN = 10


@dataclass(frozen=True)
class Terms:
    """Each term's weight, which is 0 where it is unused, and its shape. A half-life is a share of the
    log's likes, and one of 0 means that nothing fades."""

    trend: float = 0.0  # of log(recent buyers / all-time buyers)
    popularity: float = 0.0  # of log(1 + recent buyers)
    trend_half_life: float = 0.0
    latest: float = 0.0
    links: float = 0.0
    history_decay: float = 1.0  # per step back, in the history that follows the links
    ease_ridge: float = 0.0  # if set, the links are EASE's and not co-occurrences
    repeats: float = 0.0
    repeat_half_life: float = 0.0

    @property
    def extra_columns(self) -> int:
        return int(bool(self.trend or self.popularity))


def without_trend(table: Tensor, terms: Terms) -> Tensor:
    return table[:, : table.shape[1] - terms.extra_columns]


def item_table(terms: Terms, history: History, vectors: Tensor) -> Tensor:
    if not terms.extra_columns:
        return vectors
    recent, all_time = (
        history.pairs[1].bincount(history.faded(half_life).double(), history.shape[1])
        for half_life in (terms.trend_half_life, 0)
    )
    scaled = recent * (all_time.sum() / recent.sum())
    ratios = (scaled + _TREND_PRIOR) / (all_time + _TREND_PRIOR)
    column = terms.trend * ratios.log() + terms.popularity * scaled.log1p()
    return torch.cat([vectors, column[:, None].to(vectors.dtype)], 1)


def _per_user(history: History, values: Tensor) -> Tensor:
    """For each pair, the sum of the values of its user's pairs."""
    return history.pairs[0].bincount(values, history.shape[0])[history.pairs[0]]


def user_table(
    terms: Terms, history: History, vectors: Tensor, item_vectors: Tensor, item_mean: Tensor
) -> Tensor:
    """`item_mean` is that of the trained items' vectors."""
    if terms.latest and history.pairs.numel():
        used = IndexMap.from_numbers(history.pairs[1], history.shape[1])
        shares = history.weighted(_LATEST_DECAY**history.steps_back)
        shares = terms.latest * shares / _per_user(history, shares)
        pairs = torch.stack([history.pairs[0], used.positions[history.pairs[1]]])
        rows = SparseRows.from_sorted(pairs, shares, len(vectors))
        vectors = vectors + embedding_bag(
            rows.indices,
            normalize(used.select(item_vectors) - item_mean),
            rows.indptr[:-1],
            mode="sum",
            per_sample_weights=rows.values,
        )
    return (
        torch.cat([vectors, vectors.new_ones(len(vectors), 1)], 1)
        if terms.extra_columns
        else vectors
    )


def _repeat_scores(terms: Terms, counts: Tensor) -> Tensor:
    return terms.repeats * (_REPEAT_GAIN * counts).log1p()


def sparse_term(terms: Terms, history: History, links: SparseRows | None) -> SparseTerm | None:
    def as_rows(values: Tensor) -> SparseRows:
        return SparseRows.from_sorted(history.pairs, values, history.shape[0])

    weighted = repeats = None
    if terms.links:
        shares = history.weighted(terms.history_decay ** history.steps_back.clamp_max(100))
        weighted = as_rows(terms.links * shares)
    if terms.repeats:
        counts = history.fading_counts(terms.repeat_half_life)
        repeats = as_rows(_repeat_scores(terms, counts))
    return (
        SparseTerm(weighted, links if weighted else None, repeats) if weighted or repeats else None
    )


def with_later_purchases(terms: Terms, repeats: SparseRows, items: Tensor) -> SparseRows:
    """One user's row of the repeats term, once the user has just bought these items as well."""
    earlier_counts = (repeats.values.double() / terms.repeats).expm1() / _REPEAT_GAIN
    bought, places = torch.cat([repeats.indices.long(), items]).unique(return_inverse=True)
    counts = places.bincount(torch.cat([earlier_counts, torch.ones(len(items))]))
    pairs = torch.stack([torch.zeros_like(bought), bought])
    return SparseRows.from_sorted(pairs, _repeat_scores(terms, counts), rows=1)
