"""The ways to divide pairs among training, validation and the test: by date, by user or by item."""

import logging

import numpy as np

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.interactions import TEST, TRAIN, VALID, Interactions
from mmrec_fast.data.likes import Pairs
from mmrec_fast.data.options import DataOptions

log = logging.getLogger(__name__)

NO_SPLIT = -1
_ENOUGH_USERS = 30  # in each held-out part of a time split
_WORTHWHILE_GAIN = 20  # times as many evaluated users, for a split by time to be given up


def places_from_the_end(
    users: np.ndarray, times: np.ndarray | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, how many of its user's rows come later, and how many the user has.

    The order is by time where there is one, and otherwise random.
    """
    order = np.random.default_rng(seed).permutation(len(users))
    if times is not None:
        order = order[np.argsort(times[order], kind="stable")]
    ranks = np.empty(len(users), np.int64)
    ranks[order] = np.arange(len(users))
    order = np.argsort(users.astype(np.int64) * len(users) + ranks)
    counts = np.bincount(users)
    ranks[order] = np.arange(len(users))
    return counts.cumsum()[users] - 1 - ranks, counts[users]


def per_user(
    users: np.ndarray, times: np.ndarray | None, seed: int, share: float = 0.1
) -> np.ndarray:
    """The last `share` of each user's rows is the test, and the share before it validation. Each has
    at least one row.

    A user with one row trains on it, and one with two gives the other to the test.
    """
    later, counts = places_from_the_end(users, times, seed)
    held = np.maximum(1, (counts * share + 1e-9).astype(np.int64))
    splits = np.full(len(users), TRAIN, np.int8)
    splits[(later < 2 * held) & (counts > 2)] = VALID
    splits[(later < held) & (counts > 1)] = TEST
    return splits


def cut_dates(dates: np.ndarray) -> np.ndarray:
    """The first date of validation, and of the test, in a split of 80/10/10."""
    cuts = np.quantile(dates, [0.8, 0.9], method="higher")
    if (
        cuts[0] == cuts[1] and (earlier := dates[dates < cuts[0]]).size
    ):  # there are few distinct dates
        cuts[0] = earlier.max()
    return cuts


def can_evaluate(users: np.ndarray, labels: np.ndarray) -> bool:
    """False if a cut by date leaves a handful of users, where cutting each user's rows leaves many."""
    train, valid, test = (
        np.bincount(users[labels == split], minlength=users.max() + 1)
        for split in (TRAIN, VALID, TEST)
    )
    evaluated = min(np.count_nonzero(np.minimum(train, held_out)) for held_out in (valid, test))
    otherwise = np.count_nonzero(train + valid + test > 2)
    if evaluated >= _ENOUGH_USERS or evaluated > otherwise / _WORTHWHILE_GAIN:
        return True
    log.warning(
        "Cutting the whole log by date leaves %s to evaluate, so each user's rows are cut "
        "instead. The model may then learn from other users' later rows.",
        f"too few users ({evaluated})" if evaluated else "no user",
    )
    return False


def _cold(users: np.ndarray, items: np.ndarray, seed: int) -> np.ndarray:
    """All the rows of a tenth of the items are the test. Validation is drawn from the other items."""
    shuffled = np.random.default_rng(seed).permutation(np.unique(items))
    cold = np.isin(items, shuffled[: max(1, len(shuffled) // 10)])
    splits = np.full(len(users), TEST, np.int8)
    splits[~cold] = per_user(users[~cold], None, seed) == VALID
    return splits


def choose_method(rows: Interactions, options: DataOptions) -> str:
    if rows.splits is not None:
        return "given"
    if options.split == "auto":
        return "random" if rows.times is None else "time"
    if options.split in ("time", "last") and rows.times is None:
        raise ValueError(
            f"{option('split', options.split)} needs dates. Name their column with {option('time_column')}."
        )
    return options.split


def split_labels(
    method: str, pairs: Pairs, chosen: np.ndarray, dates: np.ndarray, seed: int
) -> np.ndarray:
    """Each pair's split, by any method but one cut of the whole log. Those not chosen are in none."""
    labels, users = np.full(len(pairs), NO_SPLIT, np.int8), pairs.users[chosen]
    if pairs.splits is not None:
        labels[chosen] = pairs.splits[chosen]
    elif method == "cold":
        labels[chosen] = _cold(users, pairs.items[chosen], seed)
    elif method == "random":
        labels[chosen] = per_user(users, None, seed)
    else:
        labels[chosen] = per_user(users, dates[chosen], seed, share=0 if method == "last" else 0.1)
    return labels
