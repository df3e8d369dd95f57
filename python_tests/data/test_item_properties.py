"""An item's average rating or its stock, in a log that was joined with the catalogue."""

import numpy as np
import pandas as pd
import pytest

import mmrec_fast as mf
from python_tests.data.logs import likes

AVERAGES, STOCKS = np.linspace(2, 5, 30).round(1), np.arange(30) % 7


def joined_log(seed=0, users=40):
    random = np.random.default_rng(seed)
    rows = [(user, item) for user in range(users) for item in random.choice(30, 6, replace=False)]
    return pd.DataFrame(rows, columns=["user", "item"])


@pytest.mark.parametrize(
    ("heading", "role", "of_item", "meaning"),
    [
        ("rating", "rating", AVERAGES, "average"),
        ("review_score", "rating", np.where(STOCKS == 3, np.nan, AVERAGES), "average"),
        ("product_qty", "quantity", STOCKS, "stock"),
        ("quantity", "quantity", STOCKS.clip(0, 1), "stock"),
    ],
)
def test_it_is_refused_until_a_flag_says_what_it_is(heading, role, of_item, meaning):
    log = joined_log()
    log[heading] = of_item[log["item"]]
    with pytest.raises(ValueError, match=f"{heading}.*item's {meaning}.*{role}_column"):
        mf.load_dataset(log)
    assert len(likes(mf.load_dataset(log, **{f"{role}_column": "none"}))) == len(log)
    assert len(likes(mf.load_dataset(log, **{f"{role}_column": heading}))) < len(log)


def test_it_is_read_where_it_changes_no_like():
    log = joined_log()
    log = log.assign(rating=AVERAGES.clip(3)[log["item"]], quantity=1 + STOCKS[log["item"]])
    assert len(likes(mf.load_dataset(log))) == len(log)
    with pytest.raises(ValueError, match="item's average"):
        mf.load_dataset(log, protocol="ratings")


@pytest.mark.parametrize(("heading", "event"), [("status", "cancelled"), ("event", "refund")])
def test_a_return_neither_hides_a_stock_nor_makes_one(heading, event):
    log = joined_log().reset_index(names="order_id")
    log[heading] = ["paid"] * (len(log) - 5) + [event] * 5
    with pytest.raises(ValueError, match="stock"):
        mf.load_dataset(log.assign(quantity=STOCKS[log["item"]]))
    packs = np.where(log[heading] == event, np.nan, 1 + STOCKS[log["item"]])
    assert len(likes(mf.load_dataset(log.assign(quantity=packs)))) == len(log) - 5


def test_a_newer_log_is_refused_too_unless_the_run_named_the_column():
    log, newer = joined_log(), joined_log(seed=1)
    log["quantity"], newer["quantity"] = 1, STOCKS[newer["item"]]
    with pytest.raises(ValueError, match="stock"):
        mf.evaluate(mf.fit("popularity", log), newer)
    named = mf.fit("popularity", mf.load_dataset(log, quantity_column="quantity"))
    assert mf.evaluate(named, newer) == mf.evaluate(named, newer[newer["quantity"] > 0])


def test_a_given_split_counts_every_rating_and_any_of_its_files_may_have_a_stock(tmp_path):
    train, test = joined_log(), joined_log(seed=1)
    train.to_csv(tmp_path / "train.csv", index=False)
    test.assign(rating=AVERAGES[test["item"]]).to_csv(tmp_path / "test.csv", index=False)
    assert not mf.load_dataset(tmp_path).seen.numel()
    test.assign(qty=STOCKS[test["item"]]).to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(ValueError, match="stock"):
        mf.load_dataset(tmp_path)


def test_labels_are_no_averages():
    log = joined_log()
    log["label"] = (log["item"] % 3 > 0).astype(int)
    assert len(likes(mf.load_dataset(log))) == log["label"].sum()


def test_one_gift_is_no_flag_for_the_stock():
    log = joined_log(users=200)
    log["quantity"] = (log["item"] != 3).astype(int)
    assert len(likes(mf.load_dataset(log))) == log["quantity"].sum()


def test_a_voucher_that_is_always_negative_is_no_stock():
    log = joined_log(users=200)
    log["quantity"] = np.select([log["item"] < 3, log["item"] == 3], [-1, 0], 1)
    log.loc[len(log)] = [0, 30, 2]
    assert len(likes(mf.load_dataset(log))) == (log["quantity"] > 0).sum()


@pytest.mark.parametrize("seed", range(10))
def test_ratings_that_agree_by_chance_or_by_repeats_are_read(seed):
    log = joined_log(seed, users=4)
    log["rating"] = np.where(log["item"] % 5, 5, 1)
    assert len(likes(mf.load_dataset(pd.concat([log] * 20)))) == (log["rating"] == 5).sum()
