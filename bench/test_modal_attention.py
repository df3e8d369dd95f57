from typing import NamedTuple

import torch

import mmrec_fast as mf
from bench.cases import OURS, tables


class Case(NamedTuple):
    rows: int
    width: int
    modalities: int

    def __str__(self):
        return f"{self.modalities} × {self.rows:,} × {self.width}"


JOB = "attention over modalities, forward and backward"
CONTENDERS = [OURS, "eager torch"]
CASES = {
    "tiny": [Case(50, 8, 2)],
    "cpu": [Case(19_445, 64, 2)],
    "sweep": [Case(100, 16, 2), Case(3000, 50, 3), Case(4000, 256, 2), Case(100_000, 8, 4)],
    "cuda": [Case(19_445, 64, 2)],
}


def test_modal_attention(race, case, contender, device):
    layer = mf.nn.ModalAttention(case.modalities, case.width).to(device)
    grad, *guides = tables([case.rows] * (1 + case.modalities), device, case.width)
    inputs = [*(guide.requires_grad_() for guide in guides), *layer.parameters()]

    def ours():
        return torch.autograd.grad(layer(guides, guides), inputs, grad)

    def eager():
        parts = zip(layer.queries, layer.keys, guides, strict=True)
        shares = torch.stack([query(key(guide).tanh_()) for query, key, guide in parts]).softmax(0)
        total = shares[0] * guides[0]
        for share, guide in zip(shares[1:], guides[1:], strict=True):
            total = torch.addcmul(total, share, guide)
        return torch.autograd.grad(total, inputs, grad)

    race(ours if contender == OURS else eager)
    torch.testing.assert_close(ours(), eager(), atol=2e-2, rtol=1e-3)
