from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F

import mmrec_fast as mf
from bench.cases import OURS, WIDTH, Size, tables
from bench.sparse import CachedTranspose, coo


class Case(NamedTuple):
    size: Size
    layers: int
    width: int = WIDTH

    def __str__(self):
        return f"{self.size}, {self.layers} layers" + f", {self.width} wide" * (self.width != WIDTH)


JOB = "propagation, forward and backward"
CONTENDERS = [OURS, "embedding_bag", "torch CSR", "torch COO"]
CASES = {
    "tiny": [Case(Size(0.02), 2)],
    "cpu": [Case(Size(factor), layers) for factor in (1, 10) for layers in (2, 3)],
    "sweep": [
        Case(Size(0.005), 1, 16),
        Case(Size(0.1), 4, 100),
        Case(Size(1), 2, 1),
        Case(Size(1, 0), 2, 8),
        Case(Size(1, 2), 2, 33),
        Case(Size(0.5), 2, 512),
        Case(Size(4, 2), 1, 128),
    ],
    "cuda": [Case(Size(factor), 3) for factor in (1, 10, 100)],
    "cuda full": [Case(Size(850), 3)],
}


def peer_product(contender, graph):
    """Over the square, symmetric matrix of users and items, which is its own transpose."""
    rows, cols = graph.edges()
    edges = torch.stack([rows, cols + graph.shape[0]])
    nodes = sum(graph.shape)
    matrix = coo(torch.cat([edges, edges.flip(0)], 1), graph.weights().repeat(2), (nodes, nodes))
    if contender == "torch COO":
        return lambda x: torch.sparse.mm(matrix, x)
    csr = matrix.to_sparse_csr()
    indptr, indices, values = csr.crow_indices().int(), csr.col_indices().int(), csr.values()
    if contender == "torch CSR":
        return torch.sparse_csr_tensor(
            indptr, indices, values, csr.shape, check_invariants=True
        ).matmul
    return lambda x: F.embedding_bag(
        indices, x.detach(), indptr, mode="sum", per_sample_weights=values, include_last_offset=True
    )


@pytest.fixture(scope="module")
def graph(case, device):
    return mf.Graph.from_edges(*case.size.pairs(device), case.size.shape, norm="sym")


def test_propagate(race, case, contender, graph, device):
    x, grad = tables([sum(graph.shape)] * 2, device, case.width)
    halves = [half.clone().requires_grad_() for half in x.split(graph.shape)]

    def ours():
        out = mf.propagate_bipartite(graph, *halves, layers=case.layers)
        return torch.autograd.grad(out, halves, grad.split(graph.shape))

    def peer():
        total = layer = x
        for _ in range(case.layers):
            layer = CachedTranspose.apply(product, product, layer)
            total = total + layer
        return torch.autograd.grad(total / (case.layers + 1), x, grad)

    if contender == OURS:
        # A layer reads a row for each edge in both directions, and reads and writes one a node.
        race(
            ours,
            traffic=2
            * case.layers
            * (2 * graph.nnz * (8 + 4 * case.width) + len(x) * 8 * case.width),
        )
    else:
        product = peer_product(contender, graph)
        x.requires_grad_()
        assert (race(peer)[0] - torch.cat(ours())).abs().max() < 1e-4
