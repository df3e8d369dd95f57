"""Which pairs of a user and an item count as likes, given all their rows up to some date."""

import logging

import numpy as np
import torch

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.interactions import Interactions
from mmrec_fast.data.options import DataOptions

log = logging.getLogger(__name__)

_FEWEST_ZEROS = 10  # for their number to be no chance


def scale_middle(ratings: np.ndarray) -> float:
    """The middle of the smallest usual scale that holds the ratings; -inf if they give no verdict."""
    if not len(ratings) or ratings.min() == ratings.max() or ratings.max() > 100:
        return -np.inf
    low, high = ratings.min(), ratings.max()
    if low < 0:
        return 0.0
    top = next(top for top in (1, 5, 10, 20, 100) if high <= top)
    return (top + (0 if top == 1 else min(1, float(low)))) / 2


def are_labels(ratings: np.ndarray) -> bool:
    return bool(np.isin(ratings, (-1, 0, 1)).all())


def _stray_rating(ratings: np.ndarray) -> float | None:
    """One of a few extreme ratings, if without them the other ratings would be judged differently."""
    if len(ratings) < 10 or are_labels(ratings):
        return None
    few = 1 if len(ratings) < 20 else max(2, len(ratings) // 100)
    ordered, middle = np.sort(ratings), scale_middle(ratings)
    # A rating of 0 is rare on a scale from 0 to 10, so it takes less to be believed than others do.
    few_low = few if ordered[0] < 0 else min(few, 2)
    for stray, others in ((ordered[-1], ordered[:-few]), (ordered[0], ordered[few_low:])):
        if ((others < middle) != (others < scale_middle(others))).any():
            return float(stray)
    return None


def _has_too_many_zeros(ratings: np.ndarray) -> bool:
    """Whether 0 outnumbers the other low ratings, on a scale that has more than three levels."""
    middle, zeros = scale_middle(ratings), (ratings == 0).sum()
    if middle <= 0 or zeros <= max(_FEWEST_ZEROS, (ratings < middle).sum() / 2):
        return False
    sample = ratings[:: 1 + len(ratings) // 10_000]
    return len(np.unique(sample)) > 3


def require_no_code_for_no_rating(ratings: np.ndarray, otherwise: str) -> None:
    """Refuses -1 below a scale of 5 or more, and 0 if it outnumbers the other low ratings. `otherwise`
    says what to do if it is a rating after all."""
    if not len(ratings) or ratings.max() < 5:
        return
    lowest = ratings.min()
    if (lowest == 0 and _has_too_many_zeros(ratings)) or (lowest == -1 and (ratings < 0).sum() > 2):
        raise ValueError(
            f"the ratings go from {lowest:g} to {ratings.max():g}, so {lowest:g} may stand for no "
            f"rating. If it does, leave those cells blank. If it is a low rating, {otherwise}."
        )


def like_threshold(rows: Interactions, options: DataOptions) -> float:
    """The lowest rating that is a like. A doubt that would drop rows is an error."""
    if options.min_rating is not None:
        return options.min_rating
    if rows.ratings is None:
        return -np.inf
    ratings = rows.ratings[~np.isnan(rows.ratings)]
    if rows.splits is not None and not are_labels(ratings):
        return -np.inf  # published splits count every rating as an interaction
    middle = scale_middle(ratings)
    if rows.guessed_rating_column and (ratings < middle).any():
        column = rows.guessed_rating_column
        raise ValueError(
            f"column {column} has no header. If it holds ratings, those below {middle:g} are no likes: "
            f"pass {option('rating_column', column)}. If it holds something else, such as quantities, "
            f"pass {option('rating_column', 'none')}."
        )
    require_no_code_for_no_rating(
        ratings,
        f"give the lowest rating that is a like with {option('min_rating')}. To ignore the "
        f"ratings, pass {option('rating_column', 'none')}",
    )
    stray = _stray_rating(ratings)
    if stray is None and middle > 5 and (ratings >= middle).mean() < 0.02:
        stray = float(ratings.max())
    if stray is not None:
        row = np.argmax(rows.ratings == stray)
        user, item = rows.user_ids[rows.users[row]], rows.item_ids[rows.items[row]]
        raise ValueError(
            f"the ratings go {'up' if stray == ratings.max() else 'down'} to {stray:g}, in the row of "
            f"user {user!r} and item {item!r}, but hardly any others are on such a scale. Mend that "
            f"row, say what counts as a like with {option('min_rating')}, "
            f"or pass {option('rating_column', 'none')}."
        )
    return middle


class Pairs:
    """A sorted log's rows, grouped by user, item and given split. Results have one entry per group."""

    def __init__(self, rows: Interactions) -> None:
        self.rows = rows
        self.starts = np.flatnonzero(np.diff(rows.pair_keys(), prepend=-1))
        self.users, self.items = rows.users[self.starts], rows.items[self.starts]
        self.splits = None if rows.splits is None else rows.splits[self.starts]
        # Without dates, all rows are equally late.
        self.times = np.zeros(len(rows), np.float32) if rows.times is None else rows.times

    def __len__(self) -> int:
        return len(self.starts)

    def tensor(self, chosen: np.ndarray) -> torch.Tensor:
        """The chosen pairs, as 2 × n numbers of users and items."""
        return torch.from_numpy(np.stack([self.users[chosen], self.items[chosen]]).astype(np.int64))

    def reduce(self, ufunc: np.ufunc, values: np.ndarray) -> np.ndarray:
        return values if len(self) == len(values) else ufunc.reduceat(values, self.starts)

    def for_each_row(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, np.diff(self.starts, append=len(self.rows)))

    def _latest(self, chosen: np.ndarray) -> np.ndarray:
        return self.reduce(np.maximum, np.where(chosen, self.times, -np.inf))

    def latest_ratings(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The latest rating among the chosen rows, or NaN, and its date. Of equally late ratings the
        highest is taken, so the order of the rows does not matter."""
        assert self.rows.ratings is not None
        rated = chosen & ~np.isnan(self.rows.ratings)
        dates = self._latest(rated)
        is_latest = rated & (self.times == self.for_each_row(dates))
        return self.reduce(np.fmax, np.where(is_latest, self.rows.ratings, np.nan)), dates

    def liked(self, threshold: float, before: float = np.inf) -> np.ndarray:
        """Judged by the rows before a date: the latest rating is high enough, and the item was kept."""
        rows, known = self.rows, self.times < before
        positive = known & rows.is_positive()
        liked = self.reduce(np.logical_or, positive)
        if rows.ratings is not None:
            liked = liked & ~(self.latest_ratings(positive)[0] < threshold)
        if rows.quantities is not None:
            liked = liked & self._kept(rows.quantities, known)
            if rows.ratings is not None:  # a row that buys nothing can still hold a low rating
                liked = liked & ~(self.latest_ratings(known)[0] < threshold)
        return liked

    def _kept(self, quantities: np.ndarray, known: np.ndarray) -> np.ndarray:
        """False where the `known` rows return all that was bought, with no later purchase."""
        trades = known
        if self.rows.browsed is not None:
            trades = known & (~self.rows.browsed | (quantities < 0))
        returns, returns_all = trades & (quantities < 0), trades & (quantities == -np.inf)
        purchases = trades & self.rows.is_positive()
        bought_again = self._latest(purchases) > self._latest(returns)
        # A return that precedes every purchase is of something that was bought before the log began.
        first_purchases = self.reduce(np.minimum, np.where(purchases, self.times, np.inf))
        is_early = self.times < self.for_each_row(first_purchases)
        counted = trades & np.isfinite(quantities) & ~is_early
        if returns_all.any():
            is_later = self.times > self.for_each_row(self._latest(returns_all))
            counted &= is_later | ~self.for_each_row(self.reduce(np.logical_or, returns_all))
        amounts = np.where(counted, quantities, 0).astype(float)
        # In float32, 0.1 + 0.2 - 0.3 is not zero.
        rounding = np.finfo(np.float32).eps * self.reduce(np.add, np.abs(amounts))
        some_left = self.reduce(np.add, amounts) > rounding
        return ~self.reduce(np.logical_or, returns) | some_left | bought_again

    def first_like_dates(self, threshold: float) -> np.ndarray:
        """Infinite for a pair that was never liked."""
        is_like = self.rows.is_positive()
        if self.rows.ratings is not None:
            is_like &= ~(self.rows.ratings < threshold)
        return self.reduce(np.minimum, np.where(is_like, self.times, np.inf))
