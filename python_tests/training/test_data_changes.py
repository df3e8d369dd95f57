"""A nightly job on a damaged export."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mmrec_fast as mf
from python_tests.cli.test_commands import run
from python_tests.training.dated_log import dated_log

LOG = dated_log().assign(
    user=lambda log: "u" + log["user"].astype(str),
    quantity=lambda log: np.where((log["item"] + log.index) % 9, 1, 0),
)


@pytest.fixture
def night(tmp_path, capsys):
    """night(log, out) trains from the run called "run", and gives the status and the messages."""
    mf.fit("itemknn", LOG.nsmallest(len(LOG) * 9 // 10, "time"), out=tmp_path / "run")

    def train(log, *more_flags, out="run"):
        log.to_csv(tmp_path / "log.csv", index=False)
        flags = ["--from", tmp_path / "run", "--out", tmp_path / out, "--overwrite"]
        status, _, errors = run(capsys, "train", tmp_path / "log.csv", *flags, *more_flags)
        return status, errors

    return train


def test_a_whole_log_gets_no_warning(night, warned):
    assert night(LOG)[0] == 0
    assert "earlier" not in warned()


def test_a_change_that_is_meant_replaces_the_run(night):
    assert night(LOG.assign(quantity=1, rating=3 + LOG["item"] // 140 + LOG.index % 2))[0] == 0
    assert night(LOG.assign(rating=3 + LOG.index % 3), "--min-rating", "5")[0] == 0
    assert night(LOG, "--rating-column", "none")[0] == 0


@pytest.mark.parametrize(
    ("damaged", "cause"),
    [
        (LOG.nsmallest(len(LOG) // 5, "time"), "the log is whole"),
        (LOG.assign(user=LOG["user"].str.upper()), "lacks 100%"),
        (LOG.drop(columns="quantity"), "a column for the quantity"),
        (LOG.assign(quantity=LOG["quantity"] * (LOG["time"] > 4000)), "are no likes in this data"),
    ],
)
def test_a_damaged_log_replaces_no_run(night, tmp_path, damaged, cause):
    before = mf.load(tmp_path / "run").run.source
    status, errors = night(damaged)
    assert (status, cause in errors, "without --from" in errors) == (1, True, True)
    assert mf.load(tmp_path / "run").run.source == before
    status, errors = night(damaged, out="new")
    assert (status, cause in errors) == (0, True)


def test_a_lost_column_of_returns_replaces_no_run(night):
    assert night(LOG.assign(returned=LOG.index % 5 == 0))[0] == 0
    status, errors = night(LOG)
    assert (status, "a column for the returns" in errors) == (1, True)
    assert night(LOG, "--returned-column", "none")[0] == 0


def test_ids_that_were_stored_with_decimals_are_not_lost(warned):
    first = mf.fit("itemknn", LOG).run
    stored = replace(first, item_ids=[f"{item}.0" for item in first.item_ids])
    mf.fit("itemknn", LOG, start_from=mf.Recommender(stored))
    assert "lacks" not in warned()


def test_lesser_damage_is_named(night):
    status, errors = night(LOG.nsmallest(len(LOG) * 7 // 10, "time"))
    assert (status, "the log is whole" in errors) == (0, True)
    is_late = LOG["time"] > LOG["time"].quantile(0.9)
    status, errors = night(LOG.assign(user=LOG["user"].mask(is_late, LOG["user"].str.upper())))
    assert (status, "only in letter case" in errors) == (0, True)
    assert (
        f"{is_late.sum():,} rows have no date"
        in night(LOG.assign(time=LOG["time"].mask(is_late)))[1]
    )


def test_reordered_features_are_named(warned):
    items = np.unique(LOG["item"])
    vectors = 5 + np.random.default_rng(0).normal(size=(len(items), 16))

    def data(ids, vectors):
        return mf.load_dataset(LOG, features={"text": (ids, vectors)})

    first = mf.fit("vbpr", data(items, vectors), epochs=1, table_decay=1)
    mf.fit("vbpr", data(items[::-1], vectors[::-1]), start_from=first)
    assert "other text features" not in warned()
    mf.fit("vbpr", data(items[::-1], vectors), start_from=first)
    assert "other text features" in warned()
    assert "lost their" not in warned()
    mf.fit("vbpr", data(items[20:], vectors[20:]), start_from=first)
    assert "20 items have lost their text features" in warned()


RATED = LOG.assign(rating=2 + LOG.index % 4, event=np.where(LOG.index % 3, "view", "purchase"))
ITEMS = pd.DataFrame({"item": range(150), "brand": "acme"})
READING = {"items": ITEMS, "keep_column": "brand", "events": {"view": 1, "purchase": 4}}


@pytest.mark.parametrize(
    ("log", "changes", "warning"),
    [
        (RATED, {"items": ITEMS.assign(brand="")}, "'brand' is now blank"),
        (RATED, {"events": {"view": 1, "purchase": 2}}, "read with `events`"),
        (
            RATED.assign(rating=2 * RATED["rating"]),
            {},
            "3 was the lowest like, and in this job it is 5.5",
        ),
    ],
)
def test_another_reading_is_named(warned, log, changes, warning):
    first = mf.fit("itemknn", mf.load_dataset(RATED, **READING))
    mf.fit("itemknn", mf.load_dataset(RATED, **READING), start_from=first)
    assert warning not in warned()
    mf.fit("itemknn", mf.load_dataset(log, **READING | changes), start_from=first)
    assert warning in warned()
