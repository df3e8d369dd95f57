"""What each column of a log is taken for."""

import datetime

import pandas as pd
import pytest

import mmrec_fast as mf
from python_tests.cli.test_commands import run
from python_tests.data.logs import (
    ITEMS,
    NEW_YEAR,
    PAIRS,
    ROWS,
    assert_split_by_day,
    csv_log,
    likes,
    write,
)


def day(number, spelling="%Y-%m-%d"):
    return (datetime.date(2024, 1, 1) + datetime.timedelta(number)).strftime(spelling)


def test_ratings_in_train_txt_are_not_items(tmp_path):
    for name, rows in (
        ("train", [r for r in ROWS if r[2] < 36]),
        ("test", [r for r in ROWS if r[2] >= 36]),
    ):
        write(tmp_path / f"{name}.txt", [f"{user} {item} {1 + d % 5}" for user, item, d in rows])
    data = mf.load_dataset(tmp_path)
    assert (likes(data), data.counts["train"], data.counts["test"]) == (PAIRS, 36, 9)


def test_a_third_column_without_a_header_drops_no_row_unasked(tmp_path):
    log = csv_log(tmp_path / "log.csv", None, lambda u, i, d: f"{u},{i},{1 + d % 3}")
    with pytest.raises(ValueError, match=r'column 3 has no header.*rating_column="3".*"none"'):
        mf.load_dataset(log)
    assert likes(mf.load_dataset(log, rating_column="none")) == PAIRS
    assert len(likes(mf.load_dataset(log, rating_column=3))) == 15
    assert len(likes(mf.load_dataset(log.rename(tmp_path / "Ratings.csv")))) == 15


@pytest.mark.parametrize("stray", [999, 99, 6, -1])
def test_a_stray_rating_is_named(tmp_path, stray):
    log = csv_log(
        tmp_path / "log.csv",
        "user,item,rating",
        lambda u, i, d: f"{u},{i},{1 + d % 5}",
        [f"odd,one,{stray}"],
    )
    with pytest.raises(ValueError, match=f"to {stray}, in the row of user 'odd' and item 'one'"):
        mf.load_dataset(log)
    assert len(likes(mf.load_dataset(log, min_rating=3)) & PAIRS) == 27


def test_labels_in_a_given_split_count_but_stars_do_not(tmp_path):
    def given(rating):
        return csv_log(
            tmp_path / "log.csv",
            "user,item,label,split",
            lambda u, i, d: f"{u},{i},{rating(d)},{d // 20}",
        )

    assert len(likes(mf.load_dataset(given(lambda d: d % 3 > 0)))) == 30
    assert likes(mf.load_dataset(given(lambda d: 1 + d % 5))) == PAIRS


@pytest.mark.parametrize(
    ("column", "bought", "returned"),
    [
        ("Event", "purchase", "REFUND"),
        ("qty", "2", "-2"),
        ("status,quantity", "paid,2", "Cancelled,2"),
    ],
)
def test_a_return_undoes_its_purchase(tmp_path, column, bought, returned, warned):
    faulty = [f"{user},faulty,{kind}" for user in range(1, 8) for kind in (returned, bought)]
    extra = [*faulty, f"8,faulty,{returned}"]
    data = mf.load_dataset(
        csv_log(
            tmp_path / "log.csv", f"user,item,{column}", lambda u, i, _: f"{u},{i},{bought}", extra
        )
    )
    assert likes(data) == PAIRS
    assert "8 of 53 pairs are seen but not liked, because of a return" in warned()


def test_a_partial_return_and_a_later_purchase_stay_likes():
    rows = [
        ("some", 5, 1),
        ("some", -2, 2),
        ("again", -1, 1),
        ("again", 1, 2),
        ("all", 2, 1),
        ("all", -2, 2),
    ]
    data = mf.load_dataset(
        pd.DataFrame(rows, columns=["item", "quantity", "time"]).assign(user="u")
    )
    assert likes(data) == {("u", "some"), ("u", "again")}


def test_events_of_several_kinds_are_named(tmp_path, warned):
    mf.load_dataset(
        csv_log(
            tmp_path / "log.csv",
            "user,item,event",
            lambda u, i, d: f"{u},{i},{'buy' if d < 5 else 'view'}",
        )
    )
    assert '"view" (40), "buy" (5)' in warned()


def test_a_pandas_index_is_not_the_user(tmp_path):
    frame = pd.DataFrame([(user, item, 19.5) for user, item, _ in ROWS])
    frame.to_csv(tmp_path / "log.csv")
    assert likes(mf.load_dataset(tmp_path / "log.csv")) == PAIRS
    frame.to_csv(tmp_path / "log.csv", header=False)
    with pytest.raises(ValueError, match=r"looks like a row number.*user_column"):
        mf.load_dataset(tmp_path / "log.csv")
    assert likes(mf.load_dataset(tmp_path / "log.csv", user_column=2, item_column=3)) == PAIRS


@pytest.mark.parametrize(
    ("form", "separator"), [(" ".join, " "), ("|".join, "|"), (lambda x: f"[{', '.join(x)}]", ",")]
)
def test_a_list_is_not_one_item(tmp_path, form, separator):
    lists = {user: sorted(item for owner, item in PAIRS if owner == user) for user, _ in PAIRS}
    log = write(
        tmp_path / "log.tsv",
        ["user\titem", *(f"{user}\t{form(items)}" for user, items in lists.items())],
    )
    with pytest.raises(ValueError, match=r"looks like a list of items.*item_separator"):
        mf.load_dataset(log)
    assert likes(mf.load_dataset(log, item_separator=separator)) == PAIRS
    assert len(likes(mf.load_dataset(log, item_separator="none"))) == 9
    assert likes(mf.load_dataset(pd.DataFrame(lists.items(), columns=["user", "item"]))) == PAIRS


def test_a_key_of_two_parts_is_one_item(tmp_path):
    log = csv_log(tmp_path / "log.csv", "user,item", lambda u, i, _: f"{u},{i // 2}|{i % 2}")
    assert len(mf.load_dataset(log).item_ids) == 8


def test_the_item_may_come_first(tmp_path, said):
    log = csv_log(tmp_path / "log.csv", None, lambda u, i, _: f"B{i},A{u}")
    mf.load_dataset(log)
    assert 'user "B200" and item "A1"' in said()
    items = pd.DataFrame({"asin": [f"B{item}" for item in ITEMS]})
    with pytest.raises(ValueError, match="user_column=2 and item_column=1"):
        mf.load_dataset(log, items=items)
    assert mf.load_dataset(log, items=items, user_column=2, item_column=1).shape == (9, 8)


def test_two_id_columns_are_settled_by_evidence_or_refused(tmp_path):
    log = csv_log(tmp_path / "log.csv", "user,item_id,sku", lambda u, i, d: f"{u},{d},{i}")
    with pytest.raises(ValueError, match=r'could be column "item_id" or "sku".*item_column'):
        mf.load_dataset(log)
    assert likes(mf.load_dataset(log, items=pd.DataFrame({"sku": ITEMS}))) == PAIRS
    log = csv_log(
        tmp_path / "log.csv",
        "user_id,username,product,product_id,sku",
        lambda u, i, _: f"{u},Jo,hat,{i},S{i}",
    )
    assert likes(mf.load_dataset(log)) == PAIRS
    log = csv_log(
        tmp_path / "log.csv", "client_id,customer_id,item", lambda u, i, _: f"{u % 2},{u},{i}"
    )
    with pytest.raises(ValueError, match="the user could be column"):
        mf.load_dataset(log)


def test_amazons_reviews(tmp_path):
    def of_2014(u, i, d):
        dates = {"unixReviewTime": NEW_YEAR + 86400 * d, "reviewTime": day(d, "%m %-d, %Y")}
        return {"reviewerID": u, "asin": i, "overall": 5.0} | dates

    def of_2023(u, i, d):
        return {
            "rating": 5,
            "asin": f"V{d}",
            "parent_asin": i,
            "user_id": u,
            "timestamp": 1000 * (NEW_YEAR + d),
        }

    meta = write(tmp_path / "meta.jsonl", [{"title": f"No. {i}", "parent_asin": i} for i in ITEMS])
    for row, items in ((of_2014, None), (of_2023, None), (of_2023, meta)):
        data = mf.load_dataset(csv_log(tmp_path / "reviews.json", None, row), items=items)
        assert_split_by_day(data)
    assert [*data.titles] == data.item_ids == ITEMS


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("t_dat", lambda u, i, d: day(d)),
        (
            "Kaufdatum,birthday,released",
            lambda u, i, d: f"{day(d, '%d.%m.%Y')},{day(-u)},{day(-i)}",
        ),
        ("created_at,date", lambda u, i, d: f"{day(-u)},{day(d)}"),
        ("date,time", lambda u, i, d: f"{day(d)},10:{59 - d}:00"),
        ("date,created_at", lambda u, i, d: f"{day(d // 10)},{NEW_YEAR + d}"),
        ("order_date,ship_date", lambda u, i, d: f"{day(d)},{day(d + u % 4)}"),
        ("event_ts", lambda u, i, d: NEW_YEAR + d),
        ("date", lambda u, i, d: day(9 * d, "%y%m%d")),
        ("date", lambda u, i, d: day(31 * d - 5000, "%Y%m")),
        ("date", lambda u, i, d: 41_180 + d),  # a spreadsheet's days, which also read as 4/11/80
        ("date", lambda u, i, d: 41_980 + d),
    ],
)
def test_the_date_column_is_found(tmp_path, header, cells):
    log = csv_log(
        tmp_path / "log.csv", f"user,item,{header}", lambda u, i, d: f"{u},{i},{cells(u, i, d)}"
    )
    assert_split_by_day(mf.load_dataset(log))


@pytest.mark.parametrize(
    ("header", "cells", "message", "settling"),
    [
        (
            "date,created_at",
            lambda d: f"{day(d)},{day(-d)}",
            "different orders",
            {"time_column": "date"},
        ),
        ("date", lambda d: int(day(d, "%d%m%Y")), "sort wrongly", {"date_format": "%d%m%Y"}),
        *(
            ("date", lambda d, f=f: int(day(31 * d - 99, f)), "sort wrongly", {"date_format": f})
            for f in ("%d%m%y", "%m%d%y", "%m%Y", "%d%m%y%H%M", "%d%m%Y%H%M", "%d%m%Y%H%M%S")
        ),
        ("date", lambda d: float(day(31 * d, "%d%m%y")), "sort wrongly", {"date_format": "%d%m%y"}),
        ("date", lambda d: d and day(31 * d, "%d%m%y"), "sort wrongly", None),
        ("date", lambda d: day(31 * d, "%m.%Y"), "sort wrongly", {"date_format": "%m.%Y"}),
        ("date", lambda d: day(d, "%y/%m/%d"), "year first or last", {"date_format": "%y/%m/%d"}),
        ("time", lambda d: (NEW_YEAR + d) * 1000 ** (d % 2), "more than one unit", None),
    ],
)
def test_dates_that_could_sort_wrongly_are_refused(tmp_path, header, cells, message, settling):
    log = csv_log(
        tmp_path / "log.csv", f"user,item,{header}", lambda u, i, d: f"{u},{i},{cells(d)}"
    )
    with pytest.raises(ValueError, match=message):
        mf.load_dataset(log)
    if settling:
        assert_split_by_day(mf.load_dataset(log, **settling))


def test_what_is_not_used_is_named(tmp_path, said):
    write(tmp_path / "clicks.csv", ["user,item"])
    mf.load_dataset(csv_log(tmp_path / "log.csv", "user,price,item", lambda u, i, _: f"{u},9,{i}"))
    assert 'Columns that are not used: "price"' in said()
    assert "Files that are not used: clicks.csv\n" in said()


def test_python_is_told_keywords_and_the_command_line_flags(tmp_path, capsys):
    log = write(tmp_path / "log.csv", ["user,item,rating", "a,b,good"])
    with pytest.raises(ValueError, match='pass rating_column="none"'):
        mf.load_dataset(log)
    assert "pass --rating-column none" in run(capsys, "train", log, "--out", tmp_path / "run")[2]


@pytest.mark.parametrize(
    ("role", "names", "kept", "returned"),
    [
        ("event", ["event", "status"], ["purchase", "ok"], ["purchase", "Refunded"]),
        ("quantity", ["quantity", "units"], [1, 12], [1, -12]),
    ],
)
def test_a_return_that_only_a_second_column_shows_is_not_missed(role, names, kept, returned):
    rows = [("a", "x", *kept), ("b", "y", *kept), ("b", "x", *returned)]
    log = pd.DataFrame(rows, columns=["user", "item", *names])
    assert likes(mf.load_dataset(log[:2])) == {("a", "x"), ("b", "y")}
    with pytest.raises(ValueError, match=f"would count as purchases.*{role}_column"):
        mf.load_dataset(log)
    assert likes(mf.load_dataset(log, **{f"{role}_column": names[1]})) == {("a", "x"), ("b", "y")}


@pytest.mark.parametrize(
    ("header", "row", "message", "settling"),
    [
        (None, lambda u, i, d: f"{u},{day(d)}T10:00:00Z,{i}", "holds dates", {"item_column": 3}),
        (None, lambda u, i, d: f"{u},{d / 7 - 3:.2f},{i}", "holds fractions", {"item_column": 3}),
        (None, lambda u, i, d: "7:\n" * (d == 9) + f"{u},{1 + d % 5},{day(d)}", "Netflix", None),
        (
            "user,item,Book-Rating",
            lambda u, i, d: f"{u},{i},{d % 2 * (4 + d % 7)}",
            "0 may stand for no rating",
            {"min_rating": 0},
        ),
        (
            "user,item,rating",
            lambda u, i, d: f"{u},{i},{d % 10 or -1}",
            "-1 may stand for no rating",
            {"min_rating": -1},
        ),
        (
            "customer_id,customer_unique_id,item",
            lambda u, i, d: f"{d},{u},{i}",
            "the user could be",
            {"user_column": "customer_unique_id"},
        ),
    ],
)
def test_public_layouts_that_would_be_misread(tmp_path, header, row, message, settling):
    log = csv_log(tmp_path / "log.csv", header, row)
    with pytest.raises(ValueError, match=message):
        mf.load_dataset(log)
    if settling:
        assert (
            likes(mf.load_dataset(log, rating_column=None if header else "none", **settling))
            == PAIRS
        )
