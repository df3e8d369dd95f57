"""Logs in several files, in other containers, and past the limits."""

import bz2
import gzip
import lzma
import os
import pickle
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse

import mmrec_fast as mf
from python_tests.cli.test_commands import run
from python_tests.data.logs import (
    PAIRS,
    ROWS,
    assert_split_by_day,
    csv_log,
    likes,
    plain_log,
    write,
)


def test_parts_as_a_folder_a_pattern_or_a_list(tmp_path, capsys):
    (folder := tmp_path / "days").mkdir()
    parts = [
        write(
            folder / f"2024-05-{n:02}.csv",
            ["user,item,time", *(f"{u},{i},{d}" for u, i, d in ROWS if d // 9 == n)],
        )
        for n in range(5)
    ]
    for source in (folder, str(folder / "*.csv"), parts):
        assert_split_by_day(mf.load_dataset(source))
    assert (
        "36 train"
        in run(capsys, "train", *parts, "--model", "popularity", "--out", tmp_path / "run")[2]
    )
    write(parts[2], ["user,item", "1,200"])
    with pytest.raises(ValueError, match=r"only one of .* has a time column"):
        mf.load_dataset(folder)


def test_split_files(tmp_path, warned):
    for name, days in (("train", range(27)), ("Validate", range(27, 36)), ("test", range(36, 45))):
        write(
            tmp_path / f"shop_{name}.csv",
            ["user,item", *(f"{u},{i}" for u, i, d in ROWS if d in days)],
        )
    expected = {"users": 9, "items": 8, "train": 27, "valid": 9, "test": 9}
    assert mf.load_dataset([*tmp_path.glob("*.csv")]).counts == expected
    write(tmp_path / "shop_holdout.csv", ["user,item", "1,1"])
    assert mf.load_dataset(tmp_path).counts == expected
    assert "Files that are not used: shop_holdout.csv" in warned()
    with pytest.raises(ValueError, match=r"not those of shop_holdout\.csv"):
        mf.load_dataset([*tmp_path.glob("*.csv")])


def test_test_pairs_that_are_training_pairs_are_a_warning(tmp_path, warned):
    extra = [f"{user},{item},test" for user, item, _ in ROWS[:3]]
    mf.load_dataset(
        csv_log(tmp_path / "log.csv", "user,item,split", lambda u, i, _: f"{u},{i},train", extra)
    )
    assert "3 of the 3 test pairs are training pairs too" in warned()


def test_lattices_json(tmp_path):
    for name, days in (("train", range(27)), ("val", range(27, 36)), ("test", range(36, 45))):
        lists = {user: [i for u, i, d in ROWS if u == user and d in days] for user in range(1, 11)}
        write(tmp_path / f"{name}.json", [lists])
    data = mf.load_dataset(tmp_path)
    assert (likes(data), data.counts["train"], data.counts["valid"]) == (PAIRS, 27, 9)


@pytest.mark.parametrize("orient", ["columns", "records"])
def test_pandas_json(tmp_path, orient):
    pd.DataFrame(ROWS, columns=["user", "item", "time"]).to_json(
        tmp_path / "log.json", orient=orient
    )
    assert_split_by_day(mf.load_dataset(tmp_path / "log.json"))


@pytest.mark.parametrize("as_json", [False, True])
def test_a_pipe(tmp_path, as_json):
    log = (
        csv_log(tmp_path / "log", None, lambda u, i, _: {"user": u, "item": i})
        if as_json
        else plain_log(tmp_path)
    )
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(log.read_bytes())
    with open(reading, "rb"):
        assert likes(mf.load_dataset(f"/dev/fd/{reading}")) == PAIRS


def test_a_scipy_matrix():
    users, items, days = np.array(ROWS).T
    matrix = scipy.sparse.csr_array((1 + days % 5, (users, items)))
    assert likes(mf.load_dataset(matrix)) == PAIRS
    assert len(likes(mf.load_dataset(matrix, rating_column="quantity"))) == 27


def test_compressed_files(tmp_path):
    content = plain_log(tmp_path).read_bytes()
    (tmp_path / "log.csv.bz2").write_bytes(bz2.compress(content))
    (tmp_path / "log.csv.xz").write_bytes(lzma.compress(content))
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("export/log.csv", content)
    for name in ("log.csv.bz2", "log.csv.xz", "log.zip"):
        assert likes(mf.load_dataset(tmp_path / name)) == PAIRS
    with zipfile.ZipFile(tmp_path / "log.zip", "a") as archive:
        archive.writestr("items.csv", content)
    with pytest.raises(ValueError, match="a zip of 2 files"):
        mf.load_dataset(tmp_path / "log.zip")


@pytest.mark.parametrize(
    ("name", "message"),
    [("log.pkl", "a pickle"), ("log.feather", "Feather"), ("log.xls", "other than xlsx")],
)
def test_formats_that_are_not_read_are_named(tmp_path, name, message):
    (tmp_path / name).write_bytes(pickle.dumps(ROWS))
    with pytest.raises(ValueError, match=f"{message}.*CSV or Parquet"):
        mf.load_dataset(tmp_path / name)


@pytest.fixture
def peak_megabytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()


def test_far_off_formatted_cells_cost_nothing(tmp_path, peak_megabytes):
    book = openpyxl.Workbook()
    for row in [("user", "item", "time"), *ROWS]:
        book.active.append(row)
    for cell in ("XFD1", "A1048576"):
        book.active[cell].number_format = "0.00"
    book.save(tmp_path / "log.xlsx")
    assert_split_by_day(mf.load_dataset(tmp_path / "log.xlsx"))
    assert peak_megabytes() < 100


@pytest.mark.parametrize(
    ("name", "lines_before"), [("log.csv.gz", 0), ("log.csv.gz", 400), ("log.json.gz", 0)]
)
def test_one_endless_line_is_refused_at_the_limit(tmp_path, peak_megabytes, name, lines_before):
    (tmp_path / name).write_bytes(
        gzip.compress(b"1,2\n" * lines_before) + gzip.compress(b"a" * 10**6) * 6000
    )
    with pytest.raises(ValueError, match=r"over the limit of [\d,]+ characters"):
        mf.load_dataset(tmp_path / name)
    assert peak_megabytes() < 30
