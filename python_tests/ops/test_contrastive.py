import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.ops import contrastive, softmax
from python_tests import twins
from python_tests.helpers import assert_same_function


@pytest.mark.parametrize("cosine", [True, False])
def test_against_the_twin_in_several_blocks(device, cosine, monkeypatch):
    for name in ("_CPU_BLOCK_SCORES", "_GPU_BLOCK_SCORES"):
        monkeypatch.setattr(contrastive, name, 1)
    assert_same_function(
        lambda a, b: mf.contrastive_loss(a, b, 0.5, cosine=cosine),
        lambda a, b: twins.contrastive_loss(a, b, 0.5, cosine=cosine),
        [torch.randn(60, 11) / 2, torch.randn(60, 11)],
        device,
    )


def test_no_batch_by_batch_matrix_is_held(monkeypatch):
    sizes, matmul = [], softmax.matmul

    def measured(*arguments, **options):
        out = matmul(*arguments, **options)
        sizes.append(out.numel())
        return out

    monkeypatch.setattr(softmax, "matmul", measured)
    x = torch.randn(3000, 4, requires_grad=True)
    mf.contrastive_loss(x, x.flip(1)).backward()
    assert max(sizes) < 3000**2 / 10


@pytest.mark.parametrize("count", [0, 1])
def test_a_batch_with_nothing_to_tell_apart_costs_nothing(count):
    x = torch.randn(count, 4, requires_grad=True)
    loss = mf.nn.ContrastiveLoss()(x, x)
    loss.backward()
    assert loss == 0
    assert not x.grad.any()
