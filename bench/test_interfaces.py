"""One LightGCN step through each of our interfaces. A peer's time here is our own other interface's."""

import torch

import mmrec_fast as mf
from bench.cases import OURS, Size, tables

JOB = "LightGCN and BPR as ops, forward and backward"
CONTENDERS = [OURS, "as layers", "as compiled layers"]
CASES = {"tiny": [], "cpu": [], "sweep": [Size(0.02), Size(1), Size(5)], "cuda": []}


class Step(torch.nn.Module):
    def __init__(self, graph):
        super().__init__()
        self.propagate, self.loss = mf.nn.LightGCN(graph, 2), mf.nn.BPRLoss(graph)

    def forward(self, user_table, item_table, users, items, seed):
        return self.loss(*self.propagate(user_table, item_table), users, items, seed=seed)


def test_interfaces(race, case, contender, device):
    pairs, seed = case.pairs(device), torch.zeros((), dtype=torch.int64, device=device)
    graph, batch = mf.Graph.from_edges(*pairs, case.shape, norm="sym"), pairs[:, :2048].contiguous()
    inputs = [table.requires_grad_() for table in tables(case.shape, device)]

    def ops(user_table, item_table, users, items, seed):
        propagated = mf.propagate_bipartite(graph, user_table, item_table, 2)
        return mf.bpr_loss(*propagated, users, items, exclude=graph, seed=seed)

    step = ops if contender == OURS else Step(graph)
    if "compiled" in contender:
        step = torch.compile(step, fullgraph=True, dynamic=False)
    arguments = (*inputs, *batch, seed)
    expected = torch.autograd.grad(ops(*arguments), inputs)
    torch.testing.assert_close(torch.autograd.grad(step(*arguments), inputs), expected)
    race(lambda: torch.autograd.grad(step(*arguments), inputs))
