import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmrec_fast as mf
from mmrec_fast._runtime import native
from python_tests import twins
from python_tests.helpers import DTYPES, assert_same_ranking, graph_and_twin, random_edges

# The CPU scores a few queries directly, and filters for more.
few_and_many = pytest.mark.parametrize("count", [3, 50])


def check_topk(queries, items, k, device, edges=None):
    graph = mask = None
    if edges is not None:
        graph, dense = graph_and_twin(edges, (len(queries), len(items)), device, None)
        mask = dense > 0
    dtype = torch.float64 if queries.dtype == torch.float64 else torch.float32
    got = mf.topk(queries.to(device), items.to(device), k, exclude=graph)
    assert_same_ranking(got, twins.topk(queries.double(), items.double(), k, mask, dtype))
    return got


@few_and_many
@pytest.mark.parametrize(("width", "k"), [(1, 5), (7, 1), (64, 20), (33, 150)])
def test_masked(device, count, width, k):
    items = torch.randn(1300, width) * torch.rand(1300, 1)
    check_topk(torch.randn(count, width), items, k, device, random_edges(count, 1300, 40 * count))


@few_and_many
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(device, count, dtype):
    check_topk(torch.randn(count, 10).to(dtype), torch.randn(200, 10).to(dtype), 7, device)


def test_rows_wider_than_one_chunk(device):
    check_topk(torch.randn(20, 1100), torch.randn(70, 1100), 3, device)


@few_and_many
def test_short_rows_are_padded(device, count):
    edges = (torch.tensor([0] * 6 + [1] * 4), torch.tensor([*range(6), *range(4)]))
    scores, indices = check_topk(torch.randn(count, 4), torch.randn(6, 4), 8, device, edges)
    assert (indices >= 0).sum(1)[:3].tolist() == [0, 2, 6]
    assert scores[0].isneginf().all()


@few_and_many
def test_all_the_best_items_are_excluded(device, count):
    queries, items = torch.randn(count, 8), torch.randn(900, 8)
    best = (queries @ items.T).topk(700).indices
    check_topk(
        queries, items, 10, device, (torch.arange(count).repeat_interleave(700), best.flatten())
    )


@few_and_many
def test_ties_go_to_the_lower_index(device, count):
    queries, items = (torch.randint(-1, 2, (n, 4)).float() for n in (count, 700))
    queries[1] = 0
    check_topk(queries, items, 15, device, random_edges(count, 700, 100 * count))


def test_identical_items_outlast_the_mask(device):
    items = torch.randn(400, 6)
    items[50:350] = 9
    edges = (torch.zeros(200, dtype=torch.int64), torch.arange(50, 250))
    _, indices = check_topk(torch.rand(20, 6), items, 4, device, edges)
    assert indices[:2].tolist() == [[250, 251, 252, 253], [50, 51, 52, 53]]


@pytest.mark.parametrize("gap", [1e-3, 1e-5, 1e-7])
def test_near_ties_that_the_filter_cannot_see(device, gap):
    check_topk(torch.randn(20, 24), torch.randn(24) + gap * torch.randn(600, 24), 10, device)


def test_rounding_errors_that_all_point_one_way(device):
    """Constant magnitudes round alike in every column, which is the filter's worst case."""
    signs = torch.randn(64).sign()
    items = signs * (1 + 1e-3 * torch.rand(500, 1) * torch.randn(64).sign())
    items[:, 0] *= 1 + 0.05 * torch.rand(500)
    items *= 1 / (items @ signs)[:, None] * (1 + 1e-4 * torch.rand(500, 1))
    check_topk(signs * (1 + 0.01 * torch.rand(20, 1)), items, 5, device)


@few_and_many
def test_lengths_over_many_orders_of_magnitude(device, count):
    items = torch.rand(300, 5) * torch.logspace(-30, 20, 300)[torch.randperm(300), None]
    items[7] = 0
    check_topk(-torch.rand(count, 5), items, 10, device)
    check_topk(torch.randn(count, 5) * 1e-6, items, 10, device)


def test_scores_that_only_rise(device):
    check_topk(torch.rand(20, 3), torch.arange(1500.0)[:, None] + torch.rand(1500, 3), 6, device)


@pytest.mark.parametrize(
    ("count", "items", "width"), [(0, 5, 3), (20, 0, 3), (2, 5, 0), (20, 5, 0)]
)
def test_empty_inputs(device, count, items, width):
    scores, indices = mf.topk(
        torch.ones(count, width).to(device), torch.ones(items, width).to(device), 2
    )
    assert indices.tolist() == [[0, 1] if items else [-1, -1]] * count
    assert scores.tolist() == [[0, 0] if items else [-torch.inf] * 2] * count


@few_and_many
def test_rows_pick_the_masks_of_strided_queries(device, count):
    graph, dense = graph_and_twin(random_edges(9, 60, 300), (9, 60), device)
    rows, queries, items = (
        torch.randint(9, (count,)),
        torch.randn(5, count).T,
        torch.randn(120, 5)[::2],
    )
    got = mf.topk(queries.to(device), items.to(device), 5, graph, rows=rows.to(device))
    assert_same_ranking(got, twins.topk(queries.double(), items.double(), 5, dense[rows] > 0))


@few_and_many
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("name", ["queries", "items"])
def test_non_finite_input_is_refused(device, count, bad, name):
    inputs = {
        "queries": torch.zeros(count, 4, device=device),
        "items": torch.ones(9, 4, device=device),
    }
    inputs[name][2, 1] = bad
    with pytest.raises(ValueError, match=f"{name} must be finite.* in row 2"):
        mf.topk(**inputs, k=2)


@given(
    st.integers(1, 70),
    st.integers(1, 300),
    st.integers(1, 40),
    st.integers(1, 40),
    st.integers(0, 99),
)
def test_random_shapes(device, count, items, width, k, seed):
    torch.manual_seed(seed)
    edges = random_edges(count, items, seed * 3)
    check_topk(torch.randn(count, width), torch.randn(items, width), k, device, edges)


def check_near_ties(device, queries, scale, dtype):
    """Large terms cancel, so the order of the float32 products says little of the exact one."""
    x = torch.randn(queries, 1, dtype=dtype) * torch.tensor([1.0, -1.0]).repeat(18)
    items = 1000 + torch.randint(50, (2100, 36)).to(dtype) * 2**-12
    x, items = x.bfloat16().to(dtype), (items * scale).float().to(dtype)
    expected = twins.topk(x.double(), items.double(), 5, dtype=dtype)
    assert_same_ranking(mf.topk(x.to(device), items.to(device), 5), expected)


@pytest.mark.parametrize("queries", [1, 3, 21])
@pytest.mark.parametrize("scale", [1, 1e-22, 1e-42, 1e19])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_scan_rules_out_no_near_tie(instruction_set, monkeypatch, queries, scale, dtype):
    monkeypatch.setitem(native.BACKENDS, "cpu", instruction_set)
    check_near_ties("cpu", queries, scale, dtype)


@pytest.mark.parametrize("scale", [1, 1e-22, 1e-42, 1e19])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_cuda_filter_rules_out_no_near_tie(cuda_like, scale, dtype):
    check_near_ties(cuda_like, 3, scale, dtype)
