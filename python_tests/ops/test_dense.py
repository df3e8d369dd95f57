import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from mmrec_fast.ops.dense import linear, matmul, transpose
from python_tests.helpers import assert_matches, assert_same_function


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (7, 0, 3), (0, 4, 4), (300, 70, 65), (13, 1300, 17), (20, 300, 700)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_matmul(device, shape, dtype):
    m, k, n = shape
    a, b, c = (torch.randn(size, dtype=dtype) for size in ((m, k), (k, n), (m, n)))
    x, y, z = (t.to(device, copy=True) for t in (a, b, c))
    product = a.double() @ b.double()
    assert_matches(matmul(x, y), product)
    assert_matches(matmul(transpose(x), y, transposed=True, addend=z, out=z), product + c)


@given(*[st.integers(1, 600)] * 3, st.booleans())
def test_matmul_of_chosen_rows(m, k, n, transposed):
    a, b = torch.randn(m, k).double(), torch.randn(m if transposed else k, n).double()
    rows = torch.randint(m, (m if transposed else 9,))
    expected = a.T @ b[rows] if transposed else a[rows] @ b
    assert_matches(matmul(a, b, transposed=transposed, rows=rows), expected)


@pytest.mark.parametrize("rows", [None, [4, 0, 4, 29]])
@pytest.mark.parametrize("frozen", [True, False])
def test_linear(device, rows, frozen):
    x, chosen = torch.randn(30, 21), rows and torch.tensor(rows, device=device)

    def ours(weight, bias, table=None):
        return linear(x.to(device) if frozen else table, weight, bias, chosen)

    def twin(weight, bias, table=None):
        return F.linear((x.double() if frozen else table)[rows or slice(None)], weight, bias)

    assert_same_function(ours, twin, [torch.randn(5, 21), torch.randn(5), x][: 3 - frozen], device)
