from typing import NamedTuple

import torch
import torch.nn.functional as F

import mmrec_fast as mf
from bench.cases import OURS, Counts, Size, tables, vectorised_sampler


class Case(NamedTuple):
    size: Size | Counts
    batch: int
    width: int = 64

    def __str__(self):
        return f"{self.size}, batch {self.batch:,}" + f", {self.width} wide" * (self.width != 64)


JOB = "BPR with sampling, two modalities, forward and backward"
CONTENDERS = [OURS, "eager torch"]
SIZES = [Case(Size(1), 2048), Case(Size(10), 2048), Case(Size(10), 20_480)]
BATCHES = [Case(Counts(26_000, 14_000, 200_000), 4**power) for power in range(3, 9)]
CASES = {"tiny": [Case(Size(0.02), 64)], "cpu": SIZES + BATCHES, "cuda": SIZES}
CASES["sweep"] = [
    Case(Size(0.005), 8, 8),
    Case(Size(0.2, 2), 500, 100),
    Case(Size(1), 100_000, 16),
    Case(Size(1), 4096, 512),
]


def test_bpr(race, case, contender, device):
    n, m = case.size.shape
    inputs = [
        table.mul_(0.1).requires_grad_() for table in tables([n, m, m, m], device, case.width)
    ]
    user_table, item_table, *modal = inputs
    pairs = case.size.pairs(device)
    graph, sample = mf.Graph.from_edges(*pairs, (n, m), norm=None), vectorised_sampler(pairs, m)
    users, positives = pairs[:, : case.batch].contiguous()

    def ours(seed=None):
        options = {"modal_tables": modal, "modal_weight": 0.01, "exclude": graph, "seed": seed}
        return torch.autograd.grad(
            mf.bpr_loss(user_table, item_table, users, positives, **options), inputs
        )

    def eager(negatives):
        # One gather a table, and so one dense gradient a table.
        user_rows, both = F.embedding(users, user_table), torch.stack([positives, negatives])
        losses = []
        for table in (item_table, *modal):
            positive, negative = (F.embedding(both, table) * user_rows).sum(2)
            losses.append(F.softplus(negative - positive).mean())
        return torch.autograd.grad(losses[0] + 0.01 * sum(losses[1:]), inputs)

    race(ours if contender == OURS else lambda: eager(sample(users)))
    torch.testing.assert_close(
        ours(0), eager(mf.sample_negatives(graph, users, 0)), atol=1e-8, rtol=1e-4
    )
