"""A dataset's splits under each protocol, and the datasets that merge or divide them."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.dataset import Dataset, no_pairs
from mmrec_fast.data.interactions import SPLIT_NAMES, TEST, TRAIN, VALID, report_share
from mmrec_fast.data.likes import (
    Pairs,
    are_labels,
    like_threshold,
    require_no_code_for_no_rating,
    scale_middle,
)
from mmrec_fast.data.options import DataOptions
from mmrec_fast.data.split_methods import (
    NO_SPLIT,
    can_evaluate,
    choose_method,
    cut_dates,
    per_user,
    places_from_the_end,
    split_labels,
)

log = logging.getLogger(__name__)


def _by_split(pairs: Pairs, labels: np.ndarray) -> dict[str, torch.Tensor]:
    return {name: pairs.tensor(labels == n) for n, name in enumerate(SPLIT_NAMES)}


def _report_not_liked(pairs: Pairs, likes: np.ndarray, threshold: float) -> None:
    rows, count = pairs.rows, int((~likes).sum())
    reasons = []
    if rows.ratings is not None and (rows.ratings < threshold).any():
        reasons.append(f"a rating below {threshold:g}")
    if returns := int((~rows.is_positive()).sum()):
        reasons.append(f"a return ({returns:,} rows are returns, or have no positive quantity)")
    message = "%s of %s pairs are seen but not liked, because of %s"
    report_share(count, len(likes), message, f"{count:,}", f"{len(likes):,}", " or ".join(reasons))


def require_likes(pairs: Pairs, threshold: float) -> np.ndarray:
    """Which pairs are likes. It reports those that are not, and raises if none is."""
    likes = pairs.liked(threshold)
    if not (likes.any() or pairs.liked(-np.inf).any()):
        raise ValueError(
            "every purchase is returned, or has no positive quantity. "
            f"To count them, pass {option('quantity_column', 'none')} or {option('event_column', 'none')}."
        )
    if not likes.any():
        raise ValueError(
            f"no rating is {threshold:g} or more. Say what counts as a like with {option('min_rating')}."
        )
    _report_not_liked(pairs, likes, threshold)
    return likes


def _top_k_splits(pairs: Pairs, options: DataOptions) -> dict[str, Any]:
    """A `Dataset`'s splits. An item that was rated low, or returned, is seen but not liked."""
    threshold = like_threshold(pairs.rows, options)
    likes = require_likes(pairs, threshold)
    method, dates = choose_method(pairs.rows, options), pairs.first_like_dates(threshold)
    if method == "time":
        # A pair is in the first split at whose end it is a like, so no later row can change that.
        ends = cut_dates(dates[dates < np.inf])
        liked_by_end = [*(pairs.liked(threshold, before=end) for end in ends), likes]
        labels = np.select(liked_by_end, [TRAIN, VALID, TEST], NO_SPLIT)
        method = "time" if can_evaluate(pairs.users, labels) else "user-time"
    if method != "time":
        labels = split_labels(method, pairs, likes, dates, options.split_seed)
    return _by_split(pairs, labels) | {
        "seen": pairs.tensor(~likes),
        "split": method,
        "cuts": (float(ends[0]), float(ends[1])) if method == "time" else None,
        "dislikes": {},
        "min_rating": threshold if np.isfinite(threshold) else None,
    }


def _split_ratings(
    pairs: Pairs, rated: np.ndarray, dates: np.ndarray, options: DataOptions
) -> tuple[str, np.ndarray]:
    """Each user's ratings go 63/7/30, at random unless another method is asked for."""
    seed, method = options.split_seed, choose_method(pairs.rows, options)
    labels = np.full(len(pairs), NO_SPLIT, np.int8)
    if method != "given" and options.split in ("auto", "random"):
        later, counts = places_from_the_end(pairs.users[rated], None, seed)
        test, valid = np.rint(0.3 * counts), np.rint(0.37 * counts)
        labels[rated] = np.select([later < test, later < valid], [TEST, VALID], TRAIN)
        return "random", labels
    if method == "time":
        labels[rated] = np.searchsorted(cut_dates(dates[rated]), dates[rated], side="right")
        if can_evaluate(pairs.users, labels):
            return method, labels
        method = "user-time"
    if method == "last":
        log.warning(
            "With one held-out rating for each user, every model's NDCG is 1. Compare by AUC."
        )
    labels = split_labels(method, pairs, rated, dates, seed)
    if method == "given" and VALID not in labels:
        log.info("There are no validation rows, so a tenth of the training rows become them")
        labels[labels == TRAIN] = per_user(pairs.users[labels == TRAIN], None, seed) == VALID
    return method, labels


def _rating_splits(pairs: Pairs, options: DataOptions) -> dict[str, Any]:
    """A `Dataset`'s splits. A rating below the mean of the user's training ratings is a dislike."""

    def refusal(lack: str) -> ValueError:
        return ValueError(
            f"the ratings protocol needs likes and dislikes, but the log has no {lack}. "
            f"For such a log, use a top-k model, such as {option('model', 'smoothgcn')}."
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
        if options.rating_column is None:
            advice = f"name the column with {option('rating_column')}"
            require_no_code_for_no_rating(ratings[rated], advice)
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
    return _by_split(pairs, np.where(likes, labels, NO_SPLIT)) | {
        "seen": pairs.tensor(~rated),
        "split": method,
        "cuts": None,
        "dislikes": _by_split(pairs, np.where(likes, NO_SPLIT, labels)),
        "min_rating": options.min_rating,
    }


def is_among(pairs: torch.Tensor, others: torch.Tensor, item_count: int) -> torch.Tensor:
    """For each pair of a user and an item, whether it is one of the others."""
    keys, known = ((x[0] * item_count + x[1]).numpy() for x in (pairs, others))
    known = np.append(np.sort(known), np.iinfo(np.int64).max)
    return torch.from_numpy(known[np.searchsorted(known, keys)] == keys)


def _check_given_split(data: Dataset) -> None:
    """Warns of what would make the figures low for no fault of the model."""
    for name in ("valid", "test"):
        pairs = data.splits[name]
        total = pairs.shape[1]
        repeated = int(is_among(pairs, data.train, data.shape[1]).sum())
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


_SPLITS_OF = {"top-k": _top_k_splits, "ratings": _rating_splits}


def split_dataset(data: Dataset, protocol: str) -> Dataset:
    """The dataset's log, labelled and split under the "top-k" or the "ratings" protocol."""
    if data.interactions is None:
        raise ValueError(
            f"this model needs a dataset from load_dataset, or one for the {protocol} protocol"
        )
    pairs = Pairs(data.interactions)
    if repeats := len(data.interactions) - len(pairs):
        log.info("Merged %s repeated rows", f"{repeats:,}")
    data = replace(data, **_SPLITS_OF[protocol](pairs, data.options))
    if data.split == "given":
        _check_given_split(data)
    counts = "{users:,} users and {items:,} items; {train:,} train, {valid:,} valid, {test:,} test"
    log.info("%s (%s split)", counts.format(**data.counts), data.split)
    return data


def lowest_like(data: Dataset) -> float | None:
    """The lowest rating that is a like in a later log, whose few rows may not show their scale."""
    rows = data.interactions
    if data.min_rating is not None or rows is None or rows.ratings is None:
        return data.min_rating
    ratings = rows.ratings[~np.isnan(rows.ratings)]
    if data.protocol == "top-k":  # every rating counted
        return float(ratings.min()) if data.split == "given" and len(ratings) else None
    middle = 0.5 if are_labels(ratings) else scale_middle(ratings)
    return middle if np.isfinite(middle) else None


def hold_out_validation(data: Dataset) -> Dataset:
    """With a tenth of each user's training rows moved to validation."""
    held = torch.from_numpy(per_user(data.train[0].numpy(), None, 0) == VALID)
    return replace(data, train=data.train[:, ~held], valid=data.train[:, held])


def merge_validation(data: Dataset) -> Dataset:
    """A time split as of its second cut: the validation rows are training rows."""
    assert data.cuts is not None
    train = torch.cat([data.train, data.valid], 1)
    return replace(data, train=train, valid=no_pairs(), cuts=(data.cuts[1], data.cuts[1]))


def _judged_once(data: Dataset) -> Dataset:
    """A given split may have a pair in several of its parts, with a verdict in each."""
    rows = data.interactions
    if rows is None or rows.splits is None:
        return data
    all_training = replace(rows, splits=np.full_like(rows.splits, TRAIN))
    if len(Pairs(all_training)) == len(Pairs(rows)):
        return data
    rows = all_training.sorted_by_pair()
    return replace(data, interactions=rows, **_SPLITS_OF[data.protocol](Pairs(rows), data.options))


def merge_splits(data: Dataset) -> Dataset:
    """With the rows of every split as training rows, except for likes that were later taken back."""
    data = _judged_once(data)
    empty = {"valid": no_pairs(), "test": no_pairs()}
    dislikes = data.dislikes and empty | {"train": torch.cat([*data.dislikes.values()], 1)}
    train = torch.cat([data.train, data.valid, data.test], 1)
    if data.seen.shape[1]:
        train = train[:, ~is_among(train, data.seen, data.shape[1])]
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
