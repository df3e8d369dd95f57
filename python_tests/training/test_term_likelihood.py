"""How a small shop's terms are fitted."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize_scalar

import mmrec_fast as mf
from mmrec_fast.recommender.terms import Terms
from mmrec_fast.training import term_likelihood
from mmrec_fast.training.term_likelihood import LikelihoodSearch
from mmrec_fast.training.term_search import TermSearch
from python_tests.helpers import dense
from python_tests.training.dated_log import QUICK, dated_log


def searches_of(monkeypatch, data, **settings):
    """The searches that a job made for its models' terms."""
    searches, with_repeats = [], TermSearch.with_repeats
    monkeypatch.setattr(
        TermSearch, "with_repeats", lambda s, terms: searches.append(s) or with_repeats(s, terms)
    )
    mf.fit("smoothgcn", data, refit=False, **QUICK | settings)
    return searches


def likelihood_of_the_served_score(search, terms):
    """One user at a time, at the temperature that suits the score best."""
    training_set, data = search.training_set, search.training_set.data
    tables, sparse = training_set.score(search.tables, terms, search.settings)
    scores = tables.users @ tables.items.T
    if sparse:
        scores += dense(sparse.history, data.shape[1]) @ dense(sparse.links, data.shape[1])
    choices = []
    for user in search.users.numbers:
        offered = training_set.view.items.mask()
        offered[data.train[1, data.train[0] == user]] = False
        liked = data.valid[1, data.valid[0] == user]
        row = scores[user].double()
        choices.append((row[liked[offered[liked]]], row[offered], len(liked)))

    def loss(scale):
        return -sum(float((scale * a - (scale * b).logsumexp(0)).sum()) / n for a, b, n in choices)

    return -minimize_scalar(loss, bounds=(0, 10), method="bounded").fun


@pytest.mark.parametrize("seed", [0, 1])
def test_no_other_weight_makes_the_served_score_more_likely(monkeypatch, seed):
    monkeypatch.setattr(term_likelihood, "_RIDGE", 0.0)
    monkeypatch.setattr(term_likelihood, "_MOST_ITEM_SHARE", 1.0)
    log = dated_log(users=150, rows=2000, seed=seed)
    features = {"text": (range(170), np.random.default_rng(0).normal(size=(170, 4)))}
    data = mf.load_dataset(
        log.assign(amount=1 + log.time % 3), features=features, weight_column="amount"
    )
    (search,) = searches_of(monkeypatch, data)
    terms = search.for_new_items()
    assert terms.links
    assert terms.trend or terms.popularity
    best = likelihood_of_the_served_score(search, terms)
    assert best == pytest.approx(search.merit(terms), abs=0.05)
    for name in ("trend", "popularity", "latest", "links"):
        weight = getattr(terms, name)
        for other in {0.5 * weight, 1.5 * weight + 0.1} - {weight}:
            assert likelihood_of_the_served_score(search, replace(terms, **{name: other})) < best


def test_lists_keep_up_with_popularity_where_nothing_else_matters():
    generator = np.random.default_rng(0)
    sales = generator.lognormal(size=200)
    items = generator.choice(200, 2000, p=sales / sales.sum())
    log = pd.DataFrame({"user": generator.integers(200, size=2000), "item": items})
    rec = mf.fit("smoothgcn", log.assign(time=range(2000)), **QUICK)
    offered = rec.recommend(rec.user_ids, 10).items
    popular = mf.fit("popularity", log).recommend(rec.user_ids, 10).items
    chance, popularitys_chance = (sales[np.array(x, dtype=int)].mean() for x in (offered, popular))
    assert chance > 0.95 * popularitys_chance


@pytest.mark.parametrize("settings", [{"time_terms": False}, {"sparse_term": False}])
def test_a_term_that_is_turned_off_gets_no_weight(monkeypatch, settings):
    (search,) = searches_of(monkeypatch, dated_log(users=150, rows=2000), **settings)
    terms = search.for_new_items()
    assert isinstance(search, LikelihoodSearch)
    assert bool(terms.links) == ("time_terms" in settings)
    assert bool(terms.trend or terms.popularity or terms.latest) == ("sparse_term" in settings)


def test_held_out_likes_of_unsold_items_alone_support_no_term(monkeypatch):
    log = dated_log(users=150, rows=2000)
    log.loc[log.time > 1000, "item"] = log.time
    (search,) = searches_of(monkeypatch, log)
    assert isinstance(search, LikelihoodSearch)
    assert search.for_new_items() == Terms(trend_half_life=0.01)


def test_a_held_out_pair_that_is_also_a_training_pair_changes_no_weight(monkeypatch):
    """A given split can have such pairs."""
    (search,) = searches_of(monkeypatch, dated_log(users=150, rows=2000))
    train = search.training_set.data.train
    repeats = train[:, search.users.mask()[train[0]]][:, :5]
    pairs = torch.cat([search.valid, repeats], 1)
    monkeypatch.setattr("mmrec_fast.training.term_search.judged_pairs", lambda _: pairs)
    other = LikelihoodSearch(search.training_set, search.tables, search.settings)
    assert other.valid is pairs
    assert other.refined(Terms()) == search.refined(Terms())
    assert other.merit(Terms()) == search.merit(Terms())


def test_one_items_burst_counts_for_little():
    items = torch.cat([torch.arange(1, 101), torch.zeros(100, dtype=torch.int64)])
    shares = term_likelihood._without_bursts(torch.ones(200).double(), items)
    assert shares[:100].eq(1).all()
    assert float(shares[100:].sum()) == pytest.approx(8)


@pytest.mark.parametrize("way", ["with the first job", "by add_items", "with a nightly job"])
@pytest.mark.parametrize(("unsold", "share"), [(10, 1), (200, 0.125)])
def test_new_items_get_a_slow_sellers_popularity_unless_they_are_many(unsold, share, way, tmp_path):
    generator = np.random.default_rng(0)
    sales = 1 + np.arange(100) ** 2 / 1000
    items = generator.choice(100, 4000, p=sales / sales.sum())
    log = pd.DataFrame({"user": generator.integers(400, size=4000), "item": items})
    vectors = generator.normal(size=(100 + unsold, 4))

    def data(count):
        features = {"text": (range(count), vectors[:count])}
        return mf.load_dataset(log.assign(time=range(4000)), features=features)

    first = data(100 + unsold if way == "with the first job" else 105)
    mf.fit("bpr", first, epochs=1, width=4, time_terms=True, out=tmp_path / "run")
    rec = mf.load(tmp_path / "run")
    if way == "by add_items":
        rec.add_items(range(105, 100 + unsold), {"text": vectors[105:]})
    elif way == "with a nightly job":
        rec = mf.fit("bpr", data(100 + unsold), start_from=rec)

    popularity, slow_seller = rec.run.terms.popularity, np.quantile(first.train[1].bincount(), 0.25)
    assert popularity
    sold, new = rec.item_embeddings[:, -1].split([100, unsold])
    expected = min(share * popularity * np.log1p(slow_seller), float(sold.kthvalue(26).values))
    assert new.tolist() == pytest.approx([expected] * unsold, rel=0.02)


def test_a_large_catalogue_gets_no_matrix_of_scores(monkeypatch):
    monkeypatch.setattr(term_likelihood, "_MOST_SCORES", 1000)
    (search,) = searches_of(monkeypatch, dated_log(users=150, rows=2000))
    assert not isinstance(search, LikelihoodSearch)
    assert search.for_new_items().links


@pytest.mark.parametrize("split", ["time", "user-time"])
@pytest.mark.parametrize(("users", "rows"), [(150, 2000), (1500, 15_000)])
def test_the_memory_estimate_expects_the_scores_that_are_held(monkeypatch, split, users, rows):
    log = dated_log(users=users, rows=rows)
    if split == "user-time":  # a cut in time would hold out only strangers
        log = log.assign(user=log.user.where(log.time < rows // 2, users + log.time))
    data = mf.load_dataset(log)
    assert data.split == split
    (search,) = searches_of(monkeypatch, data, epochs=1)
    held = search.model_scores.numel() if isinstance(search, LikelihoodSearch) else 0
    assert term_likelihood.expected_scores(data) == held
    assert bool(held) == (users == 150 or split == "user-time")
