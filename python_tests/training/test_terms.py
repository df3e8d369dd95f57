"""The terms of the score, their baselines, and how a time split is scored."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.data.history import History
from mmrec_fast.data.splits import merge_splits
from mmrec_fast.recommender.terms import Terms, sparse_term
from python_tests.cli.test_commands import run
from python_tests.helpers import dense, fit_with_stops, whole_score
from python_tests.training.dated_log import QUICK, SMALL, dated_log, with_ages
from python_tests.training.test_fit import assert_same_bits

FASHION = ("144", "145", "146", "147")  # at the end of the log


@pytest.fixture(scope="module")
def log():
    return dated_log()


@pytest.fixture(scope="module")
def data(log):
    return mf.load_dataset(log)


@pytest.fixture(scope="module")
def rec(data):
    return mf.fit("smoothgcn", data, **QUICK)


def recall(metrics):
    return metrics["test"]["recall@20"]


@pytest.fixture
def as_a_large_shop(monkeypatch):
    monkeypatch.setattr("mmrec_fast.training.term_likelihood._MOST_USERS", 0)


@pytest.mark.parametrize("size", ["small", "large"])
def test_the_default_beats_the_model_without_terms_and_the_baselines(data, size, request):
    if size == "large":
        request.getfixturevalue("as_a_large_shop")
    rec = mf.fit("smoothgcn", data, **SMALL)
    plain = mf.fit("smoothgcn", data, preset="paper", **SMALL)
    assert (plain.run.terms, plain.run.score.sparse, plain.settings["half_life"]) == (
        Terms(),
        None,
        0,
    )
    assert recall(rec.metrics) > 1.2 * recall(plain.metrics)
    assert recall(rec.metrics) > recall(rec.metrics["baseline"])
    assert recall(rec.metrics["with_repeats"]) > recall(rec.metrics["baseline_with_repeats"])
    assert any("half_life" in trial for trial in rec.metrics["search"])


def test_a_model_that_loses_is_told(data, warned):
    metrics = mf.fit("popularity", data).metrics
    assert f"The {metrics['baseline']['name']} baseline beats this model" in warned()
    assert recall(metrics["baseline"]) == recall(mf.fit(metrics["baseline"]["name"], data).metrics)


@pytest.mark.parametrize("include_seen", [False, True])
def test_a_saved_run_ranks_by_the_whole_score(rec, tmp_path, include_seen):
    rec.save(tmp_path / "run")
    loaded, scores = mf.load(tmp_path / "run"), whole_score(rec)
    assert all(loaded.run.score.sparse)
    if not include_seen:
        scores[loaded.scorer.seen.edges()] = -torch.inf
    scores[:, ::3] = -torch.inf
    top = loaded.recommend(rec.user_ids, 10, deny=rec.item_ids[::3], include_seen=include_seen)
    torch.testing.assert_close(torch.tensor(top.scores), scores.topk(10).values)
    expected = rec.metrics["with_repeats"] if include_seen else rec.metrics
    assert mf.evaluate(loaded, include_seen=include_seen) == {
        s: expected[s] for s in ("valid", "test")
    }


def test_the_terms_against_a_loop_over_the_log(log):
    terms = Terms(
        trend=2, popularity=0.5, trend_half_life=0.1, latest=3, repeats=1.5, repeat_half_life=0.3
    )
    data = mf.load_dataset(log)
    start = mf.fit("bpr", data, epochs=1, width=4, time_terms=True, sparse_term=True).run
    frozen = {"table_learning_rate": 0, "start_from": mf.Recommender(replace(start, terms=terms))}
    rec = mf.fit("bpr", data, **frozen)
    users, items = (start.weights[f"{side}.weight"].double() for side in ("users", "items"))

    log = with_ages(log)
    latest = log.groupby(["user", "item"])[["age", "share"]].min().reset_index()
    recent, buyers = (
        latest.assign(x=latest.share * 0.5 ** (latest.age / h)).groupby("item").x.sum()
        for h in (0.1, np.inf)
    )
    recent *= buyers.sum() / recent.sum()
    trend = torch.tensor(
        (2 * np.log((recent + 5) / (buyers + 5)) + 0.5 * np.log1p(recent)).to_numpy()
    )
    own, units = log[log.user == 3], torch.nn.functional.normalize(items - items.mean(0))
    newest_first = latest[latest.user == 3].sort_values("age").item.tolist()
    shares = 0.7 ** torch.arange(len(newest_first)).double()
    expected = items @ (users[3] + 3 * shares @ units[newest_first] / shares.sum()) + trend
    for item, ages in own.groupby("item").age:
        expected[item] += 1.5 * np.log1p(10 * (0.5 ** (ages / 0.3)).sum())
    torch.testing.assert_close(whole_score(rec)[3], expected.float())


def test_a_history_is_read_in_order(rec):
    def scores(history, **weights):
        """What the terms add, as a row over the items."""
        rows = []
        for terms in (Terms(trend=1, **weights), Terms(trend=1)):
            top = mf.Recommender(replace(rec.run, terms=terms)).recommend_for(
                history, 150, include_seen=True
            )
            rows.append(torch.tensor(top.scores[0])[np.argsort([*map(int, top.items[0])])])
        return rows[0] - rows[1]

    links, items = dense(rec.run.score.sparse.links, 150), rec.item_embeddings[:, :8]
    units = torch.nn.functional.normalize(items - items.mean(0))
    close = {"atol": 1e-3, "rtol": 1e-4}
    for first, last in ((20, 60), (60, 20)):
        torch.testing.assert_close(
            scores([first, last], links=2, history_decay=0.5),
            links[first] + 2 * links[last],
            **close,
        )
        torch.testing.assert_close(
            scores([first, last], latest=1.7), items @ (0.7 * units[first] + units[last]), **close
        )
    assert "100" in rec.recommend_for([100, 100, 100, 20], 3, include_seen=True).items[0]


def test_one_setting_makes_the_vectors_the_whole_score(rec, data, tmp_path, warned):
    vectors_only = mf.fit("smoothgcn", data, sparse_term=False, **QUICK)
    vectors_only.export_embeddings(tmp_path / "whole")
    assert "sparse term" not in warned()
    users, items = (np.load(tmp_path / "whole" / f"{side}.npy") for side in ("users", "items"))
    assert vectors_only.recommend("0", 1, include_seen=True).items == [
        [str((items @ users[0]).argmax())]
    ]
    rec.export_embeddings(tmp_path / "part")
    assert f"{rec.metrics['valid_without_sparse_term']['recall@20']:.4f} without it" in warned()


def test_an_added_item_can_be_offered_and_be_in_a_history(log):
    data = mf.load_dataset(
        log, features={"x": (range(150), np.random.default_rng(0).random((150, 4)))}
    )
    rec = mf.fit("smoothgcn", data, **QUICK)
    before = rec.recommend("0", 200)
    rec.add_items(["new"], {"x": np.ones((1, 4))})
    assert [item for item in rec.recommend("0", 200).items[0] if item != "new"] == before.items[0]
    assert len(rec.recommend_for(["new", "3"], 200).items[0]) == 149
    assert len(rec.similar("new").items[0]) == 10


@pytest.mark.parametrize("change", ["moved", "deleted"])
def test_nothing_before_the_test_depends_on_its_rows(log, data, rec, change):
    later = log.time >= data.cuts[1]
    is_repeat = log.duplicated(["user", "item"])
    if (
        change == "moved"
    ):  # as many new pairs, so the cuts stay, but with other items, users and dates
        other = log.assign(time=log.time.where(~later, 3 * log.time))
        other.loc[later & ~is_repeat, "item"] += 1000
        other.loc[later & ~is_repeat & (log.user % 2 == 0), "user"] += 1000
        other = mf.load_dataset(other[~(later & is_repeat)])
    else:
        rows = data.interactions
        other = replace(
            data, test=data.test[:, :5], interactions=rows.take(rows.times < data.cuts[1])
        )
    assert other.cuts[0] == data.cuts[0]
    a, b = (mf.fit("smoothgcn", d, refit=False, **QUICK) for d in (data, other))
    assert (a.settings, a.run.terms) == (b.settings, b.run.terms)
    assert a.run.terms == rec.run.terms
    assert a.metrics["test"] != b.metrics["test"]
    assert [e["recall@20"] for e in a.metrics["epochs"]] == [
        e["recall@20"] for e in b.metrics["epochs"]
    ]
    for name in ("users.weight", "items.weight"):
        assert torch.equal(a.run.weights[name], b.run.weights[name])
    assert torch.equal(a.item_embeddings, b.item_embeddings[:150])


def test_the_history_of_the_first_cut_has_no_later_row(data):
    rows = data.interactions
    earlier = replace(data, interactions=rows.take(rows.times < data.cuts[0]))
    torch.testing.assert_close(vars(History.of(earlier)), vars(History.of(data)), rtol=0, atol=0)


def test_no_later_repeat_purchase_reaches_a_split_of_each_users_rows(log):
    data = mf.load_dataset(log, split="last")
    users, items = data.train[:, torch.isin(data.train[0], data.test[0])].tolist()
    repeats = pd.DataFrame(
        {
            "user": [data.user_ids[u] for u in users],
            "item": [data.item_ids[i] for i in items],
            "time": 10**4,
        }
    )
    longer = mf.load_dataset(
        pd.concat([log.astype({"user": str, "item": str}), repeats]), split="last"
    )
    torch.testing.assert_close(vars(History.of(longer)), vars(History.of(data)), rtol=0, atol=0)
    assert len(History.of(data).event_ages) > data.train.shape[1]  # earlier repeats still count


def test_the_test_figure_is_that_of_the_lists_that_are_served():
    """Items are launched all along the log and sell briefly, so most test items were never trained."""
    generator = np.random.default_rng(0)
    times = np.sort(generator.random(3000))
    items = np.maximum(0, 100 * times - generator.exponential(2, 3000)).astype(int)
    log = pd.DataFrame({"user": generator.integers(200, size=3000), "item": items, "time": times})
    data = mf.load_dataset(log.drop_duplicates(["user", "item"]))
    rec = mf.fit("smoothgcn", data, refit=False, **QUICK)
    past, recalls = torch.cat([data.train, data.valid], 1), []
    for user in data.test[0].unique().tolist():
        had, wanted = (
            [data.item_ids[item] for item in pairs[1, pairs[0] == user]]
            for pairs in (past, data.test)
        )
        served = rec.recommend(data.user_ids[user], 20, deny=had, include_seen=True).items[0]
        recalls.append(len({*served} & {*wanted}) / len(wanted))
    assert rec.metrics["test"]["recall@20"] == pytest.approx(np.mean(recalls))
    assert mf.evaluate(rec)["test"] == rec.metrics["test"]


@pytest.mark.parametrize("items", [[7] * 2000, range(1000, 1500)], ids=["one item", "many items"])
def test_a_bots_last_night_does_not_make_the_trend(log, items):
    burst = pd.DataFrame({"user": 9999, "item": items, "time": len(log) + np.arange(len(items))})
    start = mf.fit("trending", log)
    rec = mf.fit("trending", pd.concat([log, burst]), start_from=start)
    assert rec.recommend("3", 4).items == start.recommend("3", 4).items
    assert {*rec.recommend_for([], 4).items[0]} == {*start.recommend_for([], 4).items[0]}


def test_a_cut_that_leaves_a_handful_of_users_is_given_up(log, warned):
    imported = log.assign(time=(log.time // 10).clip(upper=60))
    assert mf.load_dataset(imported).split == "user-time"
    assert "too few users" in warned()


def test_baskets_that_the_split_breaks_up_choose_no_terms(warned):
    generator = np.random.default_rng(0)
    users = np.arange(400).repeat(3)
    items = 5 * generator.integers(20, size=400).repeat(3) + np.tile([0, 1, 2], 400)
    log = pd.DataFrame({"user": users, "item": items, "time": users})
    assert mf.fit("smoothgcn", log, **QUICK).run.terms == Terms()
    assert "cannot judge the terms" in warned()


def test_unsold_and_added_items_do_not_lead_the_trend_after_a_sale_day(log):
    sale = pd.DataFrame({"user": range(600), "item": 0, "time": 10**4})
    features = {"text": (range(160), np.random.default_rng(0).normal(size=(160, 4)))}
    data = mf.load_dataset(pd.concat([log, sale]), features=features)
    start = mf.fit("bpr", data, epochs=1, width=4, time_terms=True).run
    start = mf.Recommender(replace(start, terms=Terms(trend=1, trend_half_life=0.001)))
    rec = mf.fit("bpr", data, start_from=start)
    rec.add_items("new", {"text": [[1, 2, 3, 4]]})
    sold, unsold = rec.item_embeddings[:, -1].split(150)
    assert len(unsold) == 11
    assert unsold.max() < sold.median() < 0


@pytest.mark.parametrize("basket", [1, 2, 4])
def test_subscribers_are_offered_their_own_items_first(basket):
    generator = np.random.default_rng(0)
    own = {user: generator.permutation(40)[:basket].tolist() for user in range(100)}
    rows = [(u, item, u + 30 * month) for u in own for item in own[u] for month in range(3)]
    data = mf.load_dataset(pd.DataFrame(rows, columns=["user", "item", "time"]))
    assert data.split == "user-time"
    top = mf.fit("smoothgcn", data, **QUICK).recommend([*own], basket, include_seen=True)
    assert [{*map(int, items)} for items in top.items] == [{*items} for items in own.values()]


@pytest.mark.usefixtures("as_a_large_shop")
def test_repeats_still_count_when_a_baseline_decides_alone(data, monkeypatch):
    drowning = Terms(popularity=1e6, trend_half_life=0.1)
    monkeypatch.setattr("mmrec_fast.training.selection._at_least", lambda *_: drowning)
    recalls = [
        mf.fit("smoothgcn", data, refit=False, sparse_term=allowed, **QUICK).metrics[
            "with_repeats"
        ]["test"]["recall@20"]
        for allowed in (True, False)
    ]
    assert recalls[0] > 1.5 * recalls[1]


def test_a_shop_of_single_orders_learns_its_trend():
    generator = np.random.default_rng(0)
    users = np.arange(1000).repeat(5)
    items = users // 8 + generator.integers(12, size=len(users))
    rec = mf.fit("trending", pd.DataFrame({"user": users, "item": items, "time": users}))
    assert rec.run.source["split"] == "user-time"
    assert min(map(int, rec.recommend_for(["0"], 10).items[0])) > 100


def test_a_dated_job_resumes_from_any_epoch(data, tmp_path, monkeypatch):
    settings = QUICK | {"epochs": 2}
    expected = mf.fit("smoothgcn", data, **settings)
    rec, stops = fit_with_stops(monkeypatch, "smoothgcn", data, out=tmp_path / "run", **settings)
    assert stops == 2 + 2 + 2 * expected.metrics["best_epoch"]
    assert_same_bits(rec, expected)


def test_the_baselines(log, data):
    counts = log[log.user == 0].item.value_counts()
    assert set(
        mf.fit("buyagain", data).recommend(0, len(counts), include_seen=True).items[0]
    ) == set(counts.index.astype(str))
    assert mf.fit("trending", data).recommend(0, 1, include_seen=True).items[0][0] in FASHION
    assert mf.fit("itemknn", data).recommend_for([20], 1).items[0][0] in ("13", "27")

    ease = mf.fit("ease", data)
    likes = (
        torch.zeros(data.shape)
        .double()
        .index_put_(ease.scorer.seen.edges(), torch.ones(()).double())
    )
    inverse = torch.linalg.inv(likes.T @ likes + ease.run.terms.ease_ridge * torch.eye(150))
    expected = (-inverse / inverse.diagonal()).fill_diagonal_(0)
    torch.testing.assert_close(dense(ease.run.score.sparse.links, 150), expected.float())


def test_what_a_baseline_cannot_do_is_named(shop, data, monkeypatch):
    with pytest.raises(ValueError, match="trending needs dates"):
        mf.fit("trending", shop)
    with pytest.raises(ValueError, match="no item vectors"):
        mf.fit("itemknn", shop).similar(shop.item_ids[0])
    monkeypatch.setattr("mmrec_fast.data.features.links.EASE_MOST_ITEMS", 100)
    monkeypatch.setattr(
        "mmrec_fast.training.refit.select", pytest.fail
    )  # it refuses before the search
    with pytest.raises(ValueError, match="at most 100 items, got 150"):
        mf.fit("ease", data)


def test_the_commands(log, tmp_path, capsys):
    log.to_csv(tmp_path / "log.csv", index=False)
    quick = [f"--set={name}={value}" for name, value in QUICK.items()]
    out = run(capsys, "train", tmp_path / "log.csv", "--out", tmp_path / "run", *quick)[1]
    metrics = mf.load(tmp_path / "run").metrics
    assert f"{metrics['baseline']['name']} (test)" in out
    assert f"buyagain {recall(metrics['baseline_with_repeats']):.4f}" in out
    out = run(capsys, "evaluate", tmp_path / "run", "--include-seen", "--json")[1]
    assert json.loads(out) == metrics["with_repeats"]
    out = run(
        capsys,
        "compare",
        tmp_path / "log.csv",
        "--out",
        tmp_path / "study",
        "--seeds",
        1,
        "--epochs",
        1,
    )[1]
    assert all(
        f"| {name} |" in out
        for name in ("trending", "buyagain", "itemknn", "ease", "recall@20 with repeats")
    )


def test_a_known_users_history_counts_as_repeat_purchases():
    """With no fading, later purchases must score as if the run had been trained on them."""
    log = dated_log()
    rec = mf.fit("buyagain", log)
    terms = replace(rec.run.terms, repeat_half_life=0)
    history = History.of(merge_splits(mf.load_dataset(log)))
    score = rec.run.score._replace(sparse=sparse_term(terms, history, None))
    rec = mf.Recommender(replace(rec.run, terms=terms, score=score))
    own = [*log[log.user == 3].item]
    later = [own[0], *[next(item for item in range(150) if item not in own)] * 3]
    known = rec.recommend(3, 150, history=later, include_seen=True)
    new = rec.recommend_for(own + later, 150, include_seen=True)
    assert known.items[0][0] == str(later[-1])
    assert known.scores[0] == pytest.approx(new.scores[0], rel=1e-4)
