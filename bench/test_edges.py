import torch

import mmrec_fast as mf
from bench.cases import OURS, Size, tables
from python_tests import plain_ops
from python_tests.helpers import import_pyg

JOB = "attention along edges: sddmm, edge_softmax and a weighted product"
CONTENDERS = [OURS, "torch CSR", "PyG"]
CASES = {
    "tiny": [Size(0.02)],
    "cpu": [Size(1), Size(6, 1.6)],
    "sweep": [Size(0.05)],
    "cuda": [Size(10)],
}


def test_edges(race, case, contender, device):
    graph = mf.Graph.from_edges(*case.pairs(device), case.shape, norm=None)
    users, items = ((x / 4).requires_grad_() for x in tables(case.shape, device, 64))
    rows, columns = graph.edges()

    def with_ops(ops):
        shares = ops.edge_softmax(graph, ops.sddmm(graph, users, items))
        return ops.spmm(graph, items, edge_weights=shares)

    utils = import_pyg("utils") if contender == "PyG" else None  # outside the timed call

    def with_pyg():
        messages = items.index_select(0, columns)
        scores = (users.index_select(0, rows) * messages).sum(1)
        shares = utils.softmax(scores, rows, num_nodes=len(users))
        return utils.scatter(shares[:, None] * messages, rows, dim_size=len(users))

    def gradients(forward):
        return torch.autograd.grad(forward(), (users, items), users.detach())

    forwards = {
        OURS: lambda: with_ops(mf),
        "torch CSR": lambda: with_ops(plain_ops),
        "PyG": with_pyg,
    }
    got = race(lambda: gradients(forwards[contender]))
    torch.testing.assert_close(got, gradients(forwards[OURS]), atol=1e-3, rtol=1e-3)
