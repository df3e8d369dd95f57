import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmrec_fast as mf
from mmrec_fast._runtime import native
from mmrec_fast.ops.rounding import rounded_products
from python_tests import twins
from python_tests.helpers import (
    DTYPES,
    assert_matches,
    assert_same_function,
    graph_and_twin,
    hub_graph,
    random_edges,
    random_graph,
)


def check_spmm(graph, a, x, device):
    return assert_same_function(lambda x: mf.spmm(graph, x), lambda x: a @ x, [x], device)[0]


def check_bipartite(graph, a, width, device, dtype=torch.float32, layers=2):
    return assert_same_function(
        lambda u, i: mf.propagate_bipartite(graph, u, i, layers=layers),
        lambda u, i: twins.propagate_bipartite(a, u, i, [1 / (layers + 1)] * (layers + 1)),
        [torch.randn(side, width).to(dtype) for side in graph.shape],
        device,
    )


def test_a_case_worked_on_paper(device):
    graph = mf.Graph.from_edges([0, 0, 1], [0, 1, 1], (3, 2), norm="sym").to(device)
    out = mf.spmm(graph, torch.tensor([[2.0], [4.0]], device=device))
    assert out[:, 0].tolist() == pytest.approx([2 / 2**0.5 + 4 / 2, 4 / 2**0.5, 0])


@pytest.mark.parametrize("width", [1, 2, 3, 4, 8, 17, 64, 100, 128, 131, 300])
def test_any_width(device, width):
    check_spmm(*random_graph(40, 23, 150, device), torch.randn(23, width), device)


@pytest.mark.parametrize("norm", ["sym", "row", None])
@pytest.mark.parametrize("layers", [0, 1, 3])
def test_a_directed_graph(device, norm, layers):
    graph, a = random_graph(30, 30, 80, device, norm)
    assert_same_function(
        lambda x: mf.propagate(graph, x, layers=layers),
        lambda x: twins.propagate(a, x, [1 / (layers + 1)] * (layers + 1)),
        [torch.randn(30, 12)],
        device,
    )


@pytest.mark.parametrize("weights", [[0.5, -1.0, 2.0], [0, 0, 1], [1, 0], [3.0]])
def test_layer_weights(device, weights):
    graph, a = random_graph(30, 30, 80, device)
    assert_same_function(
        lambda x: mf.propagate(graph, x, weights=weights),
        lambda x: twins.propagate(a, x, weights),
        [torch.randn(30, 5)],
        device,
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [7, 64])
def test_every_dtype_is_rounded_once(device, dtype, width):
    graph, a = random_graph(50, 20, 300, device, "row")
    assert check_bipartite(graph, a, width, device, dtype, layers=3)[0].dtype == dtype
    assert check_spmm(graph, a, torch.randn(20, width).to(dtype), device).dtype == dtype


@pytest.mark.parametrize("width", [1, 5, 16, 37, 136])
def test_hubs(device, width):
    check_bipartite(*hub_graph(device), width, device)


def test_half_sums_do_not_stall(device):
    edges = (torch.zeros(5000, dtype=torch.int64), torch.arange(5000))
    graph, _ = graph_and_twin(edges, (1, 5000), device, None)
    assert mf.spmm(graph, torch.ones(5000, 8, dtype=torch.float16, device=device))[0, 0] == 5000


def test_nan_reaches_only_the_rows_that_touch_it(device):
    graph = mf.Graph.from_edges([0, 1], [0, 1], (3, 3), norm="sym").to(device)
    x = torch.tensor([[1.0], [torch.nan], [torch.inf]], device=device)
    assert mf.spmm(graph, x).nan_to_num(-1).flatten().tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    ("n", "m", "width"), [(0, 0, 4), (0, 3, 4), (3, 0, 4), (3, 2, 0), (3, 2, 4)]
)
def test_empty_inputs(device, n, m, width):
    check_bipartite(*random_graph(n, m, 0, device), width, device)


def test_strided_and_misaligned_inputs(device):
    graph, a = random_graph(9, 20, 60, device)
    base = torch.randn(40, 40, device=device)
    for x in (
        base[::2, ::5],
        base.T[:20],
        base[0].expand(20, 40),
        base.flatten()[1:161].view(20, 8),
    ):
        assert_matches(mf.spmm(graph, x), a @ x.cpu().double())


def test_autocast_takes_mixed_tables(device):
    graph, a = random_graph(9, 20, 60, device)
    users, items = torch.randn(9, 8), torch.randn(20, 8).bfloat16()
    with torch.autocast(device.type, dtype=torch.bfloat16):
        got = mf.propagate_bipartite(graph, users.to(device), items.to(device))
    expected = twins.propagate_bipartite(a, users.double(), items.double(), [1 / 3] * 3)
    assert_matches(torch.cat(got), torch.cat(expected), torch.float32)


@pytest.mark.parametrize("norm", ["sym", "row", None])
def test_learned_values_and_layer_weights(device, norm):
    rows, cols = random_edges(14, 9, 70)

    def op(values, weights, users, items):
        graph = mf.Graph.from_edges(
            rows.to(device), cols.to(device), (14, 9), norm=norm, values=values
        )
        return mf.propagate_bipartite(graph, users, items, weights=weights)

    def twin(values, weights, users, items):
        a = twins.adjacency(rows, cols, (14, 9), norm, values)
        return twins.propagate_bipartite(a, users, items, weights)

    inputs = [torch.rand(70) + 0.1, torch.randn(3), torch.randn(14, 37), torch.randn(9, 37)]
    assert_same_function(op, twin, inputs, device)


def test_gradcheck(device):
    rows, cols = (side.to(device) for side in random_edges(5, 5, 9))
    fixed = mf.Graph.from_edges(rows, cols, (5, 5), norm="row")
    x, y = torch.randn(2, 5, 2, dtype=torch.float64, device=device, requires_grad=True)
    values = (torch.rand(9, dtype=torch.float64, device=device) + 0.5).requires_grad_()

    def learned(values, x):
        return mf.spmm(mf.Graph.from_edges(rows, cols, (5, 5), norm="sym", values=values).T, x)

    def layers(x, y):
        return mf.propagate_bipartite(fixed, mf.propagate(fixed, x), mf.spmm(fixed, y))

    assert torch.autograd.gradcheck(learned, (values, x))
    assert torch.autograd.gradcheck(layers, (x, y))
    assert torch.autograd.gradgradcheck(layers, (x, y), fast_mode=True)


@given(
    st.integers(1, 60),
    st.integers(1, 60),
    st.integers(0, 400),
    st.integers(1, 70),
    st.integers(0, 99),
)
def test_random_shapes(device, n, m, edges, width, seed):
    torch.manual_seed(seed)
    graph, a = random_graph(n, m, edges, device)
    check_spmm(graph.T, a.T, torch.randn(n, width, dtype=torch.float64), device)


ROWS = {
    "ascending": ([0, 3, 10, 13], range(0, 2600, 2)),
    "repeated": ([10, 2, 10], [7, 2599, 7, 0]),
    "all users": (None, [5]),
    "no items": ([3], []),
}


def check_rows(graph, a, rows, width, layers, device, dtype=torch.float32):
    def twin(users, items):
        whole = twins.propagate_bipartite(a, users, items, [1 / (layers + 1)] * (layers + 1))
        return tuple(x if own is None else x[[*own]] for x, own in zip(whole, rows, strict=True))

    assert_same_function(
        lambda users, items: mf.propagate_bipartite(graph, users, items, layers, rows=rows),
        twin,
        [torch.randn(side, width, dtype=dtype) for side in graph.shape],
        device,
    )


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(("width", "layers"), [(3, 0), (37, 1), (64, 3)])
def test_some_rows(device, rows, width, layers):
    check_rows(*hub_graph(device), ROWS[rows], width, layers, device)


def test_some_rows_in_float64(device):
    check_rows(*hub_graph(device), ROWS["repeated"], 5, 2, device, torch.float64)


@given(
    st.integers(1, 60),
    st.integers(1, 60),
    st.integers(1, 140),
    st.integers(1, 4),
    st.integers(0, 99),
)
def test_random_rows(n, m, width, layers, seed):
    torch.manual_seed(seed)
    rows = [torch.randint(side, (1 + seed % side,)).tolist() for side in (n, m)]
    check_rows(*random_graph(n, m, 5 * seed, "cpu"), rows, width, layers, torch.device("cpu"))


def test_some_rows_have_a_second_derivative():
    graph, a = random_graph(9, 7, 30, "cpu")
    users, items = (torch.randn(side, 4, requires_grad=True) for side in graph.shape)

    def curvature(sums):
        (slope,) = torch.autograd.grad(sums.pow(3).sum(), items, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), users)[0]

    whole = twins.propagate_bipartite(a.float(), users, items, [1 / 3] * 3)[0]
    some = mf.propagate_bipartite(graph, users, items, rows=([1, 4], [0]))[0]
    torch.testing.assert_close(curvature(some), curvature(whole[[1, 4]]))


@pytest.mark.parametrize("width", [1024, 1034])
def test_tables_too_large_for_a_cache_get_the_bits_of_small_ones(
    instruction_set, width, monkeypatch, set_threads
):
    """The kernel then goes panel by panel, and at the first width streams its result."""
    monkeypatch.setitem(native.BACKENDS, "cpu", instruction_set)
    graph, square = hub_graph("cpu")[0], random_graph(2600, 2600, 14_000, "cpu")[0]
    users, items = (torch.randn(side, width) for side in graph.shape)

    def results(users, items):
        sums = mf.propagate_bipartite(graph, users, items, 3)
        return torch.cat([*sums, mf.propagate(square, items), mf.spmm(square, items)])

    expected = torch.cat([*map(results, users.split(160, 1), items.split(160, 1))], 1)
    for threads in (1, 2, 3):
        set_threads(threads)
        assert torch.equal(results(users, items), expected)


@pytest.mark.parametrize(
    ("width", "layers", "used_share"), [(32, 1, 1), (64, 2, 0.1), (100, 3, 1), (160, 4, 0.1)]
)
def test_rounded_layer_sums(instruction_set, width, layers, used_share, monkeypatch, set_threads):
    monkeypatch.setitem(native.BACKENDS, "cpu", instruction_set)
    (graph, a), (square, b) = (
        random_graph(900, 400, 4000, "cpu"),
        random_graph(400, 400, 2000, "cpu"),
    )
    users, items = (
        torch.randn(n, width) * (torch.rand(n, 1) < used_share) * 1e-20 for n in a.shape
    )
    weights, runs = [0.5, -1, 2, 0, 1][-layers - 1 :], []
    rows = torch.arange(0, 900, 7), torch.arange(0, 400, 2)
    for threads in (1, 2, 3):
        set_threads(threads)
        with rounded_products():
            runs.append(
                [
                    *mf.propagate_bipartite(graph, users, items, weights=weights),
                    mf.propagate(square, items, weights=weights),
                    mf.spmm(graph, items),
                    *mf.propagate_bipartite(graph, users, items, weights=weights, rows=rows),
                ]
            )
    torch.testing.assert_close(runs[1:], [runs[0]] * 2, rtol=0, atol=0)

    def twin(change):
        u, i, w = change(users.double()), change(items.double()), change(torch.tensor(weights))
        sums = twins.propagate_bipartite(a, u, i, w)
        return [*sums, twins.propagate(b, i, w), a @ i, sums[0][rows[0]], sums[1][rows[1]]]

    for got, exact, size in zip(runs[0], twin(torch.clone), twin(torch.abs), strict=True):
        assert ((got - exact).abs() <= (layers * 2**-8 + 1e-5) * size).all()
        assert 1e-4 < (got - exact).norm() / exact.norm() < 5e-3


def test_a_rounded_layer_sum_passes_on_what_is_not_finite():
    x = torch.zeros(3, 32)
    x.view(torch.int32)[0, 0], x[1, 17] = -1, torch.inf  # the first is a NaN with every bit set
    graph = mf.Graph.from_edges([2, 2], [0, 1], (3, 3), norm=None)
    with rounded_products():
        assert mf.propagate(graph, x, layers=1)[2].isfinite().logical_not().nonzero().tolist() == [
            [0],
            [17],
        ]
