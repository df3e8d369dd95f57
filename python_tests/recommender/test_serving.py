import csv
import json

import duckdb
import numpy as np
import pandas as pd
import pytest
import torch

import mmrec_fast as mf
from python_tests.helpers import named_splits


@pytest.fixture
def rec(shop_run):
    return mf.load(shop_run)


def had(rec, user):
    return {
        item for pairs in named_splits(rec.run).values() for owner, item in pairs if owner == user
    }


def brute_force(rec, vector, keep):
    scores = (rec.item_embeddings.double() @ vector.double()).tolist()
    return [
        item
        for item in sorted(rec.item_ids, key=lambda i: -scores[rec.scorer.item_numbers[i]])
        if keep(item)
    ]


def test_recommend_is_the_inner_product_over_what_the_user_lacks(rec):
    users = rec.user_ids[5:25]
    top = rec.recommend(users, k=1000)
    for user, items, scores in zip(users, top.items, top.scores, strict=True):
        vector, theirs = rec.user_embeddings[rec.scorer.user_numbers[user]], had(rec, user)
        assert items == brute_force(rec, vector, lambda item, theirs=theirs: item not in theirs)
        assert scores[0] == pytest.approx(
            float(rec.item_embeddings[rec.scorer.item_numbers[items[0]]] @ vector), rel=1e-5
        )
    assert len(rec.recommend(users[0], 1000, include_seen=True).items[0]) == 83
    assert rec.recommend([]).items == []


def test_allow_and_deny(rec):
    user, allow, deny = "shopper-4", rec.item_ids[10:50], rec.item_ids[::3]
    wanted = set(allow) - set(deny) - had(rec, user)
    expected = brute_force(
        rec, rec.user_embeddings[rec.scorer.user_numbers[user]], wanted.__contains__
    )
    assert rec.recommend(user, 5, allow=allow, deny=deny).items == [expected[:5]]
    assert rec.recommend(user, allow=[]).items == [[]]


def test_a_user_with_no_like_gets_popular_items_and_is_told(rec, said):
    top = rec.recommend(["shopper-0", "grump"], 83)
    likes = [
        item for name, pairs in named_splits(rec.run).items() if name != "seen" for _, item in pairs
    ]
    assert top.popular == [False, True]
    assert top.scores[1] == sorted(
        (likes.count(item) for item in set(likes) - {"0000003"}), reverse=True
    )
    assert "popular" in said()
    assert rec.recommend_for([]).popular == [True]


def test_a_history_gives_nearly_its_users_recommendations(rec):
    overlaps = []
    for user in rec.user_ids[1:30]:
        history = had(rec, user)
        folded = rec.recommend_for(history).items[0]
        assert history.isdisjoint(folded)
        overlaps.append(len(set(folded) & set(rec.recommend(user).items[0])))
    assert np.mean(overlaps) > 6


def test_similar_and_unsold_items(rec):
    """The unsold items 80 to 82 have the features of items 0 to 2."""
    top = rec.similar(["0000080", "0000001"], 20)
    assert "0000000" in top.items[0][:5]
    assert "0000001" not in top.items[1]
    pair = rec.item_embeddings[[1, rec.scorer.item_numbers[top.items[1][0]]]]
    assert top.scores[1][0] == pytest.approx(float(torch.cosine_similarity(*pair, dim=0)), rel=1e-5)


def test_an_added_item_is_placed_as_an_unsold_one_was(rec, shop, tmp_path):
    before = mf.evaluate(rec)
    rec.recommend("shopper-0")
    rec.add_items(["fresh"], {"text": shop.modalities["text"].features[:1]}, titles=["Fresh"])
    rec.save(tmp_path / "run")
    for added in (rec, mf.load(tmp_path / "run")):
        torch.testing.assert_close(added.item_embeddings[83], added.item_embeddings[80])
        assert "fresh" in added.recommend("shopper-0", 100).items[0]
        assert (added.titles["fresh"], mf.evaluate(added)) == ("Fresh", before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rec: rec.recommend("nobody"), "no user 'nobody'"),
        (lambda rec: rec.recommend("grump", k=0), "k must be from 1"),
        (lambda rec: rec.recommend_for([3]), "no item '3' .*0000000"),
        (lambda rec: rec.add_items(["0000001"], {"text": np.ones((1, 32))}), "already in the run"),
        (
            lambda rec: rec.add_items(["a"], {"text": np.ones((1, 5))}),
            "32 wide, as in training, got 5",
        ),
        (lambda rec: rec.add_items(["a"], {"smell": np.ones((1, 5))}), "no modality 'smell'"),
        (
            lambda rec: rec.add_items(["a", "b"], {"text": np.eye(32)[:2] * [[1], [0]]}),
            "'b' has no content",
        ),
        (lambda rec: rec.add_items(["a"], texts=["hat"]), "not trained on raw texts"),
        (lambda rec: rec.add_items(["a"]), "need content"),
    ],
)
def test_bad_calls_change_nothing(rec, call, message):
    with pytest.raises(ValueError, match=message):
        call(rec)
    assert len(rec.item_ids) == len(rec.item_embeddings) == 83


def test_export(rec, tmp_path):
    rec.user_ids[1:3] = ["@home", "-5"]
    top = rec.recommend(rec.user_ids, 3)
    rec.export(tmp_path / "top.parquet", 3)
    rows = duckdb.read_parquet(str(tmp_path / "top.parquet")).fetchall()
    assert [row[:3] for row in rows] == [
        (user, rank, item)
        for user, items in zip(rec.user_ids, top.items, strict=True)
        for rank, item in enumerate(items, 1)
    ]
    rec.export(tmp_path / "top.csv", 3)
    with (tmp_path / "top.csv").open() as file:
        lines = list(csv.DictReader(file))
    assert [line["title"] for line in lines] == ["'" + rec.titles[row[2]] for row in rows]
    assert [(line["user"], line["popular"]) for line in lines[:9:3]] == [
        ("grump", "true"),
        ("'@home", "false"),
        ("-5", "false"),
    ]
    with pytest.raises(FileExistsError):
        rec.export(tmp_path / "top.csv")


def test_export_embeddings(rec, tmp_path):
    rec.export_embeddings(tmp_path)
    assert (np.load(tmp_path / "users.npy") == rec.user_embeddings[1:].numpy()).all()
    with (tmp_path / "items.csv").open() as file:
        ids, vectors = zip(*list(csv.reader(file))[1:], strict=True)
    assert list(ids) == rec.item_ids
    assert torch.equal(torch.tensor([*map(json.loads, vectors)]), rec.item_embeddings)
    assert [
        row[0] for row in duckdb.read_parquet(str(tmp_path / "users.parquet")).fetchall()
    ] == rec.user_ids[1:]


def test_a_newer_log_is_judged_on_the_runs_own_scale(rec):
    newer = pd.DataFrame({"user": "shopper-1", "item": ["0000081", "0000082"], "rating": 1})
    with pytest.raises(ValueError, match="no rating is 3 or more"):
        mf.evaluate(rec, newer)
    assert mf.evaluate(rec, newer, np.array([90]), min_rating=1)["new"]["recall@90"] == 1


@pytest.mark.parametrize(
    "titles",
    [
        pd.Series(["7", None], dtype="string"),
        pd.Series([7, None], dtype="Int64"),
        [np.str_("7"), np.float32("nan")],
        ["7", pd.NaT],
    ],
)
def test_new_items_take_pandas_blanks(rec, titles):
    rec.add_items(["a", "b"], {"text": np.ones((2, 32))}, titles=titles)
    assert [rec.titles.get(item) for item in "ab"] == ["7", None]


def test_a_kept_column_takes_arrays(shop_files):
    vectors = {"text": (["0000001", "0000002"], np.eye(2))}
    items = pd.DataFrame({"item": ["0000001", "0000002"], "tags": "old"})
    data = mf.load_dataset(
        shop_files / "orders.csv", items=items, keep_column="tags", features=vectors
    )
    rec = mf.fit("bpr", data, epochs=1)
    tags = [np.array(["red", "wool"]), np.array(["blue", "wool"])]
    rec.add_items(["a", "b"], {"text": np.eye(2)}, columns={"tags": tags})
    assert rec.recommend(rec.user_ids[1], filter={"tags": "red"}).items == [["a"]]


def test_exported_vectors_of_a_ratings_run_say_what_the_links_add(shop_files, tmp_path, warned):
    mf.fit("itemknn", shop_files / "orders.csv", protocol="ratings").export_embeddings(tmp_path)
    assert "Validation AUC is" in warned()
