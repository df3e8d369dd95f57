"""Every way of saving one log gives one dataset."""

import datetime
import gzip
import json
import random

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mmrec_fast as mf
from python_tests.helpers import named_splits, write_csv

HEADER = ("user_id", "item_id", "rating", "date")
START = datetime.datetime(2024, 1, 1, 9, 30)
ROWS = [
    (
        f"u{n % 7}",
        f"{n * 5 % 23:04d}",
        (4.5, 5.0, 1.5)[n % 3],
        START + datetime.timedelta(days=3 * n),
    )
    for n in range(60)
]


def text(separator=",", header=HEADER, date="%Y-%m-%d %H:%M:%S", point=".", rows=ROWS):
    lines = [(u, i, str(r).replace(".", point), t.strftime(date)) for u, i, r, t in rows]
    return "".join(separator.join(line) + "\n" for line in ([header] if header else []) + lines)


def load(tmp_path, content, name="log.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return mf.load_dataset(tmp_path / name, **options)


def assert_clean(data):
    liked = [(user, item) for user, item, rating, _ in ROWS if rating > 3]
    seen = {(user, item) for user, item, rating, _ in ROWS if rating < 3}
    expected = {"train": set(liked[:32]), "valid": set(liked[32:36]), "test": set(liked[36:])}
    assert named_splits(data) == expected | {"seen": seen}
    assert data.item_ids == [f"{item:04d}" for item in range(23)]


SPELLINGS = {
    "clean": text(),
    "tabs": text("\t"),
    "pipes": text("|"),
    "spaces": text(" ", date="%Y-%m-%d"),
    "semicolons and decimal commas": text(";", point=","),
    "space after the comma": text(", "),
    "Windows": "\ufeff" + text().replace("\n", "\r\n"),
    "mixed line ends": text().replace("\n", "\r\n", 9),
    "old Mac line ends": text().replace("\n", "\r"),
    "title": 'sep=,\n"Orders, by\nuser",,,\nExported:,2024-09-01\n\n' + text(),
    "empty rows": text().replace("\nu3", "\n\n,,,\n  \nu3") + "\n\n",
    "trailing separators": text().replace("\n", ",\n"),
    "two files joined": text(rows=ROWS[:9]) + text(rows=ROWS[9:]),
    "shuffled and repeated": text(rows=random.Random(0).sample(ROWS * 2, 120)),
    "MMRec names": text(header=("userID", "itemID", "Rating", "timestamp")),
    "shop names": text(header=("Customer ID", "Product-ID", "STARS", "Order Date")),
    "RecBole": text(
        "\t", ("user_id:token", "item_id:token", "rating:float", "timestamp:float"), "%s"
    ),
    "MovieLens": text("::", None, "%s"),
    "no header": text(header=None),
    "ISO with a zone": text(date="%Y-%m-%dT%H:%M:%S+02:00"),
    "milliseconds": text(date="%s000"),
    "day first": text(date="%d/%m/%Y %H:%M"),
    "month first": text(date="%m/%d/%y %I:%M %p"),
    "dots": text(date="%d.%m.%Y"),
    "month names": text(";", date="%B %d, %Y"),
    "spreadsheet": text(date="%d-%b-%y"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(tmp_path, spelling):
    assert_clean(load(tmp_path, SPELLINGS[spelling], "ratings.csv"))


def test_formats(tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    assert_clean(mf.load_dataset(frame))
    assert_clean(load(tmp_path, gzip.compress(text().encode()), "it's [1].CSV.gz"))
    assert_clean(load(tmp_path, text().encode("utf-16"), encoding="utf-16"))
    records = [dict(zip(HEADER, (u, i, r, t.isoformat()), strict=True)) for u, i, r, t in ROWS]
    assert_clean(load(tmp_path, "\n".join(map(json.dumps, records)), "log.jsonl"))

    import duckdb

    duckdb.from_df(frame).write_parquet(str(tmp_path / "log.parquet"))
    assert_clean(mf.load_dataset((tmp_path / "log.parquet").rename(tmp_path / "log[1].parquet")))

    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in [["Orders"], [], HEADER, *((u, int(i), r, t) for u, i, r, t in ROWS)]:
        sheet.append(row)
    for cell in sheet["B"]:
        cell.number_format = "0000"
    book.save(tmp_path / "log.xlsx")
    assert_clean(mf.load_dataset(tmp_path / "log.xlsx"))


def test_flags_name_unusual_columns_and_dates(tmp_path):
    content = "Bericht\n" + text(";", ("Kunde", "Artikel", "Note", "Datum"), "Tag %j, %Y")
    names = {
        "user_column": "kunde",
        "item_column": "Artikel",
        "rating_column": "Note",
        "time_column": "Datum",
    }
    assert_clean(load(tmp_path, content, date_format="Tag %j, %Y", **names))


def test_dropped_rows_are_counted(tmp_path, said):
    assert_clean(
        load(tmp_path, text() + ",0001,5,2024-01-01\nu1, ,5,2024-01-01\nu1,0001,4,5,2024-01-01\n")
    )
    assert "Read 63 rows" in said()
    assert "Dropped 2 rows with a blank ID" in said()
    assert "Dropped 1 rows without 4 cells" in said()


def test_numeric_ids_beside_a_gap_stay_whole():
    data = mf.load_dataset(pd.DataFrame({"user": [1, 2, None], "item": [10, 9, 8]}))
    assert (data.user_ids, data.item_ids) == (["1", "2"], ["9", "10"])


@given(
    st.lists(
        st.text("ab01,;\"\t =é'", min_size=1).map(str.strip).filter(lambda s: s.strip("=")),
        min_size=1,
        unique=True,
    ),
    st.sampled_from(",;\t"),
)
def test_any_id_comes_back_as_it_went_in(tmp_path, ids, separator):
    write_csv(
        tmp_path / "log.csv",
        [("user", "item"), *(("u", item) for item in ids)],
        delimiter=separator,
    )
    assert sorted(mf.load_dataset(tmp_path / "log.csv").item_ids) == sorted(ids)


def test_lightgcn_folders(tmp_path):
    (tmp_path / "train.txt").write_text("0 1 2 3\n1 2\n2\n")
    (tmp_path / "test.txt").write_text("0 4\n1 1 3 \n")
    (tmp_path / "item_list.txt").write_text("org_id remap_id\n")
    splits = named_splits(mf.load_dataset(tmp_path))
    assert splits["train"] == {("0", "1"), ("0", "2"), ("0", "3"), ("1", "2")}
    assert (splits["valid"], splits["test"]) == (set(), {("0", "4"), ("1", "1"), ("1", "3")})


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "log.csv", "is empty"),
        ("", "log.jsonl", "is empty"),
        ("user,item\n", "log.csv", "no row with both"),
        (
            "Kunde,Artikel\na,b\n",
            "log.csv",
            'no user column among "Kunde", "Artikel". Name it with `user_column`',
        ),
        ("user,item\né,b\n".encode("latin-1"), "log.csv", "not utf-8 text.*encoding="),
        ('user,item\na,b\na,"c\na,d\n', "log.csv", "line 3: a quote is left open"),
        (text(point=","), "log.csv", "60 rows, such as line 2, do not have 4 cells"),
        ("user,item,rating\na,b,good\n", "log.csv", 'rating must be a number, got "good"'),
        ("user,item,split\na,b,3\n", "log.csv", 'split must be .* got "3"'),
        ("user,item,date\na,b,2024-01-01\na,c,soon\n", "log.csv", 'cannot read the date "soon"'),
        ("user,item,date\na,b,01/02/2024\n", "log.csv", "day-first or month-first"),
        ("user,item,date\na,b,13/02/2024\na,c,02/13/2024\n", "log.csv", "more than one way"),
        ("user,item", "log.parquet", "cannot be read"),
        ("user,item", "log.xlsx", "not an xlsx"),
        ("user,item", "log.csv.gz", "cannot be read"),
        ('{"user": 1, ', "log.jsonl", "cannot be read"),
    ],
)
def test_bad_files(tmp_path, content, name, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        load(tmp_path, content, name)


def test_columns_by_number_mean_that_there_is_no_header(tmp_path):
    data = load(tmp_path, "apple,ann\npear,bob\n", user_column="2", item_column="1")
    assert named_splits(data)["train"] == {("ann", "apple"), ("bob", "pear")}


@pytest.mark.parametrize(
    "content",
    [
        'user\titem\treview\na\tx\t"Best ever\nb\ty\tok\nc\tz\tTV 55"\n',
        '"user"\t"item"\t"review"\n"a"\t"x"\t"55\\" TV"\n"b"\t"y"\t""\n"c"\t"z"\t"ok"\n',
        'user\titem\treview\na\tx\t"two\nlines"\nb\ty\tok\nc\tz\tok\n',
        "a,x,,\nb,y,5,2024-01-01\nc,z,4,2024-01-02\n",
    ],
)
def test_no_row_is_lost(tmp_path, content):
    data = load(tmp_path, content, **({} if "user" in content else {"user_column": 1}))
    assert set().union(*named_splits(data).values()) == {("a", "x"), ("b", "y"), ("c", "z")}


@pytest.mark.parametrize(
    ("dates", "options"),
    [
        (["2024-03-13 10:00 AM", "2024-03-13 11:00 AM", "2024-03-13 01:00 PM"], {}),
        (["2024-03-13 11:00:00 +0900", "2024-03-13T09:00+01:00", "2024-03-13 07:00:00 -0500"], {}),
        (["03/04/2024", "04/04/2024", "2024-04-05"], {"date_format": "%d/%m/%Y"}),
        (["Mar 13 2024", "Apr 1 2024", "Jan 2 2025"], {}),
    ],
)
def test_dates_in_order_in_a_file_without_a_header(tmp_path, dates, options):
    content = "".join(f"{date},bob,{item}\n" for date, item in zip(dates, (3, 9, 1), strict=True))
    splits = named_splits(
        load(tmp_path, content, user_column=2, item_column=3, split="last", **options)
    )
    assert [item for pairs in splits.values() for _, item in pairs] == ["3", "9", "1"]
