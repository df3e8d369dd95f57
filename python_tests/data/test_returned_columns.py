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
    assert f"undoes the purchase in {len(EVERY_FIFTH)} rows" in said()
    assert "not used" not in said()
    assert likes(mf.load_dataset(log, quantity_column="none")) == PAIRS


def frame(**more_columns):
    return pd.DataFrame(ROWS, columns=["user", "item", "time"]).assign(**more_columns)


def test_it_undoes_no_other_purchase():
    first = frame(returned=False)
    again = frame(returned=True, time=lambda log: log["time"] + 100)
    assert likes(mf.load_dataset(pd.concat([first, again]))) == PAIRS


def test_a_row_that_is_itself_a_return_stays_one():
    bought = frame(quantity=1, returned=False)
    returns = bought[bought["time"] % 5 == 0].assign(quantity=-1, returned=True, time=100)
    data = mf.load_dataset(pd.concat([bought, returns]), split="random")
    assert likes(data) == PAIRS - EVERY_FIFTH


def test_sums_of_money_say_neither_yes_nor_no():
    assert likes(mf.load_dataset(frame(refunded=lambda log: log["time"] % 5 / 2))) == PAIRS


def test_loans_that_nearly_all_come_back_are_refused():
    loans = frame(returned=lambda log: log["time"] % 10 > 0)
    with pytest.raises(ValueError, match=r"returned.*would undo 89%.*quantity_column"):
        mf.load_dataset(loans)
    assert likes(mf.load_dataset(loans, quantity_column="none")) == PAIRS
