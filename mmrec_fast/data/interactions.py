"""A log as arrays, before it is split."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

log = logging.getLogger(__name__)

SPLIT_NAMES = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)
SPLIT_LABELS = {
    **dict.fromkeys(("0", "0.0", "train", "training"), TRAIN),
    **dict.fromkeys(("1", "1.0", "valid", "validation", "val", "dev"), VALID),
    **dict.fromkeys(("2", "2.0", "test"), TEST),
}


def in_order(ids: Iterable[str]) -> list[str]:
    """IDs are numbered in this order, whatever the order of the rows. It sorts numbers by value."""
    return sorted(sorted(ids), key=len)


def report_dropped(count: int, what: str) -> None:
    if count:
        log.info("Dropped %s %s", f"{count:,}", what)


@dataclass(frozen=True, eq=False)
class Interactions:
    user_ids: list[str]
    item_ids: list[str]
    users: np.ndarray
    items: np.ndarray
    ratings: np.ndarray | None = None  # NaN where blank
    times: np.ndarray | None = None  # -inf where blank, so that the row counts as the oldest
    splits: np.ndarray | None = None
    item_heading: str = ""

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: np.ndarray) -> Self:
        names = ("users", "items", "ratings", "times", "splits")
        return replace(self, **{n: a[rows] for n in names if (a := getattr(self, n)) is not None})

    def merged(self) -> Self:
        """Sorted, with one row for each user, item and given split: its latest rating and earliest date.

        Of equally late ratings the highest is taken, so the order of the rows does not matter.
        """
        keys = (self.users.astype(np.int64) * len(self.item_ids) + self.items) * 3
        if self.splits is not None:
            keys += self.splits
        order = np.argsort(keys)
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        del keys
        rows = self.take(order)
        if len(starts) == len(self):
            return rows
        log.info("Merged %s repeated rows", f"{len(self) - len(starts):,}")
        ratings, times = rows.ratings, rows.times
        if ratings is not None and times is not None:
            rated = np.where(np.isnan(ratings), -np.inf, times)
            latest = np.repeat(
                np.maximum.reduceat(rated, starts), np.diff(starts, append=len(rows))
            )
            ratings = np.where(rated == latest, ratings, np.nan)
        return replace(
            rows.take(starts),
            ratings=None if ratings is None else np.fmax.reduceat(ratings, starts),
            times=None if times is None else np.minimum.reduceat(times, starts),
        )

    def core(self, k: int, counted: np.ndarray) -> Self:
        """Without the users and items that have fewer than k `counted` rows among those that stay."""
        while True:
            sides = ((self.users, self.user_ids), (self.items, self.item_ids))
            users, items = (
                np.bincount(side[counted], minlength=len(ids)) >= k for side, ids in sides
            )
            stays = users[self.users] & items[self.items]
            if stays[counted].all():
                break
            counted = counted & stays
        if not stays.any():
            raise ValueError(
                f"--core {k} leaves nothing: no set of users and items has {k} interactions each"
            )
        what = f"rows, {(~users).sum():,} users and {(~items).sum():,} items outside the {k}-core"
        report_dropped(int((~stays).sum()), what)
        return self.take(stays)

    def active_ids(self) -> tuple[list[str], list[str]]:
        """The IDs of the users, and of the items, that have a row."""
        return (
            [self.user_ids[user] for user in np.flatnonzero(np.bincount(self.users))],
            [self.item_ids[item] for item in np.flatnonzero(np.bincount(self.items))],
        )

    def numbered_by(self, user_ids: list[str], item_ids: list[str]) -> Self:
        """The same rows, with each user and item numbered by its position in these lists."""
        return replace(
            self,
            user_ids=user_ids,
            item_ids=item_ids,
            users=_positions(self.user_ids, user_ids)[self.users],
            items=_positions(self.item_ids, item_ids)[self.items],
        )


def _positions(ids: list[str], among: list[str]) -> np.ndarray:
    if ids == among:
        return np.arange(len(ids), dtype=np.int32)
    numbers = {name: number for number, name in enumerate(among)}
    return np.array([numbers.get(name, -1) for name in ids], dtype=np.int32)
