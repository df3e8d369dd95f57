import torch

import mmrec_fast as mf
from bench.cases import OURS, tables
from python_tests import twins

JOB = "contrastive loss, by batch"
CONTENDERS = [OURS, "eager torch"]
CASES = {"tiny": [64], "cpu": [2048, 8192], "sweep": [256], "cuda": [8192]}


def test_contrastive(race, case, contender, device):
    pair = [x.requires_grad_() for x in tables([case, case], device, 64)]

    def gradients(loss):
        return torch.autograd.grad(loss(*pair), pair)

    got = race(
        lambda: gradients(mf.contrastive_loss if contender == OURS else twins.contrastive_loss)
    )
    torch.testing.assert_close(got, gradients(mf.contrastive_loss))
