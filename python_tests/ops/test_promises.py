"""What every op promises: registration, the same bits, and clear errors."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import mmrec_fast as mf
from mmrec_fast._runtime import checks, native
from mmrec_fast.ops.dense import linear
from mmrec_fast.ops.history_attention import history_attention
from mmrec_fast.ops.modal_attention import modal_attention
from mmrec_fast.ops.normalize import add_normalized
from mmrec_fast.ops.self_test import disagreement, exercise_kernels
from python_tests.helpers import random_edges, random_graph


def fused(a, b):
    """The ops that serve the models alone."""
    width = a.shape[1]
    keys = (torch.stack([a[:3], b[:3]]), a[:2, :3], b[:2, :3])
    mixed = modal_attention([a, b], [linear(a, a[:width], b[0]), b], *keys, gated=True)
    slots = torch.cat([a, b, mixed], 1)[:12].view(3, 4, -1)
    attended = history_attention(slots, torch.arange(12, device=a.device).view(3, 4) - 2, 2)
    return add_normalized(a, mixed + attended[0], (a, b), 0.3)


def every_op(graph, square, users, items):
    """Results of every op, gradients included."""
    batch = torch.arange(len(users), device=users.device).repeat(3)
    u, i = mf.propagate_bipartite(graph, users, mf.propagate(square, items))
    attended = mf.gat(graph, i.unflatten(1, (2, -1)), u[:, :2], i[:, :2], dropout=0.3, seed=1)
    modal = [mf.spmm(graph.T, attended.flatten(1))]
    loss = mf.bpr_loss(u, i, batch, batch % len(items), modal_tables=modal, exclude=graph, seed=1)
    loss = loss + mf.softmax_loss(u, fused(i, modal[0]), graph, batch, negatives=9, seed=1)
    rows = batch[1:9:2]
    some = mf.propagate_bipartite(graph, u, i, rows=(rows, None))
    loss = loss + mf.softmax_loss(*some, graph, rows, rows=rows)
    shares = mf.edge_softmax(graph, mf.sddmm(graph, u, i))
    loss = loss + mf.contrastive_loss(u, mf.spmm(graph, i, edge_weights=shares))
    drawn = mf.sample_neighbors(graph, batch, 3, seed=1, held=2)
    return (
        loss,
        u,
        drawn,
        *mf.topk(u, i, 5, graph),
        *mf.knn(i, 4),
        mf.sample_negatives(graph, batch, 2),
    )


def inputs(device, n=20, m=15, edges=60, width=6):
    tables = (torch.randn(size, width, device=device, requires_grad=True) for size in (n, m))
    return random_graph(n, m, edges, device)[0], random_graph(m, m, edges, device)[0], *tables


def with_gradients(function, arguments):
    results = function(*arguments)
    return *results, *torch.autograd.grad(results[0], arguments[2:])


def test_opcheck(real_device):
    calls = {}

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "mmrec_fast":
                calls.setdefault(op, args)
            return op(*args, **(kwargs or {}))

    graph, square, users, items = inputs(real_device)
    values = torch.rand(square.nnz, device=real_device, requires_grad=True)
    learned = mf.Graph.from_edges(*square.edges(), square.shape, norm="sym", values=values)
    with Record():
        every_op(graph, square, users, items)[0].backward()
        mf.spmm(learned, items).sum().backward()

    registered = {name for name in torch._C._dispatch_get_all_op_names() if "mmrec_fast::" in name}
    assert {op.name() for op in calls} == registered
    for op, args in calls.items():
        gradient_only = op.name().endswith("gradients")

        def leaf(x, keep=not gradient_only):
            return x.detach().requires_grad_(x.requires_grad and keep)

        torch.library.opcheck(op, torch.utils._pytree.tree_map_only(torch.Tensor, leaf, args))


WITHOUT_PRIVATE_NAMES = """
import torch
names = ("_len_torch_dispatch_stack", "_are_functorch_transforms_active")
hidden = {name: vars(torch._C).pop(name) for name in names}
import mmrec_fast.ops
vars(torch._C).update(hidden)  # torch's own code needs them

from python_tests.ops.test_promises import every_op, inputs, with_gradients
torch.manual_seed(0)
with torch.profiler.profile() as profile:
    results = with_gradients(every_op, inputs("cpu"))
assert any(event.name == "mmrec_fast::topk" for event in profile.events())
torch.save(results, sys.argv[1])
"""


def test_without_torchs_private_checks_the_dispatcher_gives_the_same_bits(tmp_path):
    command = [sys.executable, "-c", "import sys" + WITHOUT_PRIVATE_NAMES, tmp_path / "results"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    with torch.profiler.profile() as profile:
        expected = with_gradients(every_op, inputs("cpu"))
    assert not any(event.name == "mmrec_fast::topk" for event in profile.events())
    torch.testing.assert_close(torch.load(tmp_path / "results"), expected, rtol=0, atol=0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compile_makes_one_graph(real_device, dynamic):
    arguments = inputs(real_device)
    compiled = torch.compile(every_op, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    torch.testing.assert_close(
        with_gradients(compiled, arguments), with_gradients(every_op, arguments)
    )


def test_the_same_bits_at_any_thread_count(instruction_set, monkeypatch, set_threads):
    monkeypatch.setitem(native.BACKENDS, "cpu", instruction_set)
    _, *rest = inputs("cpu", n=2500, m=700, edges=9000, width=40)
    rows, cols = random_edges(2500, 700, 20_000)
    cols[:9000] = 3
    arguments = (mf.Graph.from_edges(rows, cols, (2500, 700), norm="sym"), *rest)
    runs = []
    for threads in (1, 2, 5):
        set_threads(threads)
        runs.append(with_gradients(every_op, arguments))
    torch.testing.assert_close(runs[1:], [runs[0]] * 2, rtol=0, atol=0)


def test_the_same_bits_under_any_schedule(cuda_like):
    arguments = inputs(cuda_like, n=150, m=40, edges=900)
    first, second = (with_gradients(every_op, arguments) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_the_self_test_runs_in_inference_mode():
    expected = exercise_kernels(torch.device("cpu"))
    with torch.inference_mode():
        assert disagreement(expected, exercise_kernels(torch.device("cpu"))) is None


def test_the_self_test_passes_and_can_fail(cuda_like, monkeypatch):
    got = exercise_kernels(cuda_like)
    monkeypatch.setitem(native.BACKENDS, "cpu", native.cpu_backend())
    expected = exercise_kernels(torch.device("cpu"))
    assert disagreement(expected, got) is None
    for name in got:
        assert disagreement(expected, got | {name: got[name] + 1}) == name


G = mf.Graph.from_edges([0, 1], [1, 2], (2, 3), norm="sym")
SQUARE = mf.Graph.from_edges([0], [1], (3, 3), norm=None)
U, V = torch.ones(2, 4), torch.ones(3, 4)
BAD_CALLS = {
    "graph must be a Graph": lambda: mf.spmm(torch.eye(3), V),
    r"x must have shape \(3, 4\), got \(2, 4\)": lambda: mf.spmm(G, U),
    "2-D tensor .* got a torch.float32 tensor of shape": lambda: mf.spmm(G, V[:, 0]),
    "got a torch.int64 tensor": lambda: mf.spmm(G, V.long()),
    "got ndarray": lambda: mf.spmm(G, V.numpy()),
    "got a torch.sparse_coo": lambda: mf.spmm(G, V.to_sparse()),
    "x must be on cpu.*got meta": lambda: mf.spmm(G, V.to("meta")),
    "square graph": lambda: mf.propagate(G, V),
    "layers must be from 0": lambda: mf.propagate(SQUARE, V, layers=-1),
    "layers must be a whole number": lambda: mf.propagate(SQUARE, V, layers=1.5),
    "layers . 1 = 3 numbers, got 2": lambda: mf.propagate(SQUARE, V, layers=2, weights=[1, 2]),
    "one finite number per layer": lambda: mf.propagate(SQUARE, V, weights=[1, torch.nan]),
    r"items must have shape \(3, 4\)": lambda: mf.propagate_bipartite(G, U, V[:, :2]),
    "one dtype, got torch.float32 and torch.float64": lambda: mf.propagate_bipartite(
        G, U, V.double()
    ),
    "k must be at most 3": lambda: mf.knn(V, 4),
    "k must be at most 2": lambda: mf.knn(V, 3, include_self=False),
    "k must be from 1": lambda: mf.knn(V, 0),
    "x must be finite.*got nan in row 0": lambda: mf.knn(V * torch.nan, 2),
    "got 1e-200 in row 0": lambda: mf.knn(V.double() * 1e-200, 2),
    "got 1e.200 in row 0": lambda: mf.knn(V.double() * 1e200, 2),
    "at most 1,048,576 wide": lambda: mf.knn(torch.ones(1).expand(2, 2**21), 1),
    "fewer than 2.31 rows": lambda: mf.knn(torch.ones(1).expand(2**31, 1), 1),
    r"exclude must have shape \(3, 3\)": lambda: mf.topk(V, V, 1, exclude=G),
    "rows must be at least 0 and below 2, got 2": lambda: mf.topk(U, V, 1, G, rows=[0, 2]),
    "got no exclude": lambda: mf.topk(U, V, 1, rows=[0, 1]),
    "users must be a 1-D tensor of integers": lambda: mf.sample_negatives(G, torch.ones(2)),
    "seed must be a whole number": lambda: mf.sample_negatives(G, [0], seed=0.5),
    "seed tensor must hold one integer": lambda: mf.sample_negatives(G, [0], torch.arange(2)),
    "got neither": lambda: mf.bpr_loss(U, V, [0], [1]),
    "got both": lambda: mf.bpr_loss(U, V, [0], [1], [2], exclude=G),
    "positives must have 1 entries, got 2": lambda: mf.bpr_loss(U, V, [0], [1, 1], [2]),
    "each modal table must have shape": lambda: mf.bpr_loss(U, V, [0], [1], [2], modal_tables=[U]),
    r"exclude must have shape \(2, 3\)": lambda: mf.bpr_loss(U, V, [0], [1], exclude=SQUARE),
    "modal_weight must be a finite": lambda: mf.bpr_loss(
        U, V, [0], [1], [2], modal_weight=torch.nan
    ),
    "x must be a columns × heads × width": lambda: mf.gat(G, V, U, V),
    r"row_scores must have shape \(2, 2\)": lambda: mf.gat(G, V.view(3, 2, 2), U, V[:, :2]),
    "dropout must be": lambda: mf.gat(G, V[:, :, None], U, V, dropout=1),
    "negative_slope must be": lambda: mf.gat(G, V[:, :, None], U, V, negative_slope=-1),
    "users must be at least 0 and below 2, got 5": lambda: mf.sample_neighbors(G, [5], 1),
    r"user_table must have shape \(2, 4\)": lambda: mf.softmax_loss(V, V, G),
    "rows must be distinct": lambda: mf.softmax_loss(U, V, G, [0], rows=[0, 0]),
    "and include all of users": lambda: mf.softmax_loss(U[:1], V, G, [0], rows=[1]),
    "rows must be a pair": lambda: mf.propagate_bipartite(G, U, V, rows=torch.arange(2)),
    "the items in rows must be at least 0 and below 3, got 3": lambda: mf.propagate_bipartite(
        G, U, V, rows=(None, [3])
    ),
    "negatives must be from 1": lambda: mf.softmax_loss(U, V, G, negatives=0),
    "users must be at least 0 and below 2, got -1": lambda: mf.softmax_loss(U, V, G, [0, -1]),
    r"right must have shape \(3, 4\)": lambda: mf.sddmm(G, U, U),
    "scores must be a tensor of 2 floating-point numbers": lambda: mf.edge_softmax(G, U),
    "edge weights must be a tensor of 2": lambda: mf.spmm(G, V, edge_weights=[1, 2]),
    r"positives must have shape \(2, 4\)": lambda: mf.contrastive_loss(U, V),
    "temperature must be a positive": lambda: mf.contrastive_loss(U, U, 0),
    "keep must be a share": lambda: mf.prune_edges(G, 1.5),
    "kept must be 2 booleans": lambda: G.subgraph(torch.ones(2)),
    r"each value must have shape \(2, 4\)": lambda: mf.nn.ModalAttention(2, 4)([U, U], [U, V]),
    "for each of 2 modalities": lambda: mf.nn.ModalAttention(2, 4)([U], [U]),
    "MMREC_FAST_ISA must be one of portable": lambda: native.cpu_backend("sse9"),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input(message):
    with pytest.raises((ValueError, IndexError), match=message):
        BAD_CALLS[message]()


def test_a_cuda_tensor_without_cuda_kernels_says_how_to_rebuild(monkeypatch):
    monkeypatch.delitem(native.BACKENDS, "cuda", raising=False)
    monkeypatch.setattr(native.extension, "no_cuda_reason", "it has none")
    with pytest.raises(ValueError, match=r"no CUDA kernels.*pip install"):
        native.run("spmm", torch.device("cuda"))


@pytest.mark.parametrize(
    "call",
    [
        lambda: mf.propagate_bipartite(G, U, V, rows=(torch.tensor([-1]), None)),
        lambda: mf.softmax_loss(U[:1], V, G, torch.tensor([0]), rows=torch.tensor([1])),
        lambda: mf.softmax_loss(U, V, G, torch.tensor([0]), rows=torch.tensor([0, 0])),
    ],
)
def test_bad_rows_are_an_error_where_their_values_cannot_be_read(call, monkeypatch):
    """As on a GPU, and in a compiled step."""
    monkeypatch.setattr(checks, "can_check_values", lambda tensor: False)
    monkeypatch.setattr(native, "can_leave_rows_out", lambda table: False)
    with pytest.raises(IndexError):
        call()
