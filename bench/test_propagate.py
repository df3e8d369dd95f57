from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F

import mmrec_fast as mf
from bench.cases import OURS, WIDTH, Counts, Size, tables
from bench.sparse import CachedTranspose, coo


class Case(NamedTuple):
    size: Size | Counts
    layers: int
    width: int = WIDTH

    def __str__(self):
        return f"{self.size}, {self.layers} layers" + f", {self.width} wide" * (self.width != WIDTH)


JOB = "propagation, forward and backward"
# It only reads the row of each edge, so it is no peer. Its ratio is our share of its rate.
BARE_GATHER = "(a bare gather)"
CONTENDERS = [OURS, "embedding_bag", "torch CSR", "torch COO", BARE_GATHER]
RANGE = [
    Case(size, 3, width)
    for size, widths in {
        Counts(12_000, 5_000, 100_000): (32, 72, 256),
        Counts(45_000, 16_000, 400_000): (32, 80, 256),
        Counts(80_000, 35_000, 1_000_000): (32, 128, 256),
        Counts(400_000, 120_000, 10_000_000): (32, 256),
    }.items()
    for width in widths
]
CASES = {
    "tiny": [Case(Size(0.02), 2)],
    "cpu": [Case(Size(1), 2), Case(Size(1), 3), Case(Size(10), 3), *RANGE],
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
    if contender == BARE_GATHER:
        starts = torch.linspace(0, len(indices), 1025, device=indices.device)[:-1].int()
        return lambda x: F.embedding_bag(indices, x, starts, mode="sum")
    return lambda x: F.embedding_bag(
        indices, x.detach(), indptr, mode="sum", per_sample_weights=values, include_last_offset=True
    )


@pytest.fixture(scope="module")
def graph(case, device):
    return mf.Graph.from_edges(*case.size.pairs(device), case.size.shape, norm="sym")


def test_propagate(race, case, contender, graph, device):
    if case in RANGE and contender.startswith("torch") and graph.nnz > 1_000_000:
        pytest.skip("it is slower than embedding_bag at every smaller size, and would take minutes")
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
    elif contender == BARE_GATHER:
        gather = peer_product(contender, graph)
        race(lambda: [gather(x) for _ in range(2 * case.layers)])
    else:
        product = peer_product(contender, graph)
        x.requires_grad_()
        assert (race(peer)[0] - torch.cat(ours())).abs().max() < 1e-4
