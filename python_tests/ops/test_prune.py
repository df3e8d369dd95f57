import pytest
import torch

import mmrec_fast as mf
from python_tests import twins
from python_tests.helpers import assert_matches, graph_and_twin, random_edges, random_graph


def dense(graph):
    return torch.from_numpy(graph.to_scipy().toarray())


@pytest.mark.parametrize("keep", [0, 0.2, 1])
@pytest.mark.parametrize("norm", ["sym", "row", None])
def test_the_kept_edges_are_normalised_afresh(device, keep, norm):
    graph, whole = random_graph(30, 20, 200, device, norm)
    pruned = mf.prune_edges(graph, keep, seed=1)
    rows, cols = (side.cpu() for side in pruned.edges())
    assert pruned.nnz == round(keep * graph.nnz)
    assert whole[rows, cols].all()
    expected, x = twins.adjacency(rows, cols, (30, 20), norm), torch.randn(30, 3)
    assert_matches(dense(pruned), expected)
    assert_matches(mf.spmm(pruned.T, x.to(device)), expected.T @ x.double())
    assert torch.equal(dense(mf.prune_edges(graph.T, keep, seed=1)), dense(pruned).T)


def test_a_subgraph_keeps_values_in_either_direction():
    edges, values = random_edges(9, 7, 30), torch.rand(30)
    graph, sums = graph_and_twin(edges, (9, 7), "cpu", None, values)
    for whole, expected in ((graph, sums), (graph.T, sums.T)):
        kept = whole.edges()[1] % 2 == 0
        assert_matches(
            dense(whole.subgraph(kept)), expected * (torch.arange(whole.shape[1]) % 2 == 0)
        )


def test_an_edge_is_drawn_in_proportion_to_its_weight():
    graph = mf.Graph.from_edges([0, 0, 1, 2], range(4), (3, 4), norm=None, values=[1, 2, 3, 4])
    drawn = torch.cat([mf.prune_edges(graph, 0.25, seed).edges()[1] for seed in range(2000)])
    assert (drawn.bincount() / 2000).tolist() == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.03)
