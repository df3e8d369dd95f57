"""How the extension takes tensors, and where its scratch memory comes from."""

import psutil
import pytest
import torch

import mmrec_fast as mf
from mmrec_fast._runtime import native

CPU = torch.device("cpu")


def test_a_tensor_that_no_kernel_can_read_is_refused():
    out = torch.empty(4, 3)
    with pytest.raises(ValueError, match="contiguous"):
        native.run("transpose", CPU, torch.ones(4, 3).T, out)
    with pytest.raises(ValueError, match=r"torch\.int8"):
        native.run("transpose", CPU, torch.ones(3, 4, dtype=torch.int8), out)


def test_the_extensions_own_scratch_gives_the_same_results_and_is_freed(monkeypatch):
    x, process = torch.randn(200, 512), psutil.Process()
    own = mf.knn(x, 5)
    before = process.memory_info().rss
    for _ in range(300):  # each call fills over 200 KB
        mf.knn(x, 5)
    assert process.memory_info().rss - before < 30 << 20
    monkeypatch.setattr(native.BACKENDS["cpu"], "own_scratch_below", 0)
    torch.testing.assert_close(mf.knn(x, 5), own, rtol=0, atol=0)
