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
from mmrec_fast.graph.storage import indptr_of
from mmrec_fast.ops.sparse_topk import SparseRows, SparseTerm

TERM_NAMES = ("trend", "popularity", "latest", "links", "repeats")
_LATEST_DECAY = 0.7  # per step back in a user's history
_TREND_PRIOR = 5  # buyers, added to the recent and the all-time count
_REPEAT_GAIN = 10
_MANY_UNSOLD = 0.25  # per sold item


@dataclass(frozen=True)
class Terms:
    """Each term's weight, which is 0 where it is unused, and its shape. A half-life is a share of the
    log's likes, and one of 0 means that nothing fades."""

    trend: float = 0.0  # of log(recent buyers / all-time buyers)
    popularity: float = 0.0  # of log(1 + recent buyers)
    trend_half_life: float = 0.0
    unsold_ceiling: float = 0.0  # the most that trend and popularity give an unsold item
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


def unsold_trend(terms: Terms, sold: Tensor, offered: int) -> Tensor:
    """An unsold item's entry in the trend's column, given the sold items'. After a sale day nearly all
    of those are negative, and with 0 the unsold items would fill the lists. For the same reason, the
    ceiling shrinks if many of the `offered` items are unsold."""
    share = min(1.0, _MANY_UNSOLD * len(sold) / max(1, offered - len(sold)))
    return sold.kthvalue(1 + len(sold) // 4).values.clamp_max(share * terms.unsold_ceiling)


def item_table(terms: Terms, history: History, vectors: Tensor, offered: int) -> Tensor:
    """`offered` counts the items that can be recommended, sold or not."""
    if not terms.extra_columns:
        return vectors
    recent, all_time = (
        history.buyers(half_life, caps_active_users=terms.trend_half_life > 0)
        for half_life in (terms.trend_half_life, 0)
    )
    scaled = recent * (all_time.sum() / recent.sum())
    ratios = (scaled + _TREND_PRIOR) / (all_time + _TREND_PRIOR)
    column = terms.trend * ratios.log() + terms.popularity * scaled.log1p()
    column[all_time == 0] = unsold_trend(terms, column[all_time > 0], offered)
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


def _joined(earlier: SparseRows, later: SparseRows, reduce: str) -> SparseRows:
    """Two rows as one. `reduce` is "sum" or "amax", for an item that is in both."""
    items, places = torch.cat([earlier.indices, later.indices]).unique(return_inverse=True)
    values = torch.cat([earlier.values, later.values])
    joined = values.new_zeros(len(items)).scatter_reduce_(0, places, values, reduce)
    return SparseRows(indptr_of(torch.zeros_like(items), 1), items, joined)


def with_later_likes(terms: Terms, term: SparseTerm, user: int, later: History) -> SparseTerm:
    """A user's row of the sparse term, once the one user of `later` has liked those items as well.
    The earlier likes keep their weights and their baskets."""
    new = sparse_term(terms, later, term.links)
    assert new is not None
    history = repeats = None
    if term.history and new.history:
        earlier = term.history.row(user)
        faded = earlier.values * terms.history_decay ** len(later.event_pairs)
        history = _joined(earlier._replace(values=faded), new.history, "amax")
    if term.repeats and new.repeats:
        earlier_counts, later_counts = (
            row._replace(values=(row.values.double() / terms.repeats).expm1() / _REPEAT_GAIN)
            for row in (term.repeats.row(user), new.repeats)
        )
        counts = _joined(earlier_counts, later_counts, "sum")
        repeats = counts._replace(values=_repeat_scores(terms, counts.values).float())
    return SparseTerm(history, term.links, repeats)
