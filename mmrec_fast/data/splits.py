"""Which rows are liked, and which split each falls in."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mmrec_fast.data.dataset import Dataset, no_pairs
from mmrec_fast.data.interactions import SPLIT_NAMES, TEST, TRAIN, VALID, Interactions
from mmrec_fast.data.options import DataOptions

log = logging.getLogger(__name__)


def scale_middle(ratings: np.ndarray | None) -> float:
    """The middle of the smallest usual scale that holds the ratings; -inf if they give no verdict."""
    values = np.empty(0) if ratings is None else ratings[~np.isnan(ratings)]
    if not len(values) or values.min() == values.max() or values.max() > 100:
        return -np.inf
    low, high = values.min(), values.max()
    if low < 0:
        return 0.0
    top = next(top for top in (1, 5, 10, 20, 100) if high <= top)
    return (top + (0 if top == 1 else min(1, float(low)))) / 2


def like_threshold(rows: Interactions, options: DataOptions) -> float:
    if options.min_rating is not None:
        return options.min_rating
    middle = scale_middle(rows.ratings) if rows.splits is None else -np.inf
    if rows.ratings is not None and middle > 5 and liked(rows, middle).mean() < 0.02:
        raise ValueError(
            f"the ratings go up to {np.nanmax(rows.ratings):g}, but hardly any reach {middle:g}, "
            "the middle of "
            "such a scale. Say what counts as a like with --min-rating, or pass --rating-column none."
        )
    return middle


def liked(rows: Interactions, threshold: float) -> np.ndarray:
    return np.ones(len(rows), bool) if rows.ratings is None else ~(rows.ratings < threshold)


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


def _by_time(rows: Interactions, times: np.ndarray, seed: int) -> np.ndarray:
    """Two dates cut the whole log 80/10/10, so that nothing is learned from the future."""
    cuts = np.quantile(times, [0.8, 0.9], method="higher")
    splits = np.searchsorted(cuts, times, side="right").astype(np.int8)
    trained = np.bincount(rows.users[splits == TRAIN], minlength=len(rows.user_ids)) > 0
    if all(trained[rows.users[splits == split]].any() for split in (VALID, TEST)):
        return splits
    log.info(
        "Cutting the whole log by date leaves no user to evaluate, so each user's rows are cut instead"
    )
    return per_user(rows.users, times, seed)


def _cold(rows: Interactions, seed: int) -> np.ndarray:
    """All the rows of a tenth of the items are the test. Validation is drawn from the other items."""
    items = np.unique(rows.items)
    cold = np.isin(
        rows.items, np.random.default_rng(seed).permutation(items)[: max(1, len(items) // 10)]
    )
    splits = np.full(len(rows), TEST, np.int8)
    splits[~cold] = per_user(rows.users[~cold], None, seed) == VALID
    return splits


def _split_rows(rows: Interactions, method: str, seed: int) -> tuple[str, np.ndarray]:
    """The method that was used, and each row's split."""
    if rows.splits is not None:
        return "given", rows.splits
    if method == "auto":
        method = "random" if rows.times is None else "time"
    if method == "random":
        return method, per_user(rows.users, None, seed)
    if method == "cold":
        return method, _cold(rows, seed)
    if rows.times is None:
        raise ValueError(f"--split {method} needs dates. Name their column with --time-column.")
    if method == "last":
        return method, per_user(rows.users, rows.times, seed, share=0)
    return method, _by_time(rows, rows.times, seed)


def _pairs(rows: Interactions, chosen: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.stack([rows.users[chosen], rows.items[chosen]]).astype(np.int64))


def _by_split(rows: Interactions, labels: np.ndarray) -> dict[str, torch.Tensor]:
    return {name: _pairs(rows, labels == n) for n, name in enumerate(SPLIT_NAMES)}


def _top_k_splits(rows: Interactions, options: DataOptions) -> dict[str, Any]:
    """A `Dataset`'s splits. A rating below the middle of its scale marks an item as seen, not liked."""
    threshold = like_threshold(rows, options)
    likes = liked(rows, threshold)
    if not likes.any():
        raise ValueError(
            f"no rating is {threshold:g} or more. Say what counts as a like with --min-rating."
        )
    seen = _pairs(rows, ~likes)
    if seen.shape[1]:
        log.info(
            "%s ratings below %g mark an item as seen but not liked",
            f"{seen.shape[1]:,}",
            threshold,
        )
        rows = rows.take(likes)
    method, labels = _split_rows(rows, options.split, options.split_seed)
    return _by_split(rows, labels) | {
        "seen": seen,
        "split": method,
        "dislikes": {},
        "min_rating": threshold if np.isfinite(threshold) else None,
    }


def _split_ratings(rows: Interactions, options: DataOptions) -> tuple[str, np.ndarray]:
    """Each user's rows go 63/7/30, at random unless another method is asked for."""
    if rows.splits is not None:
        labels, train = rows.splits.copy(), rows.splits == TRAIN
        if VALID not in labels:
            log.info("There are no validation rows, so a tenth of the training rows become them")
            labels[train] = per_user(rows.users[train], None, options.split_seed) == VALID
        return "given", labels
    if options.split not in ("auto", "random"):
        return _split_rows(rows, options.split, options.split_seed)
    later, counts = places_from_the_end(rows.users, None, options.split_seed)
    test, valid = np.rint(0.3 * counts), np.rint(0.37 * counts)
    return "random", np.where(later < test, TEST, np.where(later < valid, VALID, TRAIN))


def _rating_splits(rows: Interactions, options: DataOptions) -> dict[str, Any]:
    """A `Dataset`'s splits. A rating below the mean of the user's training ratings is a dislike."""
    refusal = (
        "this model learns from likes and dislikes, but {}. For such a log, use --model smoothgcn."
    )
    if rows.ratings is None:
        raise ValueError(refusal.format("the log has no ratings (see --rating-column)"))
    rated = ~np.isnan(rows.ratings)
    seen, ratings, rows = (
        _pairs(rows, ~rated),
        rows.ratings[rated].astype(np.float64),
        rows.take(rated),
    )
    if seen.shape[1]:
        log.info("%s rows without a rating only mark an item as seen", f"{seen.shape[1]:,}")
    method, labels = _split_ratings(rows, options)
    train = labels == TRAIN
    if options.min_rating is not None:
        likes = liked(rows, options.min_rating)
    elif np.isin(ratings, (-1, 0, 1)).all():
        likes = ratings > 0
    else:
        sums, counts = (
            np.bincount(rows.users[train], x, len(rows.user_ids)) for x in (ratings[train], None)
        )
        means = np.where(
            counts > 0, sums / np.maximum(counts, 1), ratings[train].sum() / max(1, train.sum())
        )
        likes = ratings >= means[rows.users] - 1e-9
    if likes[train].all() or not likes[train].any():
        raise ValueError(refusal.format(f"the log has no {'dislikes' if likes.any() else 'likes'}"))
    log.info("%s ratings are likes and %s dislikes", f"{likes.sum():,}", f"{(~likes).sum():,}")
    dislikes = _by_split(rows.take(~likes), labels[~likes])
    return _by_split(rows.take(likes), labels[likes]) | {
        "seen": seen,
        "split": method,
        "dislikes": dislikes,
        "min_rating": options.min_rating,
    }


def split_dataset(data: Dataset, protocol: str) -> Dataset:
    """The dataset's log, labelled and split under the "top-k" or the "ratings" protocol."""
    if data.interactions is None:
        raise ValueError(
            f"this model needs a dataset from load_dataset, or one for the {protocol} protocol"
        )
    split = _rating_splits if protocol == "ratings" else _top_k_splits
    data = replace(data, **split(data.interactions, data.options))
    counts = "{users:,} users and {items:,} items; {train:,} train, {valid:,} valid, {test:,} test"
    log.info("%s (%s split)", counts.format(**data.counts), data.split)
    return data


def hold_out_validation(data: Dataset) -> Dataset:
    """With a tenth of each user's training rows moved to validation."""
    held = torch.from_numpy(per_user(data.train[0].numpy(), None, 0) == VALID)
    return replace(data, train=data.train[:, ~held], valid=data.train[:, held])


def merge_splits(data: Dataset) -> Dataset:
    """With the rows of every split as training rows."""
    empty = {"valid": no_pairs(), "test": no_pairs()}
    dislikes = data.dislikes and empty | {"train": torch.cat([*data.dislikes.values()], 1)}
    train = torch.cat([data.train, data.valid, data.test], 1)
    return replace(data, train=train, valid=no_pairs(), test=no_pairs(), dislikes=dislikes)
