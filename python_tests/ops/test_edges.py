"""Inner products along edges, the softmax over them, and products with weights given at the call."""

import pytest
import torch

import mmrec_fast as mf
from python_tests import twins
from python_tests.helpers import assert_matches, assert_same_function, hub_graph, random_graph


def side(graph, dense, transposed):
    return (graph.T, dense.T != 0) if transposed else (graph, dense != 0)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("width", "dtype"), [(1, torch.float64), (19, torch.float32), (64, torch.float32)]
)
def test_sddmm(device, width, dtype, transposed):
    graph, mask = side(*random_graph(30, 17, 120, device), transposed)
    tables = [torch.randn(count, width, dtype=dtype) for count in graph.shape]
    assert_same_function(
        lambda a, b: mf.sddmm(graph, a, b), lambda a, b: twins.sddmm(mask, a, b), tables, device
    )


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_edge_softmax(device, dtype, transposed):
    graph, mask = side(*hub_graph(device), transposed)
    assert_same_function(
        lambda x: mf.edge_softmax(graph, x),
        lambda x: twins.edge_softmax(mask, x),
        [3 * torch.randn(graph.nnz, dtype=dtype)],
        device,
    )


def test_several_hubs_among_short_rows(device):
    """On a GPU, rows 0, 3 and 33 share a block, and 512 edges are the most that a warp takes."""
    degrees = torch.randint(6, (35,))
    degrees[[0, 1, 2, 3, 33, 34]] = torch.tensor([700, 512, 513, 600, 650, 520])
    mask = torch.arange(700) < degrees[:, None]
    graph = mf.Graph.from_edges(*mask.nonzero().T.to(device), mask.shape, norm="sym")
    scales = mask.sum(1, keepdim=True).double() * mask.sum(0)
    assert_matches(graph.weights(), scales[mask].rsqrt())
    assert_same_function(
        lambda x: mf.edge_softmax(graph, x),
        lambda x: twins.edge_softmax(mask, x),
        [3 * torch.randn(graph.nnz)],
        device,
    )


def test_edge_softmax_of_extreme_scores(device):
    graph = mf.Graph.from_edges([0, 0, 1, 1, 3, 3, 4, 4], [0, 1] * 4, (5, 2), norm=None).to(device)
    inf, nan = torch.inf, torch.nan
    scores = torch.tensor([1e30, 1e30, -inf, -1e30, -inf, -inf, nan, 0], device=device)
    expected = torch.tensor([0.5, 0.5, 0, 1, 0, 0, nan, nan])
    torch.testing.assert_close(mf.edge_softmax(graph, scores).cpu(), expected, equal_nan=True)


@pytest.mark.parametrize("transposed", [False, True])
def test_weights_given_at_the_call(device, transposed):
    graph, mask = side(*random_graph(21, 21, 90, device), transposed)

    def ours(weights, x):
        given = {"edge_weights": weights}
        return (
            mf.spmm(graph, x, **given),
            mf.propagate(graph, x, weights=[1, 2, 3], **given),
            *mf.propagate_bipartite(graph, x, -x, weights=[1, 2, 3], **given),
        )

    def twin(weights, x):
        a = torch.zeros(mask.shape, dtype=x.dtype).masked_scatter(mask, weights)
        return (
            a @ x,
            twins.propagate(a, x, [1, 2, 3]),
            *twins.propagate_bipartite(a, x, -x, [1, 2, 3]),
        )

    inputs = [torch.rand(graph.nnz), torch.randn(21, 10)]
    expected = assert_same_function(ours, twin, inputs, device)
    for fixed, learned in zip(ours(*(x.to(device) for x in inputs)), expected, strict=True):
        assert_matches(fixed, learned.detach().cpu())


def test_attention_has_second_derivatives_or_says_that_it_has_none():
    graph = random_graph(5, 4, 9, "cpu")[0]
    left, right = (torch.randn(n, 3, dtype=torch.float64, requires_grad=True) for n in graph.shape)
    assert torch.autograd.gradgradcheck(lambda a, b: mf.sddmm(graph, a, b), (left, right))
    shares = mf.edge_softmax(graph, mf.sddmm(graph, left, right))
    (grad,) = torch.autograd.grad(shares.square().sum(), left, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        grad.sum().backward()


def test_a_tangent_of_the_weights_is_never_dropped():
    graph, x = random_graph(5, 5, 9, "cpu")[0], torch.randn(5, 2)
    weights = torch.rand(graph.nnz)
    for op in (mf.spmm, mf.propagate):
        with pytest.raises(NotImplementedError):
            torch.func.jvp(lambda w, op=op: op(graph, x, edge_weights=w), (weights,), (weights,))
        with pytest.raises(NotImplementedError):
            torch.func.jvp(
                lambda w, y, op=op: op(graph, y, edge_weights=w), (weights, x), (weights, x)
            )


def test_graph_algebra(real_device):
    (a, dense_a), (b, dense_b) = (
        random_graph(9, 9, 30, real_device, norm) for norm in ("sym", "row")
    )
    total = sum([2 * a, b.T * -0.5])
    assert_matches(total.to_torch(torch.float64).to_dense(), 2 * dense_a - 0.5 * dense_b.T)
    assert_same_function(
        lambda share, x: (share * a.T + b) @ x,
        lambda share, x: (share * dense_a.T + dense_b) @ x,
        [torch.tensor(0.3), torch.randn(9, 4)],
        real_device,
    )
    learned = a.T * torch.tensor(3.0, device=real_device, requires_grad=True)
    assert learned.requires_grad
    assert not learned.detach().requires_grad
    assert_matches(learned.detach().to_torch().to_dense(), 3 * dense_a.T)
    assert_matches(mf.Graph.identity(4, real_device).to_torch().to_dense(), torch.eye(4))
    with pytest.raises(ValueError, match="of one shape"):
        a + mf.Graph.identity(4, real_device)
    with pytest.raises(TypeError):
        a * a
