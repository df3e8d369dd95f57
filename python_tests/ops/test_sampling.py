import pytest
import scipy.stats
import torch

import mmrec_fast as mf
from mmrec_fast._runtime import native
from python_tests import twins
from python_tests.helpers import random_graph


@pytest.mark.parametrize("seed", [0, -1, 2**64 - 5])
def test_every_device_makes_the_twins_draws(device, seed):
    graph, dense = random_graph(12, 30, 250, device)
    users = torch.randint(12, (300,))
    seen = [set(row.nonzero()[:, 0].tolist()) for row in dense]
    expected = [twins.negative(seen[user], 30, seed, at) for at, user in enumerate(users)]
    assert mf.sample_negatives(graph, users.to(device), seed).tolist() == expected
    assert (
        mf.sample_negatives(graph, users[100:].to(device), seed, offset=100).tolist()
        == expected[100:]
    )


def test_draws_are_uniform_and_independent_across_seeds():
    graph = mf.Graph.from_edges([0, 0, 0], [0, 4, 7], (1, 8), norm=None)
    users = torch.zeros(50_000, dtype=torch.int64)
    first, second = (mf.sample_negatives(graph, users, seed) for seed in (1, 2))
    for a, b in ((first, second), (first[1:], second[:-1]), (first[1:], first[:-1])):
        counts = (a * 8 + b).bincount(minlength=64)
        assert counts.count_nonzero() == 25
        assert scipy.stats.chisquare(counts[counts > 0]).pvalue > 1e-3


def test_one_item_left(device):
    items = [item for item in range(500) if item != 321]
    graph = mf.Graph.from_edges([0] * 499, items, (1, 500), norm=None).to(device)
    assert mf.sample_negatives(graph, [0] * 9, seed=3).tolist() == [321] * 9


def test_seeds(device):
    graph, _ = random_graph(5, 1000, 20, device)
    users = torch.arange(5, device=device)
    assert torch.equal(
        mf.sample_negatives(graph, users, torch.tensor([7], device=device)),
        mf.sample_negatives(graph, users.int(), 7),
    )
    torch.manual_seed(1)
    first, second = (mf.sample_negatives(graph, users) for _ in range(2))
    torch.manual_seed(1)
    assert torch.equal(mf.sample_negatives(graph, users), first)
    assert not torch.equal(first, second)
    assert mf.sample_negatives(graph, []).shape == (0,)


@pytest.mark.parametrize(
    ("user", "error", "message"),
    [
        (0, ValueError, "user 0 has all 2 items"),
        (2, IndexError, "below 2, got 2"),
        (-1, IndexError, "got -1"),
    ],
)
def test_bad_users(device, user, error, message):
    graph = mf.Graph.from_edges([0, 0], [0, 1], (2, 2), norm=None).to(device)
    with pytest.raises(error, match=message):  # noqa: PT012
        mf.sample_negatives(graph, [1, user])
        mf.check_faults()
    assert mf.sample_negatives(graph, [1]).item() in (0, 1)


@pytest.mark.parametrize(("held", "count"), [(0, 5), (4, 6), (3, 0)])
def test_neighbours_come_from_two_parts_and_repeat_last(device, monkeypatch, held, count):
    degrees = [0, 1, 2, 3, 7, 8, 16, 17, 70]
    rows = torch.arange(len(degrees)).repeat_interleave(torch.tensor(degrees))
    graph = mf.Graph.from_edges(rows, torch.arange(len(rows)), (len(degrees), len(rows)), norm=None)
    users = torch.arange(len(degrees)).repeat(9)
    drawn = mf.sample_neighbors(graph.to(device), users.to(device), count, 3, held=held).cpu()
    for user, row in zip(users.tolist(), drawn.tolist(), strict=True):
        apart, rest = set(row[:held]) - {-1}, set(row[held:]) - {-1}
        assert len(apart) == min(held, (degrees[user] + 1) // 2)
        assert len(rest - apart) == min(count, degrees[user] - len(apart))
        assert not apart & rest
        assert all(rows[item] == user for item in apart | rest)
        assert row.count(-1) == held * (not apart) + count * (not rest)
    monkeypatch.setitem(native.BACKENDS, "cpu", native.cpu_backend("portable"))
    assert torch.equal(mf.sample_neighbors(graph, users, count, 3, held=held), drawn)


@pytest.mark.parametrize("degree", [3, 5, 20])
def test_pairs_of_neighbours_are_nearly_uniform(degree):
    graph = mf.Graph.from_edges([0] * degree, range(degree), (1, degree), norm=None)
    first, second = mf.sample_neighbors(graph, [0] * 200_000, 2, seed=0).T
    assert scipy.stats.chisquare(first.bincount()).pvalue > 1e-3
    counts = (first * degree + second).unique(return_counts=True)[1].double()
    assert len(counts) == degree * (degree - 1)
    assert counts.std() < 0.06 * counts.mean()


def test_positions_draw_any_part_of_a_batch(device):
    graph = mf.Graph.from_edges(
        *(x.to(device) for x in torch.randint(40, (2, 99))), (40, 40), norm=None
    )
    users, part = torch.arange(40, device=device), torch.randperm(40, device=device)[:9]
    whole = mf.sample_negatives(graph, users, 5)
    assert torch.equal(mf.sample_negatives(graph, users[part], 5, positions=part), whole[part])
