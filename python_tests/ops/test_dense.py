import platform
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from mmrec_fast._runtime import native
from mmrec_fast.ops.dense import linear, matmul, transpose
from mmrec_fast.ops.rounding import frozen, kept_form, rounded_products
from python_tests.helpers import assert_matches, assert_same_function

on_x86 = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="other processors do not round dense products"
)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1),
        (7, 0, 3),
        (0, 4, 4),
        (300, 70, 65),
        (13, 1300, 17),
        (20, 300, 700),
        (1, 1300, 450),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_matmul(device, shape, dtype):
    m, k, n = shape
    a, b, c = (torch.randn(size, dtype=dtype) for size in ((m, k), (k, n), (m, n)))
    x, y, z = (t.to(device, copy=True) for t in (a, b, c))
    product = a.double() @ b.double()
    assert_matches(matmul(x, y), product)
    assert_matches(matmul(transpose(x), y, transposed=True), product)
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


@on_x86
@given(*[st.integers(24, 420)] * 3, st.booleans(), st.booleans())
def test_a_rounded_product_is_within_its_bound_at_any_scale(
    instruction_set, m, k, n, transposed, picks_rows
):
    a = torch.randn(m, k) * torch.logspace(-9, 9, m)[:, None]
    b, addend = torch.randn(k, n) * torch.logspace(3, -3, n), torch.randn(1, n) * 1e-12
    a[0], b[:, 1], a[2], b[:, 2] = 0, 0, 1, 1  # ones give the largest sum of whole numbers
    rows = torch.randperm(k if transposed else m) if picks_rows else None
    with mock.patch.dict(native.BACKENDS, cpu=instruction_set), rounded_products():
        got = matmul(a.T if transposed else a, b, transposed=transposed, rows=rows, addend=addend)
    if picks_rows:
        a, b = (a, b[rows]) if transposed else (a[rows], b)
    errors = (got - (a.double() @ b.double() + addend)).abs()
    assert (errors <= 5e-4 * a.double().norm(dim=1)[:, None] * b.norm(dim=0) + 1e-18).all()
    assert not torch.equal(got, matmul(a, b, addend=addend))


@on_x86
@given(st.integers(24, 1300), st.integers(24, 900), st.integers(24, 70))
def test_a_frozen_table_is_rounded_once_to_the_same_bits(instruction_set, rows, columns, outputs):
    table = torch.randn(rows, columns)
    view = frozen(table)
    with mock.patch.dict(native.BACKENDS, cpu=instruction_set), rounded_products():
        for is_changed in (False, False, True, False):
            if is_changed:
                table[-1] += 1
            weight, grad = torch.randn(columns, outputs), torch.randn(rows, outputs)
            assert torch.equal(matmul(view, weight), matmul(table, weight))
            got, expected = (matmul(grad, x, transposed=True) for x in (view, table))
            assert torch.equal(got, expected)
            assert kept_form(view, False)[0] == kept_form(view, True)[0] == 1


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_rounded_product_passes_on_what_is_not_finite(bad):
    a, b = torch.randn(30, 40), torch.randn(40, 50)
    a[3, 7] = b[9, 11] = bad
    with rounded_products():
        assert torch.equal(matmul(a, b).isfinite(), (a @ b).isfinite())


def test_a_rounded_product_has_the_same_bits_at_any_thread_count(set_threads):
    a, b, results = torch.randn(3000, 40), torch.randn(3000, 70), []
    for threads in (1, 3):
        set_threads(threads)
        with rounded_products():
            results.append(matmul(a, b, transposed=True))
    assert torch.equal(*results)
