from typing import NamedTuple

import torch
import torch.nn.functional as F

import mmrec_fast as mf
from bench.cases import OURS, Size, tables


class Case(NamedTuple):
    size: Size
    batch: int
    width: int

    def __str__(self):
        return f"{self.size}, {self.batch:,} users, {self.width} wide"


JOB = "softmax loss over all items, forward and backward"
CONTENDERS = [OURS, "eager torch"]
CASES = {
    "tiny": [Case(Size(0.02), 20, 16)],
    "cpu": [Case(Size(1), 1024, 128)],
    "sweep": [
        Case(Size(0.01), 16, 8),
        Case(Size(0.2), 300, 100),
        Case(Size(3), 64, 256),
        Case(Size(1), 2048, 24),
    ],
    "cuda": [Case(Size(1), 1024, 128), Case(Size(10), 4096, 128)],
}


def test_softmax(race, case, contender, device):
    inputs = [x.mul_(0.1).requires_grad_() for x in tables(case.size.shape, device, case.width)]
    graph = mf.Graph.from_edges(*case.size.pairs(device), case.size.shape, norm=None)
    users = torch.arange(case.batch, device=device)

    def ours():
        return torch.autograd.grad(mf.softmax_loss(*inputs, graph, users), inputs)

    def eager():
        logs = (F.embedding(users, inputs[0]) @ inputs[1].T).log_softmax(1)
        return torch.autograd.grad(-logs[graph.edges_of(users)].mean(), inputs)

    race(ours if contender == OURS else eager, memory=case.size.factor >= 1)
    torch.testing.assert_close(ours(), eager(), atol=1e-7, rtol=1e-4)
