import copy
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

import mmrec_fast as mf
from python_tests.helpers import random_edges, random_graph


def test_each_layer_is_its_op_after_a_copy_and_a_move(real_device):
    graph, square = random_graph(8, 6, 14, "cpu")[0], random_graph(6, 6, 14, "cpu")[0]
    g, s = graph.to(real_device), square.to(real_device)
    u, i = (torch.randn(n, 4, device=real_device) for n in (8, 6))
    b = torch.arange(5, device=real_device)

    def moved(layer):
        assert not layer.state_dict()
        return copy.deepcopy(layer).half().to(real_device)

    pairs = [
        (moved(mf.nn.SpMM(graph))(i), mf.spmm(g, i)),
        (
            moved(mf.nn.Propagate(square, weights=torch.tensor([1, 2])))(i),
            mf.propagate(s, i, weights=[1, 2]),
        ),
        (moved(mf.nn.LightGCN(graph, layers=3))(u, i), mf.propagate_bipartite(g, u, i, 3)),
        (moved(mf.nn.TopK(3, graph))(u, i), mf.topk(u, i, 3, g)),
        (moved(mf.nn.KNN(3, include_self=False))(i), mf.knn(i, 3, False)),
        (moved(mf.nn.KNNGraph(3))(i).edges(), mf.knn_graph(i, 3).edges()),
        (moved(mf.nn.NegativeSampler(graph))(b, 4), mf.sample_negatives(g, b, 4)),
        (moved(mf.nn.NeighborSampler(graph, 3, 1))(b, 4), mf.sample_neighbors(g, b, 3, 4, held=1)),
        (
            moved(mf.nn.SoftmaxLoss(graph, 3))(u, i, b, 4),
            mf.softmax_loss(u, i, g, b, negatives=3, seed=4),
        ),
        (moved(mf.nn.PruneEdges(graph, 0.5))(4).edges(), mf.prune_edges(g, 0.5, 4).edges()),
        (moved(mf.nn.PruneEdges(graph, 0.5)).eval()(4).edges(), g.edges()),
        (moved(mf.nn.BPRLoss())(u, i, b, b, b + 1), mf.bpr_loss(u, i, b, b, b + 1)),
        (
            moved(mf.nn.BPRLoss(graph, 0.1))(u, i, b, b, modal_tables=[-i], seed=4),
            mf.bpr_loss(u, i, b, b, modal_tables=[-i], modal_weight=0.1, exclude=g, seed=4),
        ),
    ]
    for got, expected in pairs:
        torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_learned_weights_train_copy_and_reload(real_device):
    values, weights = nn.Parameter(torch.ones(20)), nn.Parameter(torch.ones(3))
    graph = mf.Graph.from_edges(*random_edges(6, 6, 20), (6, 6), norm="row", values=values)
    layer = mf.nn.Propagate(graph, weights=weights).to(real_device)
    untrained = copy.deepcopy(layer)
    assert set(layer.state_dict()) == {"edge_values", "weights"}
    x = torch.randn(6, 3, device=real_device)
    before = layer(x).detach()
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)
    for _ in range(3):
        optimizer.zero_grad()
        layer(x).square().sum().backward()
        optimizer.step()
    assert layer(x).norm() < before.norm()
    assert (layer.edge_values != 1).any()
    assert torch.equal(untrained(x), before)
    untrained.load_state_dict(layer.state_dict())
    assert torch.equal(untrained(x), layer(x))


def test_the_example_swaps_layers_without_changing_the_losses():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "lightgcn.py")
    plain, fast = (example["train"](example[name], steps=10) for name in ("Plain", "Fast"))
    assert fast == pytest.approx(plain, rel=1e-5)
    assert fast[-1] < fast[0]


@pytest.mark.parametrize("with_hook", [True, False])
def test_the_graph_follows_its_layer_even_without_torchs_private_hook(with_hook, monkeypatch):
    if not with_hook:
        monkeypatch.delattr(mf.nn.GraphModule, "_apply")
    model = nn.Sequential(mf.nn.SpMM(random_graph(8, 6, 14, "cpu")[0])).to("meta")
    assert model[0].graph.device.type == "meta"
