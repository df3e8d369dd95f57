import pytest
import torch

import mmrec_fast as mf
from mmrec_fast._runtime import native
from python_tests import twins
from python_tests.helpers import (
    DTYPES,
    assert_matches,
    assert_same_function,
    graph_and_twin,
    hub_graph,
    import_pyg,
    random_graph,
)


def inputs(shape, heads, width, dtype=torch.float32):
    rows, columns = shape
    return [
        torch.randn(size).to(dtype)
        for size in ((columns, heads, width), (rows, heads), (columns, heads))
    ]


def check_gat(graph, dense, tensors, device, kept=1, slope=0.2, **options):
    assert_same_function(
        lambda *tensors: mf.gat(graph, *tensors, negative_slope=slope, **options),
        lambda *tensors: twins.gat(dense > 0, *tensors, slope, kept),
        tensors,
        device,
    )


@pytest.mark.parametrize(("heads", "width"), [(1, 1), (12, 8), (2, 64), (19, 5), (3, 150)])
def test_heads_and_widths(device, heads, width):
    check_gat(*random_graph(17, 23, 120, device), inputs((17, 23), heads, width), device)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_strides(device, dtype):
    tensors = [x.mT.contiguous().mT for x in inputs((9, 9), 3, 4, dtype)]
    check_gat(*random_graph(9, 9, 50, device), tensors, device)


def test_hubs_in_both_directions(device):
    hub, others = torch.zeros(300, dtype=torch.int64), torch.arange(300)
    # Without the self-loops, the hub's score would get a gradient of 300 terms that all cancel.
    edges = (torch.cat([hub, others, others]), torch.cat([others, hub, others]))
    check_gat(
        *graph_and_twin(edges, (300, 300), device),
        inputs((300, 300), 2, 6, torch.float64),
        device,
        slope=0.5,
    )


def test_rows_of_several_pieces(device):
    graph, dense = hub_graph(device)
    check_gat(graph, dense, inputs(graph.shape, 3, 4, torch.float64), device)


@pytest.mark.parametrize("slope", [0, 1])
def test_huge_scores_pick_the_largest(device, slope):
    graph, dense = random_graph(9, 12, 60, device)
    x, _, _ = inputs((9, 12), 2, 3)
    scores = (torch.full((9, 2), 4096.0), 128.0 * torch.randperm(24).view(12, 2))
    got = mf.gat(graph, *(t.to(device) for t in (x, *scores)), negative_slope=slope)
    assert_matches(got, twins.gat(dense > 0, *(t.double() for t in (x, *scores)), slope))


def dropout_factors(graph, heads, seed):
    """Read off a uniform attention over one-hot columns."""
    rows, columns = graph.shape
    x = torch.eye(columns, device=graph.device)[:, None].expand(-1, heads, -1)
    out = mf.gat(
        graph, x, x.new_zeros(rows, heads), x.new_zeros(columns, heads), dropout=0.4, seed=seed
    )
    return (out.mT.cpu() > 0).double() / 0.6


def test_dropout_is_one_mask_in_every_pass_and_on_every_device(device, monkeypatch):
    graph, dense = random_graph(30, 20, 400, device)
    kept = dropout_factors(graph, 18, seed=7)
    check_gat(graph, dense, inputs((30, 20), 18, 3), device, kept, dropout=0.4, seed=7)
    monkeypatch.setitem(native.BACKENDS, "cpu", native.cpu_backend("portable"))
    assert torch.equal(dropout_factors(graph.to("cpu"), 18, seed=7), kept)
    assert not torch.equal(dropout_factors(graph.to("cpu"), 18, seed=8), kept)


def test_dropout_is_unbiased_and_independent_across_heads():
    kept = dropout_factors(
        mf.Graph.from_torch(torch.ones(300, 200), norm=None), 18, seed=7
    ).flatten(0, 1)
    assert kept.mean() == pytest.approx(1, abs=0.003)  # four standard errors
    assert torch.corrcoef(kept.T).fill_diagonal_(0).abs().max() < 0.02


@pytest.mark.parametrize("shape", [(0, 0), (3, 0), (0, 3), (3, 3)])
def test_no_edges(device, shape):
    check_gat(*random_graph(*shape, 0, device), inputs(shape, 2, 3), device)


def test_gradcheck(device):
    graph, _ = random_graph(4, 5, 9, device)
    tensors = [x.to(device).requires_grad_() for x in inputs((4, 5), 2, 2, torch.float64)]
    assert torch.autograd.gradcheck(
        lambda *tensors: mf.gat(graph, *tensors, dropout=0.3, seed=1), tensors
    )


@pytest.mark.parametrize("concat", [True, False])
def test_the_layer_is_pygs(real_device, concat):
    theirs = import_pyg("nn").GATConv(7, 5, heads=3, concat=concat).double()
    torch.nn.init.normal_(theirs.bias)
    graph, _ = random_graph(20, 20, 70, "cpu")
    ours = mf.nn.GraphAttention(graph, 7, 5, heads=3, concat=concat).double().to(real_device)
    ours.load_state_dict(theirs.state_dict())
    edge_index = torch.stack(graph.edges()[::-1])
    assert_same_function(
        ours, lambda x: theirs(x, edge_index), [torch.randn(20, 7).double()], real_device
    )
    for name, parameter in theirs.named_parameters():
        assert_matches(ours.get_parameter(name).grad, parameter.grad)


@pytest.mark.parametrize("offset", [1e3, 1e5, 1e7])
def test_large_scores_that_lie_close_together(device, offset):
    """They are whole numbers, so their sums are exact, and only the normaliser is rounded."""
    graph, dense = random_graph(30, 20, 200, device)
    scores = [offset + torch.randint(4, (30, 2)), torch.randint(4, (20, 2)).float()]

    def twin(x, column_scores):
        logits = column_scores.T[:, None, :].expand(2, 30, 20).masked_fill(dense == 0, -1e300)
        return torch.einsum("hrc,chw->rhw", logits.softmax(2) * (dense != 0), x)

    def ours(x, column_scores):
        return mf.gat(graph, x, scores[0].to(device), column_scores)

    assert_same_function(ours, twin, [torch.randn(20, 2, 5), scores[1]], device)


def test_an_edge_index_runs_from_source_to_target():
    graph = mf.Graph.from_edge_index([[0, 0], [1, 2]], (1, 3), norm=None)
    assert mf.spmm(graph, torch.ones(1, 1)).tolist() == [[0], [1], [1]]


def test_edges_given_at_the_call_are_used_as_pyg_uses_them():
    conv = import_pyg("nn").GATConv(4, 3, heads=2)
    layer = mf.nn.GraphAttention(mf.Graph.from_edges([0], [1], (9, 9), norm=None), 4, 3, heads=2)
    layer.load_state_dict(conv.state_dict())
    x, edge_index = torch.randn(9, 4), torch.randint(9, (2, 30)).unique(dim=1)
    torch.testing.assert_close(layer(x, edge_index), conv(x, edge_index))
    with pytest.raises(ValueError, match="repeats an edge"):
        layer(x, edge_index.repeat(1, 2))
    with pytest.raises(ValueError, match="Give a seed as seed="):
        layer(x, 3)
