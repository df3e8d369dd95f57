import collections

import numpy as np
import pandas as pd
import pytest

import mmrec_fast as mf
from mmrec_fast.data.history import likes_between
from mmrec_fast.data.likes import scale_middle
from mmrec_fast.data.splits import merge_splits
from python_tests.data.logs import PAIRS, ROWS, write
from python_tests.helpers import named_splits


def load(rows, *columns, **options):
    return mf.load_dataset(pd.DataFrame(rows, columns=["user", "item", *columns]), **options)


def test_the_random_split_follows_the_protocol():
    rows = [(count, item) for count in (1, 2, 3, 9, 10, 30) for item in range(count)]
    splits = named_splits(load(rows))
    sizes = {
        name: collections.Counter(int(user) for user, _ in pairs) for name, pairs in splits.items()
    }
    assert sizes["train"] == {1: 1, 2: 1, 3: 1, 9: 7, 10: 8, 30: 24}
    assert sizes["valid"] == {3: 1, 9: 1, 10: 1, 30: 3}
    assert sizes["test"] == {2: 1, 3: 1, 9: 1, 10: 1, 30: 3}
    assert named_splits(load(rows[::-1] * 2)) == splits != named_splits(load(rows, split_seed=1))


def test_repeats_keep_the_latest_rating_and_the_date_of_the_first_like():
    rows = [("a", "soured", 5, 1), ("a", "soured", 1, 9), ("a", "soured", None, 10)]
    rows += [
        ("a", "grew", 1, 2),
        ("a", "grew", 5, 99),
        ("a", "first", 4, 5),
        ("a", "first", 4, 100),
    ]
    splits = named_splits(load([*rows, ("a", "middle", 4, 6)], "rating", "time", split="last"))
    assert [item for pairs in splits.values() for _, item in pairs] == [
        "first",
        "middle",
        "grew",
        "soured",
    ]


@pytest.mark.parametrize(("column", "good", "bad"), [("rating", 5, 1), ("quantity", 1, -1)])
def test_no_training_pair_depends_on_a_later_row(column, good, bad):
    rows = [(user, item, good, day) for user, item, day in ROWS]
    rows += [
        (1, "grew", bad, 0),
        (1, "soured", good, 0),
        (1, "grew", good, 99),
        (1, "soured", bad, 99),
    ]
    data = load(rows, column, "time")
    splits = named_splits(data)
    assert {("1", "soured"), ("1", "grew")} & splits["train"] == {("1", "soured")}
    assert ("1", "grew") in splits["test"]
    assert named_splits(merge_splits(data))["train"] == PAIRS | {("1", "grew")}


def test_a_rating_is_dated_by_its_own_row():
    rows = [(user, item, 1 + day % 5, day) for user, item, day in ROWS]
    data = load(
        [*rows, (1, "x", 1, 0), (1, "x", 5, 99)], "rating", "time", split="time", protocol="ratings"
    )
    assert ("1", "x") in named_splits(data)["test"]


def test_a_log_of_few_dates_is_still_cut_by_date():
    data = load([(user, item, day // 9) for user, item, day in ROWS if day < 27], "time")
    assert (data.split, [data.counts[n] for n in ("train", "valid", "test")]) == ("time", [9, 9, 9])


def test_users_who_never_overlap_in_time_are_cut_one_by_one(said):
    data = load(
        [(user, item, 10 * user + item) for user in range(10) for item in range(10)], "time"
    )
    assert named_splits(data)["test"] == {(str(user), "9") for user in range(10)}
    assert "each user's rows" in said()
    assert data.split == "user-time"


def test_a_given_split_is_taken_as_it_is():
    rows = [("a", "x", 1, "Train"), ("a", "y", 5, "val"), ("a", "x", 5, "test")]
    splits = named_splits(load(rows, "rating", "split"))
    assert list(splits.values()) == [{("a", "x")}, {("a", "y")}, {("a", "x")}, set()]
    assert load(rows, "rating", "split", split="random").split == "random"


@pytest.mark.parametrize(
    ("ratings", "disliked"),
    [
        ([1, 2, 3, 5], [1, 2]),
        ([4, 5], []),
        ([0.5, 2.5, 3, 5], [0.5, 2.5]),
        ([1, 5, 6, 10], [1, 5]),
        ([0, 1], [0]),
        ([-1, 1], [-1]),
        ([1, 1], []),
        ([1, 7, 3000], []),
    ],
)
def test_the_middle_of_the_scale(ratings, disliked):
    assert [r for r in ratings if r < scale_middle(np.array(ratings, float))] == disliked


def test_the_core_is_peeled_to_the_end(said):
    square = [(user, item) for user in "ab" for item in "xy"]
    data = load([*square, ("c", "x"), ("c", "z"), ("d", "z")], core=2)
    assert set().union(*named_splits(data).values()) == set(square)
    assert "Dropped 3 rows, 2 users and 1 items outside the 2-core" in said()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"core": 5}, "leaves nothing"),
        ({"split": "time"}, "needs dates"),
        ({"split": "x"}, "one of auto"),
        ({"split": "cold"}, "needs item features"),
        ({"min_rating": 3}, "needs ratings"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        load([("a", "x")], **options)


def test_one_wild_rating_does_not_set_the_scale():
    with pytest.raises(ValueError, match=r"go up to 99.*min_rating"):
        load([("a", item, 1 + item % 5) for item in range(100)] + [("b", 0, 99)], "rating")


@pytest.mark.parametrize("seed", range(3))
def test_a_merged_given_split_judges_each_pair_by_all_its_rows(seed):
    generator = np.random.default_rng(seed)
    users, items = generator.integers(12, size=(2, 400))
    log = pd.DataFrame({"user": users, "item": items, "time": range(400)})
    log["quantity"] = generator.choice([1, 2, -1, -2], 400)
    merged = merge_splits(mf.load_dataset(log.assign(split=log.time // 140)))
    assert named_splits(merged) == named_splits(merge_splits(mf.load_dataset(log)))
    assert merged.counts["train"] == len(named_splits(merged)["train"])


def test_merged_ratings_of_a_given_split_keep_the_latest_verdict():
    rows = [(user, item, 1 + 4 * (day % 2), day, "train") for user, item, day in ROWS]
    rows += [(1, "soured", 5, 0, "train"), (1, "soured", 1, 99, "test")]
    data = load(rows, "rating", "time", "split", protocol="ratings", min_rating=3)
    splits = named_splits(merge_splits(data))
    assert [name for name in splits if ("1", "soured") in splits[name]] == ["train_dislikes"]


def test_fractions_that_are_returned_in_full():
    bought = np.random.default_rng(0).integers(1, 3000, (200, 2))
    rows = [(user, "kept", 1, 0) for user in range(200)]
    for user, (first, second) in enumerate(bought):
        tenths = [first, second, -first - second + user % 2]
        rows += [(user, "cloth", f"{n / 10:.1f}", day) for day, n in enumerate(tenths)]
    seen = named_splits(load(rows, "quantity", "time", split="random"))["seen"]
    assert seen == {(str(user), "cloth") for user in range(0, 200, 2)}


def test_a_purchase_that_is_returned_within_its_period_is_no_repeat():
    rows = [(user, item, 1, day) for user, item, day in ROWS]
    rows += [(1, item, 1, day) for item in ("kept", "returned") for day in (0, 50)]
    data = load([*rows, (1, "returned", -1, 51)], "quantity", "time")
    items = likes_between(data, 50, np.inf)[1].tolist()
    assert [data.item_ids[item] for item in items] == ["kept"]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,200", "2.5", "7"], [1200, 2.5, 7]),
        (["1,200", "1,000,000", "7"], [1200, 1e6, 7]),
        (["1,200.50", "7"], [1200.5, 7]),
        (["1,200", "2,5", "7"], [1.2, 2.5, 7]),
        (["1,200", "0,250", "7"], [1.2, 0.25, 7]),
        (["1,200", "7,000"], [1.2, 7]),
        (["1.200", "2,5", "1.200,5"], [1200, 2.5, 1200.5]),
        (["1.125", "7"], [1.125, 7]),
        (["1.200", "7.000"], [1.2, 7]),
        (["1.200", "1.000.000", "7"], [1200, 1e6, 7]),
        (["1.5", "2,5"], [1.5, 2.5]),
    ],
)
@pytest.mark.parametrize("column", ["quantity", "weight"])
def test_decimal_marks_and_thousands(cells, numbers, column):
    rows = [(1, item, cell) for item, cell in enumerate(cells)]
    read = load(rows, "amount", **{f"{column}_column": "amount"}).interactions
    assert (read.weights if column == "weight" else read.quantities) == pytest.approx(numbers)


def test_a_row_of_totals_raises_no_doubt(tmp_path):
    log = write(tmp_path / "a.csv", ["user,item,quantity", "1,a,7", "1,a,-1", ',,"12,345"'])
    assert mf.load_dataset(log).counts["train"] == 1


@pytest.mark.parametrize(
    ("last", "is_kept"),
    [
        ("Total,6,24", False),
        ("Grand total:,6,24.0", False),
        (',Subtotal,"2,400"', False),
        (",1 Total,7", False),
        ("Total,4,9", True),  # its label alone says so
        ("d,6,24", True),  # and here its numbers alone
    ],
)
def test_a_row_of_totals_is_no_interaction(tmp_path, last, is_kept):
    rows = ["Total Recall,1,7", "b,2,8", "c,3,", "e,NULL,9", last]
    log = write(tmp_path / "a.csv", ["note,user,item", *rows])
    assert len(mf.load_dataset(log).interactions) == 2 + is_kept


def test_a_user_may_be_called_sum(tmp_path):
    log = write(tmp_path / "a.csv", ["user,item", "ann,7", "2,8", "Sum,9"])
    assert "Sum" in mf.load_dataset(log).user_ids


def test_a_row_of_totals_hides_no_returns(tmp_path):
    rows = ["1,7,1", "1,8,0", "2,8,1", "2,9,0", "3,7,0", "Total,39,2"]
    log = write(tmp_path / "a.csv", ["user,item,returned", *rows])
    assert mf.load_dataset(log).counts["seen"] == 2


def test_each_file_has_marks_of_its_own(tmp_path):
    first = write(tmp_path / "a.csv", ["user,item,quantity", "1,a,1.125"])
    second = write(tmp_path / "b.csv", ["user;item;quantity", "1;b;2,5"])
    assert mf.load_dataset([first, second]).interactions.quantities.tolist() == [1.125, 2.5]


@pytest.mark.parametrize("cell", ["1,200", "1.200"])
def test_a_mark_that_could_be_either_is_refused_where_it_matters(cell):
    rows = [(1, "a", cell), (1, "b", "7")]
    assert load(rows, "quantity").counts["items"] == 2
    for more, options in (([(1, "a", "-10")], {}), ([], {"weight_column": "quantity"})):
        with pytest.raises(ValueError, match=f'"{cell}", the .* could mark decimals or thousands'):
            load(rows + more, "quantity", **options)


@pytest.mark.parametrize(
    ("events", "is_like"),
    [
        ([("view", None)], True),
        ([("add_to_cart", 1), ("purchase", 1), ("refund", 1)], False),
        ([("Add to cart", 2), ("purchase", 2), ("refund", 1)], True),
        ([("purchase", None), ("refund", None), ("page_view", None)], False),
        ([("purchase", None), ("refund", None), ("view_item_list", None)], False),
        ([("purchase", None), ("refund", None), ("delivered", None)], True),
        ([("purchase", None), ("refund", None), ("one_click_order", None)], True),
        ([("purchase", 9), ("refund", None), ("purchase", 5), ("refund", 1)], True),
        ([("purchase", 9), ("refund", None), ("purchase", 5), ("refund", 5)], False),
        ([("refund", 5), ("purchase", 3), ("refund", 1)], True),
        ([("refund", 5), ("purchase", 3), ("refund", 3)], False),
    ],
)
def test_only_a_purchase_makes_up_for_a_return(events, is_like):
    rows = [(1, "it", *event, day) for day, event in enumerate(events)]
    data = load([*rows, (1, "other", "purchase", 1, 0)], "event", "quantity", "time", split="last")
    assert named_splits(data)["seen"] == (set() if is_like else {("1", "it")})


@pytest.mark.parametrize("quantity", [0, -1])
@pytest.mark.parametrize(("rating", "is_like"), [(1, False), (5, True), (None, True)])
def test_a_low_rating_counts_in_a_row_that_buys_nothing(quantity, rating, is_like):
    rows = [(1, "it", 2, None, 0), (1, "it", quantity, rating, 1), (1, "other", 1, 4, 0)]
    data = load(rows, "quantity", "rating", "time", min_rating=3)
    assert named_splits(data)["seen"] == (set() if is_like else {("1", "it")})
