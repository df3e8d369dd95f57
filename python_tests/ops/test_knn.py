import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import mmrec_fast as mf
from mmrec_fast.distributed import ProcessGroup
from mmrec_fast.ops.search import find_copies
from python_tests import twins
from python_tests.helpers import DTYPES, assert_same_ranking

with_and_without_self = pytest.mark.parametrize("include_self", [True, False])


def check_knn(x, k, device, include_self=True):
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    got = mf.knn(x.to(device), k, include_self=include_self)
    assert_same_ranking(got, twins.knn(x.double(), k, include_self, dtype))
    return got


@with_and_without_self
@pytest.mark.parametrize(
    ("rows", "width", "k"), [(450, 19, 10), (200, 2, 1), (60, 1100, 4), (210, 8, 150)]
)
def test_random_features(device, rows, width, k, include_self):
    check_knn(torch.randn(rows, width) * torch.rand(rows, 1), k, device, include_self)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_strides(device, dtype):
    check_knn(torch.randn(12, 90).to(dtype).T, 5, device)


@with_and_without_self
def test_identical_and_zero_rows(device, include_self):
    x = torch.rand(400, 12)
    order = torch.randperm(400)
    x[order[:150]] = x.mean(0)
    x[order[150:200]] = 0
    x[order[200:207]] = x[order[200]].clone()
    scores, indices = check_knn(x, 6, device, include_self)
    assert not scores[order[150]].any()
    own = indices.cpu() == torch.arange(400)[:, None]
    assert own[:, 0].all() if include_self else not own.any()


def test_all_rows_zero(device):
    check_knn(torch.zeros(40, 3), 4, device)


def test_parallel_rows_of_other_lengths_tie(device):
    x = torch.tensor([1.0, 2, 3]) * torch.arange(1.0, 201)[:, None]
    scores, indices = check_knn(x, 3, device)
    assert indices[100].tolist() == [100, 0, 1]
    assert (scores == 1).all()


def test_sparse_binary_features(device):
    check_knn((torch.rand(260, 60) < 0.02).float(), 10, device)


@pytest.mark.parametrize("gap", [1e-1, 1e-2, 1e-4])
@pytest.mark.parametrize(("rows", "width"), [(270, 16), (70, 300)])
def test_near_duplicates(device, gap, rows, width):
    check_knn(torch.randn(width) + gap * torch.randn(rows, width), 5, device, include_self=False)


@pytest.mark.parametrize("scale", [1e-42, 1e-25, 1e25, 1e37])
def test_float32_extremes(device, scale):
    check_knn(torch.randn(50, 6) * scale, 4, device)


def test_k_may_be_every_row(device):
    check_knn(torch.randn(7, 3), 7, device)
    check_knn(torch.randn(7, 3), 6, device, include_self=False)
    assert mf.knn(torch.empty(0, 3, device=device), 4)[1].shape == (0, 4)


def test_knn_graph(device):
    x = torch.randn(30, 5)
    expected = torch.zeros(30, 30, dtype=torch.float64).scatter(
        1, twins.knn(x.double(), 4)[1], 0.25
    )
    assert (mf.knn_graph(x.to(device), 4).to_scipy().toarray() == expected.numpy()).all()


def test_colliding_fingerprints_are_not_copies():
    x = torch.tensor([[1.0], [1], [1], [2], [3], [3]])
    copies = find_copies(x, torch.zeros(6).double(), more_than=2)
    assert (copies.rows.tolist(), copies.ranks.tolist()) == ([0, 1, 2], [0, 1, 2])


@settings(max_examples=15)
@given(
    st.integers(2, 230), st.integers(1, 5), st.integers(1, 30), st.booleans(), st.integers(0, 99)
)
def test_random_small_integer_features(device, rows, width, k, include_self, seed):
    torch.manual_seed(seed)
    check_knn(torch.randint(-1, 3, (rows, width)).float(), min(k, rows - 1), device, include_self)


def test_the_processes_shares_make_up_the_whole_search(device):
    class Member(ProcessGroup):
        def all_gather(self, x):
            return x

    x = torch.randn(310, 20).to(device)
    x[7] = 0
    parts = [mf.knn(x, 5, False, group=Member(rank, 3, torch_group="unused")) for rank in range(3)]
    joined = [torch.cat(side) for side in zip(*parts, strict=True)]
    torch.testing.assert_close(joined, [*mf.knn(x, 5, False)], rtol=0, atol=0)
