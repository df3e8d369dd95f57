import pytest
import torch

import mmrec_fast as mf
from mmrec_fast._runtime import native
from mmrec_fast.ops.most_shared import most_shared


def graph_of(members):
    return mf.Graph.from_torch(members.float(), norm=None)


def shared_counts(members):
    return (members.long() @ members.long().T).fill_diagonal_(0)


@pytest.mark.parametrize(("k", "least"), [(1, 1), (7, 2), (500, 3)])
@pytest.mark.parametrize("recounted", [False, True])
def test_against_a_dense_count(instruction_set, k, least, recounted, monkeypatch):
    groups, others = torch.rand(2, 300, 40) < 0.12
    counts, recount = shared_counts(groups), None
    if recounted:
        counts, recount = shared_counts(groups | others) * (counts > 0), graph_of(groups | others)
    on_the_best = most_shared(graph_of(groups), k, least, recount)
    backend, calls = instruction_set, []
    run = backend.run
    monkeypatch.setattr(backend, "run", lambda kernel, *a: calls.append(kernel) or run(kernel, *a))
    monkeypatch.setitem(native.BACKENDS, "cpu", backend)

    nearest = most_shared(graph_of(groups), k, least, recount)
    assert "most_shared" in calls
    found = counts.gather(1, nearest.clamp_min(0)).where(nearest >= 0, 0)
    expected = counts.where(counts >= least, 0).topk(min(k, 300)).values
    assert torch.equal(found, expected)
    assert torch.equal(nearest >= 0, expected > 0)
    assert all(len(row[row >= 0].unique()) == (row >= 0).sum() for row in nearest)
    assert torch.equal(nearest, on_the_best)
