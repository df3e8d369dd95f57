"""The training pairs, with how much, how often and how lately each was liked."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mmrec_fast._runtime.index_map import IndexMap
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.interactions import TRAIN, Interactions
from mmrec_fast.data.likes import Pairs
from mmrec_fast.data.splits import is_among

_ORDINARY_USERS = 0.99  # the share of users, from the least active up, whose events count in full


def _is_like(rows: Interactions, min_rating: float | None) -> np.ndarray:
    if rows.ratings is None or min_rating is None:
        return rows.is_positive()
    return rows.is_positive() & ~(rows.ratings < min_rating)


def likes_between(data: Dataset, start: float, end: float) -> Tensor:
    """The pairs that are likes by their rows in this period, whether or not they were before."""
    rows = data.interactions
    assert rows is not None
    assert rows.times is not None
    pairs = Pairs(rows.take((rows.times >= start) & (rows.times < end)))
    return pairs.tensor(pairs.liked(-np.inf if data.min_rating is None else data.min_rating))


def repeat_share(data: Dataset, before: float = np.inf) -> float:
    """The share of the likes before this date whose pair was also liked on an earlier date."""
    rows = data.interactions
    assert rows is not None
    assert rows.times is not None
    chosen = _is_like(rows, data.min_rating) & (rows.times < before)
    times, same_pair = rows.times[chosen], np.diff(rows.pair_keys()[chosen]) == 0
    return np.count_nonzero(same_pair & (times[1:] != times[:-1])) / max(1, len(times))


def _precedes_held_out(data: Dataset) -> np.ndarray:
    """Under a split of each user's rows by date: the rows before the user's first held-out like. A
    pair's first like also counts if it shares that date, since the split has made it a training row."""
    rows = data.interactions
    assert rows is not None
    assert rows.times is not None
    pairs = Pairs(rows)
    dates = pairs.first_like_dates(-np.inf if data.min_rating is None else data.min_rating)
    held_out = torch.cat([data.valid, data.test], 1)
    is_held_out = is_among(pairs.tensor(np.full(len(pairs), True)), held_out, data.shape[1]).numpy()
    cuts = np.full(data.shape[0], np.inf)
    np.minimum.at(cuts, pairs.users[is_held_out], dates[is_held_out])
    return (rows.times < cuts[rows.users]) | (rows.times == pairs.for_each_row(dates))


def _user_shares(event_users: Tensor, users: int) -> Tensor:
    """What each of a user's events counts for. It is 1, except for the few most active users, so that a
    bot's burst of likes can neither age everyone else's nor make the trend."""
    counts = event_users.bincount(minlength=users)
    active = counts[counts > 0].numpy()
    most = np.quantile(active, _ORDINARY_USERS, method="lower") if len(active) else 1
    return (float(most) / counts.double()).clamp_max(1)


def _steps_back(users: Tensor, ages: Tensor) -> Tensor:
    """For each pair, how many distinct later dates its user has. A basket's items are thus equal."""
    order = ages.argsort(stable=True)
    order = order[users[order].argsort(stable=True)]
    users, ages = users[order], ages[order]
    steps = (ages.diff(prepend=ages[:1]) != 0).cumsum(0)
    steps -= steps[torch.searchsorted(users, users)]
    return torch.empty_like(steps).index_copy_(0, order, steps).float()


@dataclass(frozen=True)
class History:
    """An event is one like in the log. Its age is the share of the events that came after it, so it
    needs no unit of time. Without dates there is one event per pair, of age 0."""

    shape: tuple[int, int]
    pairs: Tensor  # sorted by user and item
    is_dated: bool
    weights: Tensor | None  # per pair: the largest of its events' weights
    ages: Tensor  # per pair: that of its latest event
    steps_back: Tensor  # per pair: 0 for the user's latest
    event_pairs: Tensor  # per event: the position of its pair
    event_ages: Tensor
    event_weights: Tensor | None = None
    user_shares: Tensor | None = None  # per user: what each event counts for in ages and trends

    @classmethod
    def of(cls, data: Dataset) -> Self:
        """Of the training pairs. Under a split by date, it reads no row of the held-out period."""
        items, rows = data.shape[1], data.interactions
        keys = (data.train[0] * items + data.train[1]).sort().values
        pairs = torch.stack([keys // items, keys % items])
        zeros = torch.zeros(len(keys), dtype=torch.float32)
        history = cls(data.shape, pairs, False, None, zeros, zeros, torch.arange(len(keys)), zeros)
        if rows is None or not (data.is_dated or rows.weights is not None):
            return history

        row_keys = torch.from_numpy(rows.users.astype(np.int64) * items + rows.items)
        places = torch.searchsorted(keys, row_keys).clamp_max_(len(keys) - 1)
        chosen = (keys[places] == row_keys).numpy() & _is_like(rows, data.min_rating)
        if data.cuts and rows.times is not None:
            chosen &= rows.times < data.cuts[0]
        if data.split in ("last", "user-time") and data.protocol == "top-k":
            chosen &= _precedes_held_out(data)
        if rows.splits is not None:
            chosen &= rows.splits == TRAIN
        places, given = places[chosen], None
        if rows.weights is not None:
            given = torch.from_numpy(rows.weights[chosen])
            weights = torch.ones_like(zeros).scatter_reduce_(
                0, places, given, "amax", include_self=False
            )
            history = replace(history, weights=weights, event_weights=weights)
        if not data.is_dated or rows.times is None:
            return history
        ranks = torch.from_numpy(rows.times[chosen]).unique(return_inverse=True)[1]
        event_users = pairs[0, places]
        user_shares = _user_shares(event_users, data.shape[0])
        elapsed = ranks.bincount(user_shares[event_users]).cumsum(0)
        event_ages = (1 - elapsed / elapsed[-1:]).float()[ranks]
        ages = torch.ones_like(zeros).scatter_reduce_(0, places, event_ages, "amin")
        return replace(
            history,
            is_dated=True,
            ages=ages,
            steps_back=_steps_back(pairs[0], ages),
            event_pairs=places,
            event_ages=event_ages,
            event_weights=given,
            user_shares=user_shares.float(),
        )

    @classmethod
    def of_sequences(cls, events: Tensor, shape: tuple[int, int], weight: float) -> Self:
        """From pairs of a user and an item, sorted by user and then from oldest to latest. They are
        all recent and of this weight, and each is one step."""
        users = events[0].contiguous()
        keys, places = (users * shape[1] + events[1]).unique(return_inverse=True)
        steps = torch.searchsorted(users, users, right=True) - 1 - torch.arange(len(users))
        ages = torch.zeros(len(keys), dtype=torch.float32)
        steps_back = ages.scatter_reduce(0, places, steps.float(), "amin", include_self=False)
        pairs = torch.stack([keys // shape[1], keys % shape[1]])
        weights = torch.full_like(ages, weight)
        per_event = (places, ages[places], weights[places])
        return cls(shape, pairs, True, weights, ages, steps_back, *per_event)

    def of_users(self, users: IndexMap) -> Self:
        """With only these users, numbered by their positions."""
        kept = IndexMap.from_mask(users.mask()[self.pairs[0]])
        pairs, places = self.pairs[:, kept.numbers], kept.positions[self.event_pairs]
        return replace(
            self,
            shape=(len(users), self.shape[1]),
            pairs=torch.stack([users.positions[pairs[0]], pairs[1]]),
            weights=None if self.weights is None else kept.select(self.weights),
            ages=kept.select(self.ages),
            steps_back=kept.select(self.steps_back),
            event_pairs=places[places >= 0],
            event_ages=self.event_ages[places >= 0],
            event_weights=None if self.event_weights is None else self.event_weights[places >= 0],
            user_shares=None if self.user_shares is None else users.select(self.user_shares),
        )

    def weighted(self, values: Tensor) -> Tensor:
        """One value per pair, times the pair's weight."""
        return values if self.weights is None else values * self.weights

    def faded(self, half_life: float) -> Tensor:
        """Each pair's weight, halved for every `half_life` of its age. With 0 nothing fades."""
        return self.weighted(_fade(self.ages, half_life))

    def buyers(self, half_life: float, *, caps_active_users: bool = True) -> Tensor:
        """For each item, the sum of its pairs' `faded` weights, in float64."""
        weights = self.faded(half_life)
        if caps_active_users and self.user_shares is not None:
            weights = weights * self.user_shares[self.pairs[0]]
        return self.pairs[1].bincount(weights.double(), self.shape[1])

    def fading_counts(self, half_life: float) -> Tensor:
        """As `faded`, but summed over all of each pair's events, each with its own weight."""
        counts = _fade(self.event_ages, half_life)
        if self.event_weights is not None:
            counts *= self.event_weights
        return self.event_pairs.bincount(counts, self.pairs.shape[1]).to(counts.dtype)


def _fade(ages: Tensor, half_life: float) -> Tensor:
    return torch.exp2(-(ages / half_life).clamp_max(60)) if half_life else torch.ones_like(ages)
