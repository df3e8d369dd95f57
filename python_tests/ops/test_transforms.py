"""Whatever a caller can do through torch gives the right answer or an error."""

import pytest
import torch
from torch.autograd import forward_ad

import mmrec_fast as mf
from python_tests.helpers import random_graph


def by_dual_tensors(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent


TRANSFORMS = {
    "dual": by_dual_tensors,
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x.cos(),))[1],
    "jacfwd": lambda f, x: torch.func.jacfwd(f)(x),
    "jacrev": lambda f, x: torch.func.jacrev(f)(x),
    "grad": lambda f, x: torch.func.grad(lambda x: f(x).sin().sum())(x),
    "hessian": lambda f, x: torch.func.hessian(lambda x: f(x).sin().sum())(x),
    "vmap": lambda f, x: torch.func.vmap(f, in_dims=2)(torch.stack([x, x.cos()], 2)),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_propagation_has_every_derivative(real_device, transform, dtype):
    (graph, a), (square, s) = (random_graph(n, 5, 14, real_device) for n in (6, 5))
    a, s, users, x = (
        t.to(real_device, dtype) for t in (a, s, torch.randn(6, 3), torch.randn(5, 3))
    )
    for ours, dense in (
        (lambda x: mf.spmm(graph, x), lambda x: a @ x),
        (lambda x: mf.propagate(square, x), lambda x: (x + s @ x + s @ s @ x) / 3),
        (
            lambda x: torch.cat(mf.nn.LightGCN(graph, 1)(users, x)),
            lambda x: torch.cat([users + a @ x, x + a.T @ users]) / 2,
        ),
        (
            lambda w: mf.propagate(square, x, weights=[w[0, 0], w[0, 1]]),
            lambda w: w[0, 0] * x + w[0, 1] * s @ x,
        ),
    ):
        torch.testing.assert_close(TRANSFORMS[transform](ours, x), TRANSFORMS[transform](dense, x))


@pytest.mark.parametrize("transform", ["dual", "jvp", "jacfwd", "grad"])
def test_the_other_ops_raise(transform):
    graph, x = random_graph(5, 5, 9, "cpu")[0], torch.randn(5, 4)

    def by_values(x):
        values = x.flatten()[: graph.nnz]
        return mf.spmm(
            mf.Graph.from_edges(*graph.edges(), (5, 5), norm=None, values=values), torch.ones(5, 1)
        )

    for function in (
        lambda x: mf.bpr_loss(x, x, [0], [1], [2]),
        lambda x: mf.softmax_loss(x, x, graph),
        lambda x: mf.gat(graph, x[:, None], x[:, :1], x[:, :1]),
        lambda x: mf.nn.ModalAttention(2, 4)([x, x], [x, x]),
        by_values,
    ):
        with pytest.raises(RuntimeError):
            TRANSFORMS[transform](function, x)


def test_nothing_that_a_graph_returns_can_change_it():
    graph, dense = random_graph(6, 5, 14, "cpu")
    for view in (graph, graph.T):
        for returned in (view.weights(), view.indices, view.indptr, view.degrees(), *view.edges()):
            returned.fill_(10**6)
        view.to_scipy().data[:] = 0
    x = torch.eye(5, requires_grad=True)
    torch.testing.assert_close(out := mf.spmm(graph, x), dense.float())
    torch.testing.assert_close(
        torch.autograd.grad(out, x, torch.eye(6, 5))[0], dense.T.float() @ torch.eye(6, 5)
    )
    with pytest.raises(AttributeError):
        graph.shape = (9, 9)
