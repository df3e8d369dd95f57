import pytest
import torch
import torch.nn.functional as F

from mmrec_fast.ops.normalize import add_normalized
from python_tests.helpers import assert_same_function


@pytest.mark.parametrize("width", [1, 19, 64])
def test_add_normalized(device, width):
    def twin(addend, x, a, b):
        return addend + F.normalize(x.lerp(a * b, 0.3))

    tables = [torch.randn(25, width + 1) for _ in range(4)]
    assert_same_function(lambda e, x, *p: add_normalized(e, x, p, 0.3), twin, tables, device)
    tables[1][3] = 0
    assert_same_function(add_normalized, lambda e, x: e + F.normalize(x), tables[:2], device)
