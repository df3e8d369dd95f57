"""The dense ops that the models are made of."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import mmrec_fast as mf
from mmrec_fast.ops.dense import linear, matmul, transpose
from mmrec_fast.ops.modal_attention import modal_attention
from mmrec_fast.ops.normalize import add_normalized
from python_tests import twins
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


@pytest.mark.parametrize("width", [1, 19, 64])
def test_add_normalized(device, width):
    def twin(addend, x, a, b):
        return addend + F.normalize(x.lerp(a * b, 0.3))

    tables = [torch.randn(25, width + 1) for _ in range(4)]
    assert_same_function(lambda e, x, *p: add_normalized(e, x, p, 0.3), twin, tables, device)
    tables[1][3] = 0
    assert_same_function(add_normalized, lambda e, x: e + F.normalize(x), tables[:2], device)


@pytest.mark.parametrize(("count", "width", "rows"), [(2, 64, 40), (3, 21, 300), (2, 5, 0)])
@pytest.mark.parametrize("values", ["the guides", "others", "gated"])
def test_modal_attention(device, count, width, rows, values, monkeypatch):
    monkeypatch.setattr("mmrec_fast.ops.modal_attention._ROWS_AT_ONCE", 270)

    def split(tables):
        return tables[:count], tables[-count:]

    def ours(w, b, q, *tables):
        return modal_attention(*split(tables), w, b, q, gated=values == "gated")

    def twin(w, b, q, *tables):
        guides, given = split(tables)
        given = [*map(torch.sigmoid, given)] if values == "gated" else given
        return twins.modal_attention(guides, given, w, b, q)

    tables = [torch.randn(rows, width) for _ in range(count * (1 if values == "the guides" else 2))]
    weights = [
        torch.randn(count, *shape) / width**0.5 for shape in ((width, width), (width,), (width,))
    ]
    assert_same_function(ours, twin, weights + tables, device)


def test_the_attention_layer_takes_batches_halves_and_autocast(real_device):
    layer = mf.nn.ModalAttention(2, 6).to(real_device)
    guides, values = ([torch.randn(3, 5, w, device=real_device) for _ in range(2)] for w in (6, 4))
    logits = [q(k(g).tanh()) for q, k, g in zip(layer.queries, layer.keys, guides, strict=True)]
    expected = (torch.stack(logits).softmax(0) * torch.stack(values)).sum(0)
    torch.testing.assert_close(layer(guides, values), expected)
    with torch.autocast(real_device.type, torch.bfloat16):
        mixed = layer([g.bfloat16() for g in guides], values)
    halves = layer.half()([g.half() for g in guides], [v.half() for v in values])
    torch.testing.assert_close([mixed, halves.float()], [expected] * 2, atol=0.02, rtol=0.02)
