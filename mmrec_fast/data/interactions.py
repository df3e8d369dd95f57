"""A log as arrays, before it is split."""

import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mmrec_fast._runtime.spelling import option

log = logging.getLogger(__name__)

SPLIT_NAMES = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)
SPLIT_LABELS = {
    **dict.fromkeys(("0", "0.0", "train", "training"), TRAIN),
    **dict.fromkeys(("1", "1.0", "valid", "validate", "validation", "val", "dev"), VALID),
    **dict.fromkeys(("2", "2.0", "test", "testing"), TEST),
}


def report_share(count: int, total: int, message: str, *values: object) -> None:
    """Logs what has happened to some rows. For over a tenth of them, it is a warning."""
    if count:
        log.log(logging.WARNING if 10 * count > total else logging.INFO, message, *values)


def report_dropped(count: int, what: str, of: int | None = None) -> None:
    """Without `of`, the total, it is never a warning."""
    report_share(count, 10 * count if of is None else of, "Dropped %s %s", f"{count:,}", what)


@dataclass(frozen=True, eq=False)
class Interactions:
    """One entry per row of the log, so a user and an item may come together more than once."""

    user_ids: list[str]
    item_ids: list[str]
    users: np.ndarray
    items: np.ndarray
    ratings: np.ndarray | None = None  # NaN where blank
    times: np.ndarray | None = None  # -inf where blank, so that the row counts as the oldest
    splits: np.ndarray | None = None
    quantities: np.ndarray | None = None  # negative for a return, 0 for no like, NaN where blank
    weights: np.ndarray | None = None
    browsed: np.ndarray | None = None  # true for a view, a cart and the like, which buy nothing
    roles: tuple[str, ...] = ()  # of the columns that had values, such as "rating" and "event"
    item_heading: str = ""
    guessed_rating_column: str = ""  # its number, if only its values suggest that it holds ratings

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: np.ndarray) -> Self:
        names = ("users", "items", "ratings", "times", "splits", "quantities", "weights", "browsed")
        return replace(self, **{n: a[rows] for n in names if (a := getattr(self, n)) is not None})

    def pair_keys(self) -> np.ndarray:
        """Equal for the rows that have the same user, item and given split."""
        keys = (self.users.astype(np.int64) * len(self.item_ids) + self.items) * 3
        return keys if self.splits is None else keys + self.splits

    def sorted_by_pair(self) -> Self:
        """A pair's rows are sorted too, so nothing depends on their order in the file."""
        keys = self.pair_keys()
        order = np.argsort(keys)
        same = np.diff(keys[order]) == 0
        repeated = np.flatnonzero(np.append(same, False) | np.append(False, same))
        rows = order[repeated]
        columns = (self.weights, self.quantities, self.ratings, self.times, keys)
        values: list[np.ndarray] = [column[rows] for column in columns if column is not None]
        by_values = np.lexsort(values)
        order[repeated] = rows[by_values]
        return self.take(order)

    def is_positive(self) -> np.ndarray:
        """False for returns and the like."""
        return np.ones(len(self), bool) if self.quantities is None else ~(self.quantities <= 0)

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
                f"{option('core', k)} leaves nothing: no set of users and items has {k} interactions each"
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
