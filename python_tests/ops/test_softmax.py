import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmrec_fast as mf
from mmrec_fast.ops import softmax
from python_tests import twins
from python_tests.helpers import (
    DTYPES,
    assert_matches,
    assert_same_function,
    hub_graph,
    random_graph,
)


def check(device, n, m, edges, width, negatives, dtype=torch.float32, scale=0.5):
    graph, dense = random_graph(n, m, edges, device)
    users, weights = torch.randint(n, (n,)), None  # with repeats, and a user who has no edge
    if negatives is not None and negatives < m:
        drawn, stands_for = (x.cpu() for x in softmax.draw_candidates(graph, negatives, 3))
        weights = torch.zeros(m, dtype=torch.float64).index_add_(0, drawn, stands_for)
    assert_same_function(
        lambda u, i: mf.softmax_loss(u, i, graph, users.to(device), negatives=negatives, seed=3),
        lambda u, i: twins.softmax_loss(u, i, dense != 0, users, weights),
        [(scale * torch.randn(size, width)).to(dtype) for size in (n, m)],
        device,
    )


@pytest.mark.parametrize(
    ("items", "width", "negatives"), [(70, 33, None), (1100, 8, None), (300, 64, 40), (9, 1, 8)]
)
def test_against_the_twin(device, items, width, negatives):
    check(device, 40, items, 300, width, negatives)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(device, dtype):
    check(device, 12, 20, 50, 10, 7, dtype)


@pytest.mark.parametrize("transposed", [False, True])
def test_hubs(device, transposed):
    graph, dense = hub_graph(device)
    graph, dense = (graph.T, dense.T) if transposed else (graph, dense)
    users = torch.tensor([*range(graph.shape[0])[:60], 0, 2])
    assert_same_function(
        lambda u, i: mf.softmax_loss(u, i, graph, users.to(device)),
        lambda u, i: twins.softmax_loss(u, i, dense != 0, users),
        [0.5 * torch.randn(size, 12) for size in graph.shape],
        device,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_table_of_some_users(device, dtype):
    graph, dense = random_graph(40, 30, 200, device)
    rows, users = torch.tensor([39, 5, 17, 8]), torch.tensor([17, 39, 5, 17])

    def twin(some, items):
        whole = some.new_zeros(40, 9).index_copy(0, rows, some)
        return twins.softmax_loss(whole, items, dense != 0, users)

    assert_same_function(
        lambda some, items: mf.softmax_loss(
            some, items, graph, users.to(device), rows=rows.to(device)
        ),
        twin,
        [0.5 * torch.randn(size, 9, dtype=dtype) for size in (4, 30)],
        device,
    )


def test_the_same_bits_when_own_items_are_drawn(device):
    """One thread masks such a candidate, and another looks for the largest score."""
    graph = random_graph(30, 300, 900, device)[0]
    items = torch.randn(300, 64, device=device) / 4
    users = mf.spmm(graph, items).requires_grad_()  # so that the own items score highest
    first, second = (
        torch.autograd.grad(mf.softmax_loss(users, items, graph, negatives=150, seed=0), users)
        for _ in range(2)
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_a_user_outside_the_batch_plays_no_part(device):
    graph = mf.Graph.from_edges([0, 1], [0, 0], (2, 3), norm=None).to(device)
    tables = [torch.randn(size, 4, device=device) for size in (2, 3)]
    tables[0][1] = torch.nan
    loss = mf.softmax_loss(*(table.requires_grad_() for table in tables), graph, [0])
    assert torch.cat(torch.autograd.grad(loss, tables)).isfinite().all()


def test_several_blocks_of_users(device, monkeypatch):
    monkeypatch.setattr(softmax, "_CPU_BLOCK_SCORES", 1)
    monkeypatch.setattr(softmax, "_GPU_BLOCK_SCORES", 1)
    check(device, 130, 30, 400, 6, None)


@given(st.integers(1, 30), st.integers(1, 40), st.integers(1, 20), st.none() | st.integers(1, 50))
def test_any_shape(n, m, width, negatives):
    check(torch.device("cpu"), n + 1, m + 3, 3 * n, width, negatives, torch.float64)


def test_huge_scores_do_not_overflow(device):
    graph, dense = random_graph(10, 40, 60, device)
    u, i = 30 * torch.randn(10, 8), 30 * torch.randn(40, 8)
    expected = twins.softmax_loss(u.double(), i.double(), dense != 0, torch.arange(10))
    assert_matches(mf.softmax_loss(u.to(device), i.to(device), graph), expected)


@pytest.mark.parametrize("shape", [(3, 4), (0, 4), (3, 0)])
def test_no_edges_cost_nothing(device, shape):
    graph = mf.Graph.from_pairs(
        torch.zeros(2, 0, dtype=torch.int64, device=device), shape, norm=None
    )
    tables = [torch.ones(n, 2, device=device, requires_grad=True) for n in shape]
    loss = mf.softmax_loss(*tables, graph, negatives=2)
    assert loss == 0
    assert not any(grad.any() for grad in torch.autograd.grad(loss, tables))


def test_the_draws_are_unbiased_and_favour_popular_items():
    graph = mf.Graph.from_edges(range(60), [0] * 40 + [*range(20)], (60, 50), norm=None)
    totals, draws = torch.zeros(50, dtype=torch.float64), torch.zeros(50)
    for seed in range(2000):
        items, weights = softmax.draw_candidates(graph, 10, seed)
        totals.index_add_(0, items, weights)
        draws += items.bincount(minlength=50)
    assert (totals / 2000 - 1).abs().max() < 0.2
    assert draws[0] > 10 * draws[49]


def test_a_second_derivative_is_refused():
    graph = random_graph(4, 5, 6, "cpu")[0]
    u, i = (torch.randn(n, 2, requires_grad=True) for n in (4, 5))
    (grad,) = torch.autograd.grad(mf.softmax_loss(u, i, graph), u, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        (grad.sum() + u.sum()).backward()


@pytest.mark.parametrize("scale", [1e2, 1e4, 1e8])
@pytest.mark.parametrize("width", [3, 64])
def test_huge_scores(device, scale, width):
    graph, dense = random_graph(40, 70, 300, device)
    tables = [scale * torch.randn(size, width) for size in (40, 70)]
    theirs = [x.double().requires_grad_() for x in tables]
    ours = [x.to(device).requires_grad_() for x in tables]
    loss = mf.softmax_loss(*ours, graph)
    expected = twins.softmax_loss(*theirs, dense != 0, torch.arange(40), None)
    assert_matches(loss, expected)
    for got, reference in zip(
        torch.autograd.grad(loss, ours), torch.autograd.grad(expected, theirs), strict=True
    ):
        assert_matches(got, reference)


@pytest.mark.parametrize("transposed", [False, True])
def test_edge_weights(device, transposed):
    graph, dense = hub_graph(device)
    graph, mask = (graph.T, dense.T != 0) if transposed else (graph, dense != 0)
    weights, users = 3 * torch.rand(mask.shape), torch.tensor([*range(14), 2])
    assert_same_function(
        lambda u, i: mf.softmax_loss(
            u, i, graph, users.to(device), weights=weights[mask].to(device)
        ),
        lambda u, i: twins.softmax_loss(u, i, mask, users, edge_weights=weights),
        [0.5 * torch.randn(size, 12) for size in graph.shape],
        device,
    )
