"""Unknown IDs, filters, diversity, reasons, and a known user's later clicks."""

import io
import random

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmrec_fast as mf
from mmrec_fast.data.catalogue import Pictures
from mmrec_fast.data.features.thumbnails import thumbnails
from mmrec_fast.data.shop import generate_shop
from mmrec_fast.data.shop_catalogue import with_catalogue
from mmrec_fast.ops.topk import topk_among
from python_tests import twins
from python_tests.cli.test_commands import run
from python_tests.helpers import (
    assert_same_ranking,
    random_graph,
    whole_score,
    with_dislikes,
    write_csv,
)
from python_tests.training.dated_log import QUICK, dated_log


@pytest.fixture(scope="module")
def rec():
    shop = with_catalogue(generate_shop(users=400, items=240))
    rec = mf.fit("smoothgcn", shop, width=16, epochs=12, table_decay=1, device="cpu")
    assert rec.run.terms.links
    return rec


@pytest.fixture(scope="module")
def dated():
    rec = mf.fit(
        "smoothgcn", dated_log(), width=8, epochs=4, table_decay=1, half_life=0, device="cpu"
    )
    assert rec.run.terms.extra_columns
    return rec


def history_of(rec, user):
    return [rec.item_ids[item] for item in rec.scorer.history_of(rec.user_ids.index(user))[0]]


@given(st.integers(1, 40), st.integers(1, 300), st.integers(1, 40), st.floats(0, 1))
def test_a_scan_of_offered_rows_is_exact(count, items, width, share):
    queries, table, offered = (
        torch.randn(count, width),
        torch.randn(items, width),
        torch.rand(items) < share,
    )
    table[::7] = table[0].clone()
    (exclude, mask), rows = random_graph(9, items, 60, "cpu"), torch.randint(9, (count,))
    expected = twins.topk(queries.double(), table.double(), 6, (mask[rows] != 0) | ~offered)
    assert_same_ranking(topk_among(queries, table, 6, offered, exclude, rows), expected)


def test_many_queries_take_a_copy_and_give_the_same_lists():
    queries, table, offered = torch.randn(1100, 5), torch.randn(50, 5), torch.rand(50) < 0.5
    (exclude, mask), rows = random_graph(9, 50, 60, "cpu"), torch.randint(9, (1100,))
    expected = twins.topk(queries.double(), table.double(), 30, (mask[rows] != 0) | ~offered)
    assert_same_ranking(topk_among(queries, table, 30, offered, exclude, rows), expected)


def test_a_filter_is_the_whole_score_of_the_matching_items(rec, monkeypatch):
    monkeypatch.setattr("mmrec_fast._runtime.index_map.IndexMap.select", None)  # which would copy
    scores = whole_score(rec).index_put(rec.scorer.seen.edges(), torch.tensor(-torch.inf))
    wanted = {"Category": ["TENT", "ｌａｍｐ "], "style": "retro"}
    matches = torch.tensor([item.startswith(("retro-tent", "retro-lamp")) for item in rec.item_ids])
    got = rec.recommend(rec.user_ids[:30], 4, filter=wanted)
    expected = twins.best_first(scores[:30].masked_fill(~matches, -torch.inf), 4)[1]
    assert got.items == [[rec.item_ids[item] for item in row if item >= 0] for row in expected]
    assert all(
        "-pan-" in item
        for item in rec.similar(rec.item_ids[0], filter={"category": "pan"}).items[0]
    )
    assert rec.recommend("shopper-0", filter={"category": "yacht"}).items == [[]]
    with pytest.raises(ValueError, match=r"no column 'colour'\. It has: category, style"):
        rec.recommend("shopper-0", filter={"colour": "red"})


def test_unknown_items_are_skipped_and_counted(rec, warned):
    known, odd = rec.item_ids[:40], ["gone", "new"]
    clean = rec.recommend_for(known[:3], allow=known, deny=known[5:9])
    got = rec.recommend_for(
        [*known[:3], "gone"], allow=known + odd, deny=odd + known[5:9], dislikes=odd
    )
    assert (got.items, got.scores) == (clean.items, clean.scores)
    assert (clean.skipped, got.skipped) == (
        {},
        {"allow": 2, "deny": 2, "history": 1, "dislikes": 2},
    )
    assert "Left out 2 unknown items of allow" in warned()
    for name in ("allow", "deny", "history"):
        with pytest.raises(ValueError, match=f"no item 'gone'.*none of {name} is known"):
            rec.recommend_for(**{"history": known[:1], name: odd})
    assert rec.recommend("shopper-1", history=odd).items == rec.recommend("shopper-1").items
    assert rec.recommend(rec.user_ids[:2], history=None) == rec.recommend(
        rec.user_ids[:2], history=[]
    )


def test_a_batch_can_give_an_unknown_user_the_trending_items(dated, tmp_path):
    dated.save(tmp_path / "run")
    rec, user = mf.load(tmp_path / "run"), dated.user_ids[0]
    with pytest.raises(ValueError, match=r"no user 'nobody'.*unknown_users"):
        rec.recommend([user, "nobody"])
    got = rec.recommend(["nobody", user], 5, unknown_users="trending", explain=True)
    assert (got.popular, got.queries) == ([True, False], ["nobody", user])
    assert (got.items[1], got.because[0]) == (rec.recommend(user, 5).items[0], [[]] * 5)
    log = dated_log()
    latest = (
        log[log.iloc[:, 2] > log.iloc[:, 2].quantile(0.95)].iloc[:, 1].astype(str).value_counts()
    )
    all_time = log.iloc[:, 1].astype(str).value_counts().index[:5]
    assert latest.reindex(got.items[0]).sum() > latest.reindex(all_time).sum()


def test_a_known_user_and_todays_clicks(rec):
    moved = kept = kept_by_clicks_alone = 0
    for user in rec.user_ids[:20]:
        own = history_of(rec, user)
        kind = next(
            k
            for k in ("tent", "lamp", "pan", "novel", "scarf", "drill", "boots")
            if k not in str(own)
        )
        clicks = [item for item in rec.item_ids if kind in item][:4]
        before, after = (
            rec.recommend(user, 20, deny=clicks, history=h).items[0] for h in ((), clicks)
        )
        moved += sum(kind in item for item in after) > sum(kind in item for item in before)
        assert not {*own, *clicks} & {*rec.recommend(user, 240, history=clicks).items[0]}
        kept += len({*after} & {*before})
        kept_by_clicks_alone += len({*rec.recommend_for(clicks, 20).items[0]} & {*before})
    assert moved >= 14
    assert kept > 2 * kept_by_clicks_alone
    stranger = rec.recommend("nobody", history=clicks, unknown_users="trending")
    assert (stranger.items, stranger.popular) == (rec.recommend_for(clicks).items, [False])
    with pytest.raises(ValueError, match="a history belongs to one user"):
        rec.recommend(rec.user_ids[:2], history=clicks)


@pytest.mark.parametrize("model", ["itemknn", "smoothgcn"])
def test_later_clicks_leave_a_users_weights_and_baskets_as_they_were(model):
    log = dated_log().assign(time=lambda x: x.time // 200, amount=lambda x: 1 + x.index % 5)
    settings = QUICK if model == "smoothgcn" else {}
    rec = mf.fit(model, mf.load_dataset(log, weight_column="amount"), **settings)
    assert rec.run.terms.links
    for user in rec.user_ids[:30]:
        masked, disliked = rec.recommend(user, deny="3"), rec.recommend(user, dislikes="3")
        assert disliked.scores[0] == pytest.approx(masked.scores[0], rel=1e-5)


def test_a_click_joins_the_likes_of_a_user_who_was_never_trained():
    log = dated_log().drop(columns="time").drop_duplicates()
    rec = mf.fit("itemknn", log.assign(split=np.where(log.user < 20, "test", "train")))
    own = history_of(rec, "3")
    assert rec.recommend("3", history="100").items == rec.recommend_for([*own, "100"]).items


def test_a_later_click_is_one_more_step_of_the_mean_weight():
    log = dated_log().assign(time=lambda x: x.time // 200, amount=50)
    rec = mf.fit("itemknn", mf.load_dataset(log, weight_column="amount"))
    user, decay = rec.user_ids[0], rec.run.terms.history_decay
    click = next(item for item in rec.item_ids if item not in history_of(rec, user))
    clicked, before, alone = (
        dict(zip(top.items[0], top.scores[0], strict=True))
        for top in (
            rec.recommend(user, 150, history=click),
            rec.recommend(user, 150),
            rec.recommend_for(click, 150),
        )
    )
    expected = {item: decay * before[item] + alone[item] for item in clicked}
    assert clicked == pytest.approx(expected, abs=1e-4)
    unweighted = mf.fit("itemknn", log.drop(columns="amount")).recommend_for(click)
    assert max(alone.values()) > 10 * unweighted.scores[0][0]


def test_diversity_trades_score_for_variety(rec):
    def kinds_and_scores(diversity):
        got = rec.recommend(rec.user_ids[:50], 8, diversity=diversity)
        assert [row[0] for row in got.items] == [
            row[0] for row in rec.recommend(rec.user_ids[:50], 1).items
        ]
        assert all(len({*row}) == 8 for row in got.items)
        return np.mean([len({item.split("-")[1] for item in row}) for row in got.items]), np.mean(
            got.scores
        )

    kinds, scores = zip(*map(kinds_and_scores, (0, 0.5, 0.9)), strict=True)
    assert kinds[0] + 0.5 < kinds[1] < kinds[2]
    assert scores[0] > scores[1] > scores[2]
    few = rec.recommend("shopper-0", 8, allow=rec.item_ids[:3], include_seen=True, diversity=1)
    assert sorted(few.items[0]) == sorted(rec.item_ids[:3])
    assert rec.recommend("shopper-0", allow=[], diversity=0.5).items == [[]]


@pytest.fixture(scope="module")
def crmman(shop):
    return mf.fit("crmman", with_dislikes(shop), width=8, epochs=2, batch_size=32, device="cpu")


@pytest.mark.parametrize("name", ["rec", "dated", "crmman"])
def test_taking_out_the_reasons_lowers_a_score_more_than_taking_out_others(name, request):
    rec, draw, margins = request.getfixturevalue(name), random.Random(0), []

    def score(history, item):
        return rec.recommend_for(history, 1, allow=[item]).scores[0][0]

    for user in rec.user_ids[:40]:
        history, got = history_of(rec, user), rec.recommend(user, 2, explain=True)
        for item, reasons in zip(got.items[0], got.because[0], strict=True):
            others = [other for other in history if other not in reasons]
            assert {*reasons} <= {*history}
            if reasons and len(others) >= len(reasons):
                left_out = (reasons, draw.sample(others, len(reasons)))
                without = [score([x for x in history if x not in gone], item) for gone in left_out]
                margins.append(without[1] - without[0])
    assert len(margins) > 30
    assert np.mean(np.array(margins) > 0) > 0.9


@pytest.mark.parametrize("name", ["rec", "crmman"])
def test_a_long_history_is_explained_in_blocks_with_the_same_reasons(name, request, monkeypatch):
    rec = request.getfixturevalue(name)
    whole = rec.recommend_for(rec.item_ids[:12], explain=True).because
    monkeypatch.setattr("mmrec_fast.recommender.reasons._LIKES_AT_ONCE", 40)
    monkeypatch.setattr("mmrec_fast.ops.sparse_topk._ENTRIES_AT_ONCE", 40)
    assert rec.recommend_for(rec.item_ids[:12], explain=True).because == whole


def test_a_result_turns_into_a_data_frame(rec):
    got = rec.recommend(["shopper-2", "shopper-1"], 3, explain=True)
    frame = got.to_pandas()
    assert [*frame] == ["user", "rank", "item", "score", "title", "because", "popular"]
    assert frame.iloc[4].tolist()[:4] == ["shopper-1", 2, got.items[1][1], got.scores[1][1]]
    assert [*rec.similar([], 3).to_pandas()][:3] == ["item", "rank", "similar"]


def test_kept_columns_follow_additions_and_updates(shop_files, tmp_path, capsys):
    folder, vectors = tmp_path / "run", np.load(shop_files / "vectors.npz")["vectors"]
    rows = [
        (f"{n:07d}", f"no. {n}", ["Shoes|Sale", "hats", ""][n % 3], f"{n % 2}.0") for n in range(83)
    ]
    items = write_csv(tmp_path / "items.csv", [("sku", "title", "Tags", "size"), *rows])
    flags = (
        "--items",
        items,
        "--features",
        f"text={shop_files / 'vectors.npz'}",
        "--epochs",
        2,
        "--model",
        "vbpr",
    )
    kept = ("--keep-column", "tags:|", "--keep-column", "size")
    assert run(capsys, "train", shop_files / "orders.csv", *flags, *kept, "--out", folder)[0] == 0

    def offered(**wanted):
        return {
            *mf.load(folder).recommend("shopper-0", 99, include_seen=True, filter=wanted).items[0]
        }

    assert offered(tags="sale", size=1) == {f"{n:07d}" for n in range(3, 83, 6)}
    before = mf.load(folder)
    changes = write_csv(
        tmp_path / "changes.csv",
        [
            ("sku", "title", "tags"),
            ("0000003", "boot", "hats|new"),
            ("0000082", "", ""),
            ("x", "X", "new"),
        ],
    )
    np.savez(tmp_path / "new.npz", ids=["0000003", "0000082", "x"], vectors=vectors[40:43])
    words = ("add-items", folder, "--items", changes, "--features", f"text={tmp_path / 'new.npz'}")
    assert "Added 1 items" in run(capsys, *words)[1]
    assert offered(tags="new") == {"x"}
    assert "updated 3" in run(capsys, *words, "--update")[1]
    after = mf.load(folder)
    assert (offered(tags="new"), after.titles["0000003"], after.titles["0000082"]) == (
        {"x", "0000003"},
        "boot",
        "no. 82",
    )
    assert "0000003" in offered(size=1) - offered(tags="sale")
    # The trained item keeps its vector, and the one that was placed is placed again.
    assert (after.item_embeddings[:83] != before.item_embeddings).any(1).nonzero().tolist() == [
        [82]
    ]

    after.add_items("x", titles=["Y"], columns={"size": [[7, 8]]}, update=True)
    assert after.recommend("shopper-0", filter={"size": 8}).titles == [["Y"]]
    with pytest.raises(ValueError, match="update=True"):
        after.add_items("x", titles=["Z"])

    after.add_items(["x", "0000003"], titles={"0000003": "by ID"}, update=True)
    assert (after.titles["x"], after.titles["0000003"]) == ("Y", "by ID")
    after.add_items(["x", "0000003"], columns={"tags": {"x": "old"}}, update=True)
    assert after.recommend("shopper-0", include_seen=True, filter={"tags": "new"}).items == [
        ["0000003"]
    ]
    with pytest.raises(ValueError, match="no modality 'txet'"):
        after.add_items("0000003", {"txet": vectors[:1]}, update=True)
    with pytest.raises(ValueError, match="must name their modality"):
        after.add_items("y", vectors[:1])
    with pytest.raises(ValueError, match="item 'z' has no content"):
        after.add_items(["y", "z"], {"text": [vectors[0], None]})
    np.savez(tmp_path / "nulls.npz", ids=["", "NULL", "nan", "y"], vectors=vectors[:4])
    words = ("add-items", folder, "--features", f"text={tmp_path / 'nulls.npz'}")
    assert "Added 1 items" in run(capsys, *words)[1]
    words = ("export", folder, "--embeddings", tmp_path / "vectors", "--deny", "x")
    assert "change only the lists" in run(capsys, *words)[2]


def test_a_run_keeps_small_copies_of_its_pictures(tmp_path):
    image = pytest.importorskip("PIL.Image")
    image.new("RGB", (400, 200), "red").save(tmp_path / "a.png")
    (tmp_path / "b.png").write_text("not a picture")
    paths = {4: str(tmp_path / "a.png"), 1: str(tmp_path / "b.png"), 2: str(tmp_path / "none.png")}
    first = thumbnails(paths)
    assert ([*first], image.open(io.BytesIO(first[4])).size) == ([4], (96, 48))
    assert thumbnails(paths) == first
    image.new("RGB", (20, 30), "blue").save(tmp_path / "a.png")
    pictures = Pictures().updated(first).updated({0: thumbnails(paths)[4]})
    assert [image.open(io.BytesIO(pictures.file(n))).size for n in (0, 4)] == [(20, 30), (96, 48)]
    assert pictures.file(1) == pictures.file(9) == b""


def test_resume_does_not_keep_a_finished_runs_outdated_columns(tmp_path):
    def fit(stock, **keywords):
        items = pd.DataFrame({"item": range(50), "stock": stock})
        data = mf.load_dataset(dated_log(), items=items, keep_column="stock")
        rec = mf.fit("popularity", data, out=tmp_path / "run", resume=True, **keywords)
        return rec.recommend(rec.user_ids[0], 3, filter={"stock": "yes"}).items[0]

    assert fit("yes") == fit("yes") != []
    with pytest.raises(FileExistsError, match="kept columns"):
        fit("no")
    assert fit("no", overwrite=True) == []


def test_popularity_has_no_similar_items_and_no_reasons():
    rec = mf.fit("popularity", dated_log())
    with pytest.raises(ValueError, match="no item vectors"):
        rec.similar(rec.item_ids[0])
    assert rec.recommend(rec.user_ids[0], 2, explain=True).because == [[[], []]]


def test_an_export_of_no_rows_warns_and_replaces_no_file(rec, tmp_path, warned):
    rec.export(tmp_path / "some.csv")
    assert "no rows" not in warned()
    rec.export(tmp_path / "none.csv", allow=[])
    assert "none.csv has no rows" in warned()
    before = (tmp_path / "some.csv").read_bytes()
    with pytest.raises(ValueError, match="was not replaced"):
        rec.export(tmp_path / "some.csv", allow=[], overwrite=True)
    assert (tmp_path / "some.csv").read_bytes() == before


def test_added_items_are_read_as_the_runs_own_were(shop_files, tmp_path, capsys):
    data = mf.load_dataset(shop_files / "orders.csv", features={"text": shop_files / "vectors.npz"})
    rec = mf.fit("bpr", data, epochs=1, table_decay=1, out=tmp_path / "run")
    vectors = np.load(shop_files / "vectors.npz")["vectors"]
    rec.add_items(["a", "b"], {"text": vectors[:2]}, titles=["<b>Hat</b>", "NULL"])
    assert rec.titles == {"a": "Hat"}
    np.savez(tmp_path / "new.npz", ids=np.arange(len(vectors)), vectors=vectors)
    features = ("--features", f"text={tmp_path / 'new.npz'}")
    assert "leading zeros" in run(capsys, "add-items", tmp_path / "run", *features)[2]
