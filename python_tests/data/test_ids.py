"""An ID has one spelling in every file and call."""

from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

import mmrec_fast as mf
from python_tests.data.logs import (
    ITEMS,
    PAIRS,
    ROWS,
    csv_log,
    likes,
    write,
)


@pytest.mark.parametrize("null", ["NULL", "null", r"\N", "NaN", "None", "<NA>", "#N/A"])
def test_nulls_are_dropped_and_counted(tmp_path, said, null):
    extra = [f"{null},200", f"{null},201", f"1,{null}", "Nan,200"]
    data = mf.load_dataset(
        csv_log(tmp_path / "log.csv", "user,item", lambda u, i, _: f"{u},{i}", extra)
    )
    assert likes(data) == PAIRS | {("Nan", "200")}
    assert "Dropped 3 rows with a blank ID or a null" in said()


@pytest.mark.parametrize("spelling", ["{}.0", "{}.00", "{:.18e}"])
def test_floats_are_whole_numbers_in_every_file_and_call(tmp_path, spelling):
    spell = spelling.format
    write(
        tmp_path / "train.csv",
        ["user,item", *(f"{spell(u)},{spell(i)}" for u, i, d in ROWS if d < 36)],
    )
    write(tmp_path / "test.csv", ["user,item", *(f"{u},{i}" for u, i, d in ROWS if d >= 36)])
    items = write(tmp_path / "items.csv", ["item,title", *(f"{item}.0,hat" for item in ITEMS)])
    data = mf.load_dataset(
        tmp_path, items=items, features={"x": (np.arange(200.0, 208), np.eye(8))}
    )
    assert (likes(data), data.item_ids, [*data.titles]) == (PAIRS, ITEMS, ITEMS)
    rec = mf.fit("popularity", data)
    assert rec.recommend([1, 1.0, "1", "1.0"]).items == rec.recommend(1).items * 4
    rec.add_items([300.0], {"x": np.eye(8)[:1]})
    assert rec.item_ids[-1] == "300"


def test_a_stored_run_with_float_spellings_answers_to_both(shop):
    rec = mf.fit("popularity", replace(shop, user_ids=[f"{n}.0" for n in range(150)]))
    assert rec.recommend(["7.0", 7]).items == rec.recommend(7.0).items * 2


def test_rounded_ids_are_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in [("user", "item"), ("a", 4006381333931123456)]:
        book.active.append(row)
    book.save(tmp_path / "log.xlsx")
    for log in (
        tmp_path / "log.xlsx",
        write(tmp_path / "a.csv", ["user,item", "a,4.00638E+12"]),
        write(tmp_path / "b.csv", ["user,item", *(f"a,{n}00638133393112000" for n in (1, 2, 3))]),
        pd.DataFrame({"user": ["a", "b"], "item": [4006381333931123456, None]}),
        pd.DataFrame({"user": "a", "item": np.float32([20_000_001])}),
    ):
        with pytest.raises(ValueError, match=r"rounded.*as text"):
            mf.load_dataset(log)


def test_a_column_of_mixed_types_keeps_its_text():
    items = pd.Series([123] * 5000, dtype=object)
    items[2501] = "0123"
    assert mf.load_dataset(pd.DataFrame({"user": range(5000), "item": items})).item_ids == [
        "123",
        "0123",
    ]


def test_ids_that_differ_between_splits_are_a_warning(tmp_path, warned):
    mf.load_dataset(
        csv_log(
            tmp_path / "log.csv",
            "user,item,split",
            lambda u, i, d: f"{u},{i},test" if d > 35 else f"{u},0{i},train",
        )
    )
    assert "9 of the 9 test pairs have an unknown item" in warned()
