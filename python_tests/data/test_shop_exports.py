"""Logs and item tables as shop systems and spreadsheets write them."""

import re

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest

import mmrec_fast as mf
from mmrec_fast.data.features.markup import without_markup
from mmrec_fast.data.history import History
from python_tests.data.logs import (
    ITEMS,
    PAIRS,
    ROWS,
    assert_split_by_day,
    csv_log,
    likes,
    plain_log,
    write,
)
from python_tests.data.test_columns import day
from python_tests.helpers import named_splits


def orders(*rows, columns):
    return pd.DataFrame([*rows], columns=columns.split(","))


@pytest.mark.parametrize("quantity", [{}, {"qty": 1}])
@pytest.mark.parametrize("undone", ["cancelled", "wc-refunded", "Voided"])
def test_a_cancelled_order_undoes_no_other(undone, quantity, warned):
    rows = [("a", "x", 1, "paid"), ("a", "x", 2, undone), ("b", "x", 3, undone)]
    rows += [("c", "x", 4, "paid"), ("c", "x", 5, undone)]  # one order's history
    log = orders(*rows, columns="user,item,date,status").assign(**quantity)
    data = mf.load_dataset(log.assign(order_number=[1, 2, 1, 1, 1]))
    assert (likes(data) - named_splits(data)["seen"], data.counts["seen"]) == ({("a", "x")}, 2)
    assert "order numbers" not in warned()
    mf.load_dataset(pd.concat([log, log[:1].assign(user="d")]))
    assert "add a column order_id" in warned()


@pytest.mark.parametrize(
    ("heading", "numbers", "events", "is_like"),
    [
        ("status", [1, 2], {}, True),
        ("status", [1, 1], {}, False),  # one order's history
        ("status", [1, 2], {"paid": 1, "refunded": -1}, False),
        ("event", [1, 2], {}, False),
    ],
)
def test_order_numbers_tell_a_reversal_from_another_order(heading, numbers, events, is_like):
    rows = [("a", "x", 1, "paid"), ("a", "x", 2, "refunded"), ("b", "y", 1, "paid")]
    log = orders(*rows, columns=f"user,item,date,{heading}").assign(order_id=[*numbers, 9])
    assert (("a", "x") in likes(mf.load_dataset(log, events=events))) == is_like


def test_a_negative_quantity_is_a_return_whatever_the_status():
    rows = [("a", "x", "paid", 1), ("a", "x", "refunded", -1), ("b", "y", "paid", 1)]
    log = orders(*rows, columns="user,item,status,product_qty").assign(order_id=[1, 2, 3])
    assert likes(mf.load_dataset(log.rename(columns={"status": "kind"}))) == {("b", "y")}
    assert likes(mf.load_dataset(log)) == {("b", "y")}


def test_statuses_under_another_name_are_not_passed_over(tmp_path):
    log = orders(("a", "x", "complete"), ("b", "x", "canceled"), columns="user,item,Zustand")
    with pytest.raises(ValueError, match=r'holds "canceled".*event_column="Zustand"'):
        mf.load_dataset(log)
    assert likes(mf.load_dataset(log, event_column="Zustand")) == {("a", "x")}
    assert len(likes(mf.load_dataset(log, event_column="none"))) == 2
    with pytest.raises(ValueError, match='or event_column="event"'):
        mf.load_dataset(log.assign(event="purchase").astype("category"))
    log[:1].to_csv(tmp_path / "1.csv")
    log[1:].to_csv(tmp_path / "2.csv")
    with pytest.raises(ValueError, match=r"2\.csv: column"):
        mf.load_dataset(tmp_path / "*.csv")


def test_a_review_that_says_returned_is_no_status(tmp_path):
    log = csv_log(
        tmp_path / "log.csv", "user,item,summary", lambda u, i, d: f"{u},{i},{d or 'Returned'}"
    )
    assert likes(mf.load_dataset(log)) == PAIRS
    assert len(mf.load_dataset(pd.read_csv(log).sort_values("summary")[-9:]).interactions) == 9


@pytest.mark.parametrize("blank", ["", "NA"])
@pytest.mark.parametrize("as_frames", [False, True])
def test_shopifys_exports(tmp_path, as_frames, blank, warned):
    log = [
        "Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem sku,Cancelled at",
        "#1,a@example.com,paid,2024-01-01 10:00:00 -0500,1,TEE-S,",
        "#1,,,,2,MUG,",
        "#1,,,,1,,",
        "#2,b@example.com,refunded,2024-01-02 10:00:00 -0500,1,MUG,",
        "#2,b@example.com,,2024-01-02 10:00:00 -0500,1,TEE-M,",
        "#3,a@example.com,pending,2024-01-03 10:00:00 -0500,1,TEE-M,2024-01-04 10:00:00 -0500",
        "#3,,,,2,MUG,",
    ]
    products = [
        "Handle,Title,Option1 Value,Variant SKU,Status",
        "tee,Tee,S,TEE-S,active",
        "tee,,,TEE-M,",
        "tee,,,,",
        "mug,Mug,,MUG,draft",
    ]
    log, products = (
        [re.sub("(?<=,)(?=,|$)", blank, row) for row in rows] for rows in (log, products)
    )
    log, products = write(tmp_path / "orders.csv", log), write(tmp_path / "items.csv", products)
    if as_frames:
        log, products = pd.read_csv(log), pd.read_csv(products)
    kept = ["Status", "Option1 Value"]
    data = mf.load_dataset(log, user_column="Email", items=products, keep_column=kept)
    assert likes(data) == {("a@example.com", "TEE-S"), ("a@example.com", "MUG")}
    assert data.counts["seen"] == 3
    assert "item rows" not in warned()
    assert data.titles == {"TEE-S": "Tee", "TEE-M": "Tee", "MUG": "Mug"}
    for wanted, items in (({"Status": ["active"]}, 2), ({"Option1 Value": ["S"]}, 1)):
        assert data.catalogue.matching(wanted, 3).sum() == items


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_exports_give_the_whole_log(tmp_path, seed):
    generator = np.random.default_rng(seed)
    log = pd.DataFrame(generator.integers(6, size=(150, 3)), columns=["user", "item", "date"])
    log["qty"] = generator.choice([1, 1, -1], len(log))
    for name, part in (("1", log[:100]), ("2", log[log.date >= 2]), ("3", log[log.date <= 3])):
        part.reset_index(drop=True).to_csv(tmp_path / f"orders{name}.csv")
    parts, whole = mf.load_dataset(tmp_path / "orders*.csv"), mf.load_dataset(log)
    assert len(parts.interactions) == len(log)
    assert named_splits(parts) == named_splits(whole)
    assert History.of(parts).fading_counts(0).equal(History.of(whole).fading_counts(0))


@pytest.mark.parametrize("shards", [2, 7])
@pytest.mark.parametrize("days", [1, 20, 10**6])
def test_shards_keep_the_rows_that_are_equal_by_chance(tmp_path, shards, days):
    generator = np.random.default_rng(0)
    log = pd.DataFrame(
        generator.integers([90, 90, days], size=(600, 3)), columns=["user", "item", "date"]
    )
    twice = log.sort_values("date")[50:550:5]
    log = pd.concat([log, twice]).sample(frac=1, random_state=0)
    for shard in range(shards):
        log[shard::shards].to_csv(tmp_path / f"part{shard}.csv", index=False)
    assert len(mf.load_dataset(tmp_path).interactions) == len(log)


def test_an_export_that_ends_early_in_a_day_overlaps_the_next_in_any_format(tmp_path):
    days = pd.to_datetime("2024-01-01") + pd.to_timedelta(np.arange(100) // 20, "D")
    log = pd.DataFrame({"user": np.arange(100) % 13, "item": np.arange(100) % 17, "date": days})
    log[:43].astype({"user": float}).to_csv(tmp_path / "first.csv", index=False)
    duckdb.from_df(log[40:]).write_parquet(str(tmp_path / "second.parquet"))
    assert len(mf.load_dataset([*tmp_path.glob("*.*")]).interactions) == len(log)


def test_a_backdated_row_hides_no_overlap(tmp_path):
    log = pd.DataFrame({"user": np.arange(600) % 47, "item": np.arange(600) % 53, "rating": 5})
    log["date"] = 100 + np.arange(600) // 10
    for part, old_date in enumerate([90, 95, 80, 85]):
        late = log[:1].assign(user=100 + part, date=old_date)
        rows = pd.concat([log[150 * part : 150 * part + 170], late])
        rows.astype({"rating": [int, float][part % 2]}).to_csv(
            tmp_path / f"{part}.csv", index=False
        )
    assert len(mf.load_dataset(tmp_path).interactions) == len(log) + 4


@pytest.mark.parametrize("rows_per_date", [1, 10])
def test_extracts_and_a_shared_last_row_count_once(tmp_path, rows_per_date):
    numbers = np.arange(1200)
    log = pd.DataFrame(
        {"user": numbers % 47, "item": numbers % 53, "date": numbers // rows_per_date}
    )
    other_shop = log.assign(user=log.user + 100)
    for name, part in enumerate([log[100:200], log[500:600], log[:1001], log[1000:], other_shop]):
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    assert len(mf.load_dataset(tmp_path).interactions) == 2 * len(log)


def test_order_numbers_show_an_overlap_of_any_size(tmp_path):
    log = orders(*ROWS, columns="user,item,date").assign(date=1, order_id=range(len(ROWS)))
    log[:21].to_csv(tmp_path / "1.csv", index=False)
    log[20:].to_csv(tmp_path / "2.csv", index=False)
    assert len(mf.load_dataset(tmp_path).interactions) == len(log)


def test_a_refund_finds_its_order_among_ids_that_were_floats(tmp_path):
    paid = orders(
        (1, 7, 1, "paid", 50), (2, 7, 1, "paid", 51), columns="user,item,date,status,order_id"
    )
    refund = paid[:1].assign(date=2, status="refunded")
    paid.to_csv(tmp_path / "1.csv", index=False)
    refund.astype(dict.fromkeys(["user", "item", "order_id"], float)).to_csv(
        tmp_path / "2.csv", index=False
    )
    assert likes(mf.load_dataset(tmp_path)) == {("2", "7")}


def test_refunds_with_numbers_of_their_own_get_a_warning(warned, said):
    paid = orders(*ROWS, columns="user,item,date").assign(status="paid")

    def load(refunds):
        log = pd.concat([paid, refunds.assign(status="refunded", date=999)])
        return mf.load_dataset(log.assign(order_ref=range(len(log))))

    load(paid[:9].assign(item="other"))
    assert "numbers of their own" not in warned()
    assert "not used" not in said()
    load(paid[:9])
    assert "numbers of their own" in warned()


def test_a_given_split_keeps_a_row_that_two_of_its_files_have(tmp_path):
    for name in ("train", "test"):
        orders(*ROWS, columns="user,item,date").to_csv(tmp_path / f"{name}.csv", index=False)
    assert len(mf.load_dataset(tmp_path).interactions) == 2 * len(ROWS)


def test_a_shopify_product_with_no_sku_keeps_its_title(tmp_path):
    items = pd.DataFrame({"Handle": ITEMS, "Title": "Mug", "Variant SKU": ["MUG", *[None] * 7]})
    assert len(mf.load_dataset(plain_log(tmp_path), items=items, item_id="Handle").titles) == 8


def test_a_name_beside_a_line_items_quantity_is_no_shopify_export():
    log = orders(
        ("a", "x", "Mug", 1), (None, "x", "Mug", 1), columns="user,item,name,line_item_quantity"
    )
    assert len(mf.load_dataset(log).interactions) == 1


def test_undated_files_may_hold_the_same_purchase_twice(tmp_path):
    log = plain_log(tmp_path)
    again = write(tmp_path / "again.csv", log.read_text().splitlines())
    assert len(mf.load_dataset([log, again]).interactions) == 2 * len(ROWS)


def test_guests(warned):
    users = [*range(1, 30), *["(not set)"] * 9]
    assert len(mf.load_dataset(pd.DataFrame({"user": users, "item": "x"})).user_ids) == 29
    assert "guests, leave it blank" not in warned()
    mf.load_dataset(pd.DataFrame({"user": [*range(1, 30), *[0] * 29], "item": "x"}))
    assert 'The user "0" has 50% of the rows' in warned()


def test_ids_that_were_rounded_with_a_decimal_comma(tmp_path):
    log = csv_log(tmp_path / "log.csv", "user;item", lambda u, i, d: f"{u};4,00{i}E+12")
    with pytest.raises(ValueError, match="have been rounded"):
        mf.load_dataset(log)


@pytest.mark.parametrize("spelling", ["%d. %m. %Y", "%a, %d %b %Y 10:00:00 +0100"])
def test_more_dates_under_an_unusual_heading(tmp_path, spelling):
    log = csv_log(
        tmp_path / "log.csv", "user;item;placed", lambda u, i, d: f"{u};{i};{day(d, spelling)}"
    )
    assert_split_by_day(mf.load_dataset(log))


def test_dates_in_another_language_are_not_passed_over(tmp_path):
    log = csv_log(
        tmp_path / "log.csv", "user;item;Kauf", lambda u, i, d: f"{u};{i};{1 + d % 28}. Mär 2024"
    )
    with pytest.raises(ValueError, match="cannot read the date"):
        mf.load_dataset(log)


def test_a_sheet_for_each_year_is_refused(tmp_path):
    book = openpyxl.Workbook()
    for year in ("2023", "2024"):
        sheet = book.create_sheet(year)
        sheet.append(["user", "item", "date" if year == "2023" else "Date"])
    for row in ROWS:
        book["2024"].append(row)
    book.save(tmp_path / "log.xlsx")
    assert_split_by_day(mf.load_dataset(tmp_path / "log.xlsx"))
    book["2023"].append(ROWS[0])
    book.save(tmp_path / "log.xlsx")
    with pytest.raises(ValueError, match='"2023" and "2024" have the same columns'):
        mf.load_dataset(tmp_path / "log.xlsx")
    book["2023"].sheet_state = "hidden"
    book.save(tmp_path / "log.xlsx")
    assert_split_by_day(mf.load_dataset(tmp_path / "log.xlsx"))


def test_pandas_split_json(tmp_path):
    orders(*ROWS, columns="user,item,date").to_json(tmp_path / "log.json", orient="split")
    assert_split_by_day(mf.load_dataset(tmp_path / "log.json"))


def test_indented_json_in_a_file_with_no_suffix(tmp_path):
    orders(*ROWS, columns="user,item,date").to_json(tmp_path / "log", orient="records", indent=2)
    assert_split_by_day(mf.load_dataset(tmp_path / "log"))


def test_an_id_column_that_matches_better_is_not_passed_over(tmp_path):
    items = pd.DataFrame({"ID": ITEMS, "SKU": range(202, 210), "name": ITEMS})
    with pytest.raises(ValueError, match=r'"SKU" has 6 .* "ID" has 8.*item_id'):
        mf.load_dataset(plain_log(tmp_path), items=items)
    titles = mf.load_dataset(plain_log(tmp_path), items=items, item_id="ID").titles
    assert titles == {item: item for item in ITEMS}
    named_as_in_the_log = items.rename(columns={"SKU": "item"})
    assert mf.load_dataset(plain_log(tmp_path), items=named_as_in_the_log).titles["202"] == "200"
    with pytest.raises(ValueError, match='"item" has 2 '):
        mf.load_dataset(plain_log(tmp_path), items=named_as_in_the_log.assign(item=range(206, 214)))


@pytest.mark.parametrize("source", ["items", "features"])
def test_a_file_that_has_lost_leading_zeros(tmp_path, source):
    log = csv_log(tmp_path / "log.csv", "user,item", lambda u, i, d: f"{u},{'0' * (i < 203)}{i}")
    table = pd.DataFrame({"item": ITEMS, "x": 1.5})
    with pytest.raises(ValueError, match="leading zeros, such as 0200 and 200"):
        mf.load_dataset(log, **{source: table if source == "items" else {"text": table}})


def test_items_that_no_filter_can_offer_are_counted(tmp_path, warned):
    items = pd.DataFrame({"item": ITEMS[2:], "stock": "yes"})
    mf.load_dataset(plain_log(tmp_path), items=items, keep_column="stock")
    assert "lacks 2 of the log's items" in warned()


def test_item_cells(tmp_path):
    rows = [
        "item,name,brand",
        "200,Bag,acme",
        "200,Umhängetasche aus Leder,",
        "201,NULL,NULL",
        "202,NULL,NULL",
        "202,<b>Salt</b> &amp; pepper,",
    ]
    items = write(tmp_path / "items.csv", rows)
    data = mf.load_dataset(plain_log(tmp_path), items=items, entity="brand")
    assert data.titles == {"200": "Bag", "202": "Salt & pepper"}
    assert data.entities[0].tolist() == [0]


def test_only_numbers_of_a_vector_are_its_dimensions(tmp_path):
    table = pd.DataFrame({"Unnamed: 0.1": 7, "id": range(8), "sku": ITEMS, "a": 1.0, "video": 2})
    data = mf.load_dataset(plain_log(tmp_path), features={"text": table})
    assert data.modalities["text"].features.tolist() == [[1, 2]] * 8


def test_a_kind_of_item_may_head_names_ids_or_a_dimension(tmp_path):
    shares = np.arange(1, 9) / 8
    table = pd.DataFrame({"book": shares, "id": ITEMS, "artist": "Ann", "product": range(8)})
    for vectors in (table[["book", "id"]], table.rename(columns={"id": "item_id"})):
        data = mf.load_dataset(plain_log(tmp_path), features={"text": vectors})
        assert data.modalities["text"].features[:, 0].tolist() == shares.tolist()
        assert data.modalities["text"].features.shape[1] == 1


def test_a_column_of_vectors_may_be_called_video(tmp_path):
    table = pd.DataFrame({"sku": ITEMS, "artist": "Ann", "video": [[1.0, 2.0]] * 8})
    data = mf.load_dataset(plain_log(tmp_path), features={"text": table})
    assert data.modalities["text"].features.tolist() == [[1, 2]] * 8


def test_every_level_of_a_grouped_log_counts():
    log = orders(
        ("a", "x", "buy"), ("b", "x", "buy"), ("b", "x", "refund"), columns="user,item,event"
    )
    grouped = log.assign(price=1).groupby(["user", "item", "event"]).sum()
    assert likes(mf.load_dataset(grouped)) == {("a", "x")}
    assert likes(
        mf.load_dataset(log.set_index(pd.period_range("2024", periods=3, name="date")))
    ) == {("a", "x")}


def test_a_dataframes_index_and_numpys_numbers():
    log = orders(*ROWS, columns="user,item,date").assign(rating=5)
    vectors = pd.DataFrame({"item": ITEMS, "a": 1.0}).set_index("item")
    numbers = {"core": 1, "min_rating": 4, "split_seed": 2}
    plain = mf.load_dataset(log, features={"text": vectors.reset_index()}, **numbers)
    numbers = {name: np.int64(number) for name, number in numbers.items()}
    data = mf.load_dataset(log.set_index(["user", "date"]), features={"text": vectors}, **numbers)
    assert_split_by_day(data)
    assert data.fingerprint() == plain.fingerprint()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<p>W<b>a</b>rm<br>light</p><style>p {top: 0}</style><li>5 &lt; 6", "Warm light 5 < 6"),
        ('<img src="a.png">', ""),
        ("for ages <3  and >1, R&D", "for ages <3  and >1, R&D"),
    ],
)
def test_markup(text, words):
    assert without_markup(text) == words
