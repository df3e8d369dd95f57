"""Which split each pair of a user and an item falls in."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.dataset import Dataset, no_pairs
from mmrec_fast.data.interactions import SPLIT_NAMES, TEST, TRAIN, VALID, Interactions, report_share
from mmrec_fast.data.likes import Pairs, are_labels, like_threshold
from mmrec_fast.data.options import DataOptions

log = logging.getLogger(__name__)

_NO_SPLIT = -1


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


def _cut_dates(dates: np.ndarray) -> np.ndarray:
    """The first date of validation, and of the test, in a split of 80/10/10."""
    cuts = np.quantile(dates, [0.8, 0.9], method="higher")
    if (
        cuts[0] == cuts[1] and (earlier := dates[dates < cuts[0]]).size
    ):  # there are few distinct dates
        cuts[0] = earlier.max()
    return cuts


def _can_evaluate(users: np.ndarray, labels: np.ndarray) -> bool:
    trained = np.bincount(users[labels == TRAIN], minlength=users.max() + 1) > 0
    if all(trained[users[labels == split]].any() for split in (VALID, TEST)):
        return True
    log.warning(
        "Cutting the whole log by date leaves no user to evaluate, so each user's rows are cut "
        "instead. The model may then learn from other users' later rows."
    )
    return False


def _cold(users: np.ndarray, items: np.ndarray, seed: int) -> np.ndarray:
    """All the rows of a tenth of the items are the test. Validation is drawn from the other items."""
    shuffled = np.random.default_rng(seed).permutation(np.unique(items))
    cold = np.isin(items, shuffled[: max(1, len(shuffled) // 10)])
    splits = np.full(len(users), TEST, np.int8)
    splits[~cold] = per_user(users[~cold], None, seed) == VALID
    return splits


def _method(rows: Interactions, options: DataOptions) -> str:
    if rows.splits is not None:
        return "given"
    if options.split == "auto":
        return "random" if rows.times is None else "time"
    if options.split in ("time", "last") and rows.times is None:
        raise ValueError(
            f"{option('split', options.split)} needs dates. Name their column with {option('time_column')}."
        )
    return options.split


def _labels(
    method: str, pairs: Pairs, chosen: np.ndarray, dates: np.ndarray, seed: int
) -> np.ndarray:
    """Each pair's split, by any method but one cut of the whole log. Those not chosen are in none."""
    labels, users = np.full(len(pairs), _NO_SPLIT, np.int8), pairs.users[chosen]
    if pairs.splits is not None:
        labels[chosen] = pairs.splits[chosen]
    elif method == "cold":
        labels[chosen] = _cold(users, pairs.items[chosen], seed)
    elif method == "random":
        labels[chosen] = per_user(users, None, seed)
    else:
        labels[chosen] = per_user(users, dates[chosen], seed, share=0 if method == "last" else 0.1)
    return labels


def _tensor(pairs: Pairs, chosen: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.stack([pairs.users[chosen], pairs.items[chosen]]).astype(np.int64))


def _by_split(pairs: Pairs, labels: np.ndarray) -> dict[str, torch.Tensor]:
    return {name: _tensor(pairs, labels == n) for n, name in enumerate(SPLIT_NAMES)}


def _report_not_liked(pairs: Pairs, likes: np.ndarray, threshold: float) -> None:
    rows, count = pairs.rows, int((~likes).sum())
    reasons = []
    if rows.ratings is not None and (rows.ratings < threshold).any():
        reasons.append(f"a rating below {threshold:g}")
    if returns := int((~rows.is_positive()).sum()):
        reasons.append(f"a return ({returns:,} rows are returns, or have no positive quantity)")
    message = "%s of %s pairs are seen but not liked, because of %s"
    report_share(count, len(likes), message, f"{count:,}", f"{len(likes):,}", " or ".join(reasons))


def _top_k_splits(pairs: Pairs, options: DataOptions) -> dict[str, Any]:
    """A `Dataset`'s splits. An item that was rated low, or returned, is seen but not liked."""
    threshold = like_threshold(pairs.rows, options)
    likes = pairs.liked(threshold)
    if not pairs.rows.is_positive().any() or not (likes.any() or np.isfinite(threshold)):
        raise ValueError(
            "every purchase is returned, or has no positive quantity. "
            f"To count them, pass {option('quantity_column', 'none')} or {option('event_column', 'none')}."
        )
    if not likes.any():
        raise ValueError(
            f"no rating is {threshold:g} or more. Say what counts as a like with {option('min_rating')}."
        )
    _report_not_liked(pairs, likes, threshold)
    method, dates = _method(pairs.rows, options), pairs.first_like_dates(threshold)
    if method == "time":
        # A pair is in the first split at whose end it is a like, so no later row can change that.
        ends = _cut_dates(dates[dates < np.inf])
        liked_by_end = [*(pairs.liked(threshold, before=end) for end in ends), likes]
        labels = np.select(liked_by_end, [TRAIN, VALID, TEST], _NO_SPLIT)
        method = "time" if _can_evaluate(pairs.users, labels) else "user-time"
    if method != "time":
        labels = _labels(method, pairs, likes, dates, options.split_seed)
    return _by_split(pairs, labels) | {
        "seen": _tensor(pairs, ~likes),
        "split": method,
        "cuts": (float(ends[0]), float(ends[1])) if method == "time" else None,
        "dislikes": {},
        "min_rating": threshold if np.isfinite(threshold) else None,
    }


def _split_ratings(
    pairs: Pairs, rated: np.ndarray, dates: np.ndarray, options: DataOptions
) -> tuple[str, np.ndarray]:
    """Each user's ratings go 63/7/30, at random unless another method is asked for."""
    seed, method = options.split_seed, _method(pairs.rows, options)
    labels = np.full(len(pairs), _NO_SPLIT, np.int8)
    if method != "given" and options.split in ("auto", "random"):
        later, counts = places_from_the_end(pairs.users[rated], None, seed)
        test, valid = np.rint(0.3 * counts), np.rint(0.37 * counts)
        labels[rated] = np.select([later < test, later < valid], [TEST, VALID], TRAIN)
        return "random", labels
    if method == "time":
        labels[rated] = np.searchsorted(_cut_dates(dates[rated]), dates[rated], side="right")
        if _can_evaluate(pairs.users, labels):
            return method, labels
        method = "user-time"
    labels = _labels(method, pairs, rated, dates, seed)
    if method == "given" and VALID not in labels:
        log.info("There are no validation rows, so a tenth of the training rows become them")
        labels[labels == TRAIN] = per_user(pairs.users[labels == TRAIN], None, seed) == VALID
    return method, labels


def _rating_splits(pairs: Pairs, options: DataOptions) -> dict[str, Any]:
    """A `Dataset`'s splits. A rating below the mean of the user's training ratings is a dislike."""

    def refusal(lack: str) -> ValueError:
        return ValueError(
            f"this model learns from likes and dislikes, but the log has no {lack}. "
            f"For such a log, use {option('model', 'smoothgcn')}."
        )

    if pairs.rows.ratings is None:
        raise refusal(f"ratings (see {option('rating_column')})")
    # A pair has its latest rating, and that rating's date, so no split holds a later verdict.
    ratings, dates = pairs.latest_ratings(pairs.rows.is_positive())
    ratings, rated = ratings.astype(np.float64), ~np.isnan(ratings)
    if not rated.any():
        raise refusal("ratings")
    unrated = int((~rated).sum())
    report_share(
        unrated, len(pairs), "%s rows without a rating only mark an item as seen", f"{unrated:,}"
    )
    method, labels = _split_ratings(pairs, rated, dates, options)
    train = labels == TRAIN
    if options.min_rating is not None:
        likes = ratings >= np.float32(options.min_rating)
    elif are_labels(ratings[rated]):
        likes = ratings > 0
    else:
        users = len(pairs.rows.user_ids)
        sums = np.bincount(pairs.users[train], ratings[train], users)
        counts = np.bincount(pairs.users[train], minlength=users)
        overall = ratings[train].sum() / max(1, train.sum())
        means = np.where(counts > 0, sums / np.maximum(counts, 1), overall)
        likes = ratings >= means[pairs.users] - 1e-9
    if likes[train].all() or not likes[train].any():
        raise refusal("dislikes" if likes.any() else "likes")
    log.info(
        "%s ratings are likes and %s dislikes", f"{likes.sum():,}", f"{(rated & ~likes).sum():,}"
    )
    return _by_split(pairs, np.where(likes, labels, _NO_SPLIT)) | {
        "seen": _tensor(pairs, ~rated),
        "split": method,
        "cuts": None,
        "dislikes": _by_split(pairs, np.where(likes, _NO_SPLIT, labels)),
        "min_rating": options.min_rating,
    }


def _is_among(pairs: torch.Tensor, others: torch.Tensor, data: Dataset) -> torch.Tensor:
    keys, known = ((x[0] * data.shape[1] + x[1]).numpy() for x in (pairs, others))
    known = np.append(np.sort(known), np.iinfo(np.int64).max)
    return torch.from_numpy(known[np.searchsorted(known, keys)] == keys)


def _check_given_split(data: Dataset) -> None:
    """Warns of what would make the figures low for no fault of the model."""
    for name in ("valid", "test"):
        pairs = data.splits[name]
        total = pairs.shape[1]
        repeated = int(_is_among(pairs, data.train, data).sum())
        message = "%s of the %s %s pairs are training pairs too, which are never recommended"
        report_share(repeated, total, message, f"{repeated:,}", f"{total:,}", name)
        for side, kind in enumerate(("user", "item")):
            unknown = int(
                (data.train[side].bincount(minlength=data.shape[side])[pairs[side]] == 0).sum()
            )
            if 2 * unknown > total:
                log.warning(
                    "%s of the %s %s pairs have an unknown %s, with no training like. "
                    "Check that IDs are spelt the same way in both.",
                    f"{unknown:,}",
                    f"{total:,}",
                    name,
                    kind,
                )


def split_dataset(data: Dataset, protocol: str) -> Dataset:
    """The dataset's log, labelled and split under the "top-k" or the "ratings" protocol."""
    if data.interactions is None:
        raise ValueError(
            f"this model needs a dataset from load_dataset, or one for the {protocol} protocol"
        )
    split = _rating_splits if protocol == "ratings" else _top_k_splits
    pairs = Pairs(data.interactions)
    if repeats := len(data.interactions) - len(pairs):
        log.info("Merged %s repeated rows", f"{repeats:,}")
    data = replace(data, **split(pairs, data.options))
    if data.split == "given":
        _check_given_split(data)
    counts = "{users:,} users and {items:,} items; {train:,} train, {valid:,} valid, {test:,} test"
    log.info("%s (%s split)", counts.format(**data.counts), data.split)
    return data


def hold_out_validation(data: Dataset) -> Dataset:
    """With a tenth of each user's training rows moved to validation."""
    held = torch.from_numpy(per_user(data.train[0].numpy(), None, 0) == VALID)
    return replace(data, train=data.train[:, ~held], valid=data.train[:, held])


def merge_validation(data: Dataset) -> Dataset:
    """A time split as of its second cut: the validation rows are training rows."""
    assert data.cuts is not None
    train = torch.cat([data.train, data.valid], 1)
    return replace(data, train=train, valid=no_pairs(), cuts=(data.cuts[1], data.cuts[1]))


def merge_splits(data: Dataset) -> Dataset:
    """With the rows of every split as training rows, except for likes that were later taken back."""
    empty = {"valid": no_pairs(), "test": no_pairs()}
    dislikes = data.dislikes and empty | {"train": torch.cat([*data.dislikes.values()], 1)}
    train = torch.cat([data.train, data.valid, data.test], 1)
    if data.seen.shape[1]:
        train = train[:, ~_is_among(train, data.seen, data)]
    rows = data.interactions and replace(data.interactions, splits=None)
    return replace(
        data,
        train=train,
        valid=no_pairs(),
        test=no_pairs(),
        dislikes=dislikes,
        interactions=rows,
        cuts=None,
    )
