import torch

from bench.cases import OURS
from mmrec_fast.ops.history_attention import history_attention
from python_tests import twins

JOB = "attention over a history, 4 heads of 16, by users and slots"
CONTENDERS = [OURS, "eager torch"]
CASES = {"tiny": [(4, 5)], "cpu": [(256, 30), (40, 200)], "sweep": [(16, 10)], "cuda": [(256, 30)]}


def test_history_attention(race, case, contender, device):
    torch.manual_seed(0)
    slots = torch.randn(*case, 192, device=device, requires_grad=True)
    history = torch.zeros(case, dtype=torch.int64, device=device)
    kept = torch.dropout(torch.ones(case[0], 4, case[1], case[1], device=device), 0.15, True)

    def gradient(attend):
        return torch.autograd.grad(attend(slots, history, 4, kept).sum(), slots)

    got = race(
        lambda: gradient(history_attention if contender == OURS else twins.history_attention)
    )
    torch.testing.assert_close(got, gradient(history_attention))
