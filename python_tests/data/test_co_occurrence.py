import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmrec_fast as mf
from mmrec_fast.data.features import co_occurrence
from mmrec_fast.data.features.co_occurrence import entity_graph
from python_tests.helpers import write_csv

LOG = pd.DataFrame({"user": ["u"] * 4, "item": list("abcd")})


def links(data, shared):
    rows, cols = entity_graph(data.entities, data.shape[1], shared, 9).edges()
    return {data.item_ids[r] + data.item_ids[c] for r, c in zip(rows, cols, strict=True) if r < c}


def test_entities_from_columns():
    items = pd.DataFrame(
        {
            "id": list("abcd"),
            "by": ["Ann", "ann ", "", None],
            "cast:token": ["x, y", "y,", "x,y,Ann", ""],
        }
    )
    data = mf.load_dataset(LOG, items=items, entity=["BY", "cast:token:,"])
    assert (links(data, 1), links(data, 2)) == ({"ab", "ac", "bc"}, {"ab", "ac"})


@pytest.mark.parametrize("header", [[], [("head", "relation", "tail")]])
def test_entities_from_triples(tmp_path, header):
    rows = [
        ("a", "r1", "e1"),
        ("b", "r1", "e1"),
        ("c", "r2", "e1"),
        ("e2", "r3", "c"),
        ("e2", "r3", "d"),
    ]
    assert links(
        mf.load_dataset(LOG, triples=write_csv(tmp_path / "kg.csv", header + rows)), 1
    ) == {"ab", "cd"}


@given(st.integers(0, 99), st.integers(1, 3), st.integers(0, 12))
def test_each_item_keeps_those_that_share_most(seed, shared, most):
    has = (torch.rand(25, 9, generator=torch.Generator().manual_seed(seed)) < 0.3).long()
    counts = (has @ has.T).fill_diagonal_(0)
    linked = torch.from_numpy(
        entity_graph(has.nonzero().T, 25, shared, most).to_scipy().toarray()
    ).long()
    best = (counts * (counts >= shared)).sort(descending=True).values[:, :most]
    assert torch.equal((counts * linked).sort(descending=True).values[:, :most], best)
    assert torch.equal(linked.sum(1), (best > 0).sum(1))


def test_an_entity_that_all_items_share_is_not_quadratic():
    """Looking at every pair would take 10⁹ steps. Items i and i + 15,000 also share a rare entity."""
    items = torch.arange(30_000)
    pairs = torch.cat(
        [torch.stack([items, 0 * items]), torch.stack([items, 1 + items % 15_000])], 1
    )
    assert torch.equal(entity_graph(pairs, 30_000, 2, 5).edges()[1], (items + 15_000) % 30_000)


def test_bought_together_against_a_dense_count():
    likes = torch.rand(60, 25) < 0.15
    counts = (likes.T.double() @ likes.double()).fill_diagonal_(0)
    nearest = co_occurrence.bought_together(mf.Graph.from_torch(likes.float(), norm=None), 4)
    found = torch.where(nearest >= 0, counts.gather(1, nearest.clamp_min(0)), 0)
    assert torch.equal(found, counts.where(counts >= 2, 0).topk(4).values)


def test_a_long_history_is_cut_into_short_ones(monkeypatch):
    monkeypatch.setattr(co_occurrence, "_LONGEST_HISTORY", 20)
    nearest = co_occurrence.bought_together(mf.Graph.from_torch(torch.ones(3, 200), norm=None), 200)
    assert 1 < (nearest >= 0).sum(1).double().mean() < 20
