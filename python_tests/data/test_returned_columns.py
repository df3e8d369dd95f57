"""Returns that are noted in the row of their purchase."""

import pandas as pd
import pytest

import mmrec_fast as mf
from python_tests.data.logs import PAIRS, ROWS, csv_log, likes

EVERY_FIFTH = {(str(user), str(item)) for user, item, day in ROWS if day % 5 == 0}


@pytest.mark.parametrize(
    ("headings", "kept", "undone"),
    [
        ("Returned", "No", "Yes"),
        ("is_refunded", "", "TRUE"),
        ("quantity,cancelled", "3,0", "3,1"),
        ("qty_ordered,qty_refunded,qty_canceled", "2.0000,1.0000,0.0000", "2.0000,0.0000,2.0000"),
        ("quantity,returnQuantity", "2,NULL", "2,-2"),
        ("qty_ordered,qty_refunded,qty_canceled", "2,1,0", "2,1,1"),
        ("qty,qty_refunded", "1,NaN", "1,1"),
        ("returned", "Partial", "1.00"),
        ("status,returned_qty", "complete,0", "complete,1"),
    ],
)
def test_a_purchase_that_came_back_in_full_is_no_like(tmp_path, said, headings, kept, undone):
    log = csv_log(
        tmp_path / "log.csv",
        f"user,item,{headings}",
        lambda user, item, day: f"{user},{item},{kept if day % 5 else undone}",
    )
    assert likes(mf.load_dataset(log)) == PAIRS - EVERY_FIFTH
    assert f"{len(EVERY_FIFTH)} purchases are marked as returned" in said()
    assert "not used" not in said()
    assert likes(mf.load_dataset(log, returned_column="none")) == PAIRS


def frame(**more_columns):
    return pd.DataFrame(ROWS, columns=["user", "item", "time"]).assign(**more_columns)


def test_it_undoes_no_other_purchase():
    first = frame(returned=False)
    again = frame(returned=True, time=lambda log: log["time"] + 100)[::2]
    assert likes(mf.load_dataset(pd.concat([first, again]))) == PAIRS


def test_a_row_that_is_itself_a_return_stays_one():
    bought = frame(quantity=1, returned=False)
    returns = bought[bought["time"] % 5 == 0].assign(quantity=-1, returned=True, time=100)
    data = mf.load_dataset(pd.concat([bought, returns]), split="random")
    assert likes(data) == PAIRS - EVERY_FIFTH


def test_a_return_that_also_has_a_row_counts_once():
    kept = frame(quantity=1, returned=False)
    again = frame(quantity=1, returned=True, time=100)
    returns = frame(quantity=-1, returned=False, time=101)
    assert likes(mf.load_dataset(pd.concat([kept, again, returns]), split="random")) == PAIRS


def test_a_file_of_partial_refunds_is_read_by_its_events():
    orders = frame(event="purchase", quantity=3, is_refunded=0)
    refunds = frame(event="refund", quantity=1, is_refunded=1, time=100)
    assert likes(mf.load_dataset([orders, refunds], split="random")) == PAIRS


def test_a_view_does_not_make_up_for_it():
    bought = frame(event="purchase", returned=lambda log: log["time"] % 5 == 0)
    log = pd.concat([frame(event="view", returned=False), bought])
    assert likes(mf.load_dataset(log)) == PAIRS - EVERY_FIFTH


@pytest.mark.parametrize("order", [1, -1])
def test_the_later_of_two_overlapping_exports_knows_of_it(order):
    newer = frame(order_id=range(len(ROWS)), returned=lambda log: log["time"] % 5 == 0)
    older = newer[:30].assign(returned=False)
    assert likes(mf.load_dataset([older, newer][::order])) == PAIRS - EVERY_FIFTH


def test_its_rating_stays_under_the_ratings_protocol():
    log = frame(rating=lambda log: 1 + log["time"] % 5)
    plain = mf.load_dataset(log, protocol="ratings")
    marked = mf.load_dataset(log.assign(returned=log["rating"] == 1), protocol="ratings")
    assert marked.fingerprint() == plain.fingerprint()


def test_numbers_under_a_plain_heading_may_be_money_unless_the_column_is_named():
    log = frame(quantity=2, refunded=lambda log: 2 * (log["time"] % 5 == 0) + log["time"] % 2)
    assert likes(mf.load_dataset(log)) == PAIRS
    assert likes(mf.load_dataset(log, returned_column="refunded")) == PAIRS - EVERY_FIFTH


def test_loans_that_mostly_come_back_are_refused():
    loans = frame(returned=lambda log: log["time"] % 10 > 0)
    with pytest.raises(ValueError, match=r"89% of the purchases.*returned_column"):
        mf.load_dataset(loans)
    assert likes(mf.load_dataset(loans, returned_column="none")) == PAIRS
    assert len(likes(mf.load_dataset(loans, returned_column="returned", split="random"))) == 5
