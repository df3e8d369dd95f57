import math

import pytest
import torch

import mmrec_fast as mf
from python_tests import twins
from python_tests.helpers import DTYPES, assert_matches, assert_same_function, random_graph


def make_tables(width, modalities, dtype=torch.float32, users=20, items=13):
    sizes = [users] + [items] * (1 + modalities)
    return [(torch.randn(size, width) / width**0.25).to(dtype) for size in sizes]


def make_triples(batch, users=20, items=13):
    return [torch.randint(size, (batch,)) for size in (users, items, items)]


def check_bpr(tables, triples, device):
    moved = [part.to(device) for part in triples]
    return assert_same_function(
        lambda u, i, *modal: mf.bpr_loss(u, i, *moved, modal_tables=modal, modal_weight=0.3),
        lambda u, i, *modal: twins.bpr_loss(u, i, *triples, modal, 0.3),
        tables,
        device,
    )


def test_a_case_worked_on_paper(device):
    users, items = (
        torch.tensor([[1.0, 2]], device=device),
        torch.tensor([[3.0, 0], [0, 1]], device=device),
    )
    assert mf.bpr_loss(users, items, [0], [0], [1]).item() == pytest.approx(
        math.log(1 + math.exp(-1))
    )


@pytest.mark.parametrize(
    ("width", "modalities", "batch"), [(1, 0, 1), (7, 1, 33), (64, 2, 700), (131, 5, 90)]
)
def test_loss_and_gradients(device, width, modalities, batch):
    check_bpr(make_tables(width, modalities), make_triples(batch), device)


# At a share of 1, float32's rounding is near the tolerance, so that case fails with some seeds.
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("share", [0.3, 1])
def test_a_bestseller_and_a_heavy_user(device, share, dtype):
    users, positives, negatives = make_triples(2500, users=300, items=200)
    users[torch.rand(2500) < share] = 7
    positives[torch.rand(2500) < share] = 3
    check_bpr(make_tables(5, 1, dtype, users=300, items=200), [users, positives, negatives], device)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_strides(device, dtype):
    tables = [table.T.contiguous().T for table in make_tables(10, 1, dtype)]
    check_bpr(tables, [part[::2] for part in make_triples(80)], device)


def test_huge_margins_stay_finite(device):
    check_bpr([table * 100 for table in make_tables(4, 0, torch.float64)], make_triples(50), device)


def test_the_kernel_draws_what_sample_negatives_draws(device):
    graph, _ = random_graph(20, 13, 90, device)
    users, positives, _ = make_triples(200)
    negatives = mf.sample_negatives(graph, users.to(device), 5, offset=9).cpu()
    batch = (users.to(device), positives.to(device))
    assert_same_function(
        lambda u, i, *modal: mf.bpr_loss(
            u, i, *batch, modal_tables=modal, exclude=graph, seed=5, offset=9
        ),
        lambda u, i, *modal: twins.bpr_loss(u, i, users, positives, negatives, modal),
        make_tables(9, 5),
        device,
    )


def test_gradcheck_with_shared_and_frozen_tables(device):
    users, items, frozen = (
        t.to(device) for t in make_tables(3, 1, torch.float64, users=4, items=5)
    )
    triples = [part.to(device) for part in make_triples(12, 4, 5)]

    def loss(users, items):
        return mf.bpr_loss(users, items, *triples, modal_tables=[frozen, items], modal_weight=0.5)

    assert torch.autograd.gradcheck(loss, (users, items.requires_grad_()))
    assert torch.autograd.gradcheck(loss, (users.requires_grad_(), items))


def test_autocast_takes_mixed_tables(device):
    users, items, modal = make_tables(8, 1)
    tables, triples = [users, items, modal.bfloat16()], make_triples(30)
    u, i, m, *batch = (x.to(device) for x in tables + triples)
    with torch.autocast(device.type, dtype=torch.bfloat16):
        got = mf.bpr_loss(u, i, *batch, modal_tables=[m])
    u, i, m = (table.double() for table in tables)
    assert_matches(got, twins.bpr_loss(u, i, *triples, [m]), torch.float32)


def test_an_empty_batch(device):
    tables = [table.to(device).requires_grad_() for table in make_tables(4, 0)]
    loss = mf.bpr_loss(*tables, [], [], [])
    loss.backward()
    assert loss.item() == 0
    assert not any(table.grad.any() for table in tables)


@pytest.mark.parametrize(("side", "name"), list(enumerate(["users", "positives", "negatives"])))
@pytest.mark.parametrize("bad", [-1, 20, 2**40])
def test_bad_indices(device, side, name, bad):
    tables = [table.to(device).requires_grad_() for table in make_tables(4, 1, items=20)]
    triples = [part.to(device) for part in make_triples(40)]
    triples[side][17] = bad
    with pytest.raises(IndexError, match=f"{name} must be .* below 20, got {bad:,}"):  # noqa: PT012
        mf.bpr_loss(*tables[:2], *triples, modal_tables=tables[2:]).backward()
        mf.check_faults()


def test_a_fault_that_is_not_yet_raised_spoils_only_the_loss(cuda_like, monkeypatch):
    """On a GPU, backward runs before the host hears of a bad index."""
    tables = [table.to(cuda_like).requires_grad_() for table in make_tables(4, 0)]
    with monkeypatch.context() as patch:
        patch.setattr("mmrec_fast.ops.faults._raise_noted", lambda *_: None)
        loss = mf.bpr_loss(*tables, [2**40, 1, 2], [0, -7, 3], [1, 1, 4])
        loss.backward()
    assert loss.isnan()
    assert [table.grad.any(1).nonzero()[:, 0].tolist() for table in tables] == [[2], [3, 4]]
    if cuda_like.type == "cuda":
        with pytest.raises(IndexError):
            mf.check_faults()


def test_weights(device):
    triples, weights = [torch.randint(n, (300,)) for n in (20, 30, 30)], 3 * torch.rand(300)
    moved = [x.to(device) for x in triples]
    assert_same_function(
        lambda u, i, m: mf.bpr_loss(u, i, *moved, modal_tables=[m], weights=weights.to(device)),
        lambda u, i, m: twins.bpr_loss(u, i, *triples, [m], weights=weights),
        [torch.randn(size, 9) for size in (20, 30, 30)],
        device,
    )
