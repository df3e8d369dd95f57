"""The search along ladders, which chooses the terms of a large shop.

In the generated log, a user's latest item alone decides the sequel, so the best score follows the links
of that item, with a large weight.
"""

import pytest

import mmrec_fast as mf
from mmrec_fast.recommender.terms import Terms
from python_tests.training.dated_log import dated_log
from python_tests.training.test_term_likelihood import searches_of


@pytest.fixture(scope="module")
def search():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("mmrec_fast.training.term_likelihood._MOST_USERS", 0)
        return searches_of(monkeypatch, mf.load_dataset(dated_log()), half_life=0)[0]


def test_a_shape_is_chosen_at_the_weight_that_its_term_ends_with(search):
    terms = search.for_new_items()
    assert terms.history_decay == 0.3
    assert search.merit(terms) > 1.1 * search.merit(Terms(links=1e4, history_decay=0.3))


@pytest.mark.parametrize("latest", [1e4, 1e7])
def test_a_term_can_outweigh_one_that_drowns_the_model(search, latest):
    start = Terms(latest=latest, links=1.0)
    terms = search.refined(start)
    assert terms.links > terms.latest
    assert search.merit(terms) > 1.2 * search.merit(start)


def test_the_trend_is_not_scaled_to_the_links(search):
    terms = search.refined(Terms(links=1e7, history_decay=0.3, trend=1.0, trend_half_life=0.001))
    assert 0 < terms.trend < 1e3
