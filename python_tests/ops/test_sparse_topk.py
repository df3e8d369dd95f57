import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mmrec_fast as mf
from mmrec_fast._runtime.index_map import IndexMap
from mmrec_fast.ops.sparse_topk import SparseRows, SparseTerm, sparse_topk, term_topk


def sparse(rows, columns, density, lowest):
    """Small whole numbers, so that sums are exact and ties are common."""
    mask = torch.rand(rows, columns) < density
    dense = torch.randint(lowest, 4, (rows, columns)).float() * mask
    return SparseRows.from_sorted(mask.nonzero().T, dense[mask], rows), dense


def ranked(scores, k):
    scores, indices = torch.nn.functional.pad(scores, (0, k), value=-torch.inf).sort(
        descending=True, stable=True
    )
    return scores[:, :k], indices[:, :k].where(scores[:, :k].isfinite(), -1)


@given(
    st.integers(0, 999),
    st.integers(1, 70),
    st.sampled_from([0, -4]),
    st.sampled_from([0.02, 0.3]),
    st.sampled_from([1.0, 0.6]),
)
def test_against_the_dense_score(device, seed, k, lowest, density, offered):
    torch.manual_seed(seed)
    (history, h), (links, w), (repeats, r) = (sparse(n, 60, density, lowest) for n in (9, 60, 9))
    candidates = IndexMap.from_mask(torch.rand(60) < offered)
    queries, items = (torch.randint(-2, 3, (n, 3)).float() for n in (40, len(candidates)))
    rows, seen = torch.randint(9, (40,)), torch.rand(9, len(candidates)) < 0.2
    for term, added in (
        (SparseTerm(history, links, repeats), h @ w + r),
        (SparseTerm(None, None, repeats), r),
    ):
        expected = (queries @ items.T + added[rows][:, candidates.numbers]).masked_fill(
            seen[rows], -torch.inf
        )
        got = sparse_topk(
            queries.to(device),
            items.to(device),
            k,
            term,
            rows,
            positions=candidates.positions,
            exclude=mf.Graph.from_torch(seen.float(), norm=None).to(device),
            exclude_rows=rows.to(device),
        )
        torch.testing.assert_close([x.cpu() for x in got], [*ranked(expected, k)], rtol=0, atol=0)


@pytest.mark.parametrize("k", [1, 5, 80])
def test_the_term_alone_ranks_its_support(k, set_threads):
    set_threads(3)
    (left, a), (right, b) = sparse(500, 30, 0.1, 1), sparse(30, 70, 0.1, 1)
    expected = ranked((a @ b).masked_fill(a @ b == 0, -torch.inf), k)
    torch.testing.assert_close(
        term_topk(SparseTerm(left, right, None), 70, k), expected, rtol=0, atol=0
    )
