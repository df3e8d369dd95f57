"""The ops in careful plain PyTorch, with the ops' own arguments.

A model's twin, and its peer in the benchmarks, is the same model under `on_plain_ops()`. Sparse
matrices are CSR with cached transposes, and nothing is edges × width.
"""

import contextlib
import sys
import weakref
from unittest import mock

import torch
import torch.nn.functional as F

import mmrec_fast as mf
from mmrec_fast import ops
from mmrec_fast._runtime.gather import take
from mmrec_fast._runtime.lookups import lookup
from mmrec_fast.models import ranker
from mmrec_fast.ops.dense import linear as our_linear
from mmrec_fast.ops.history_attention import history_attention
from mmrec_fast.ops.modal_attention import modal_attention as our_modal_attention
from mmrec_fast.ops.propagate import layer_weights
from python_tests import twins

_rows = weakref.WeakKeyDictionary()


def rows_of_edges(graph):
    known = _rows.setdefault(graph._storage, {})
    if graph.transposed not in known:
        known[graph.transposed] = graph.edges()[0]
    return known[graph.transposed]


def csr(graph, weights):
    parts = (graph._indptr, graph._indices, weights)
    return torch.sparse_csr_tensor(*parts, graph.shape, check_invariants=False)


def edge_products(graph, left, right):
    pattern = csr(graph, left.new_zeros(graph.nnz))
    return torch.sparse.sampled_addmm(pattern, left, right.T, beta=0).values()


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, graph, weights, t_weights, x):
        ctx.graph = graph
        ctx.save_for_backward(t_weights, x if weights.requires_grad else None)
        return csr(graph, weights) @ x

    @staticmethod
    def backward(ctx, grad):
        (t_weights, x), grad = ctx.saved_tensors, grad.contiguous()
        weight_grad = None if x is None else edge_products(ctx.graph, grad, x)
        x_grad = csr(ctx.graph.T, t_weights) @ grad if ctx.needs_input_grad[3] else None
        return None, weight_grad, None, x_grad


class EdgeProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx, graph, left, right):
        ctx.graph = graph
        ctx.save_for_backward(left, right)
        return edge_products(graph, left, right).clone()

    @staticmethod
    def backward(ctx, grad):
        (left, right), graph = ctx.saved_tensors, ctx.graph
        t_grad = grad.index_select(0, graph._transposed_edge_numbers())
        return None, csr(graph, grad.contiguous()) @ right, csr(graph.T, t_grad) @ left


def spmm(graph, x, *, edge_weights=None):
    graph = graph if edge_weights is None else graph.with_weights(edge_weights)
    return Product.apply(graph, *graph._weights_both_ways(x.dtype), x)


def sddmm(graph, left, right):
    return EdgeProducts.apply(graph, left, right)


def edge_softmax(graph, scores):
    rows, zeros = rows_of_edges(graph), scores.new_zeros(graph.shape[0])
    top = zeros.scatter_reduce(0, rows, scores.detach(), "amax", include_self=False)
    values = (scores - top.index_select(0, rows)).exp()
    return values / zeros.index_add(0, rows, values).index_select(0, rows)


def propagate(graph, x, layers=None, weights=None, *, edge_weights=None):
    first, *others = layer_weights(layers, weights)
    total = first * x
    for weight in others:
        x = spmm(graph, x, edge_weights=edge_weights)
        total = total.add(x, alpha=weight)
    return total


def propagate_bipartite(graph, users, items, layers=None, weights=None, rows=(None, None)):
    assert rows == (None, None)
    first, *others = layer_weights(layers, weights)
    user_total, item_total = first * users, first * items
    for weight in others:
        users, items = spmm(graph, items), spmm(graph.T, users)
        user_total, item_total = (
            user_total.add(users, alpha=weight),
            item_total.add(items, alpha=weight),
        )
    return user_total, item_total


def add_normalized(addend, x, product=None, share=0.0):
    return addend + F.normalize(x if product is None else x.lerp(product[0] * product[1], share))


def linear(x, weight, bias, rows=None):
    if rows is None:
        return F.linear(x, weight, bias)
    distinct, places = rows.unique(return_inverse=True)
    return F.embedding(places, F.linear(F.embedding(distinct, x), weight, bias))


def modal_attention(guides, values, weights, biases, queries, gated=False):
    parts = zip(guides, weights, biases, queries, strict=True)
    shares = torch.stack([F.linear(g, w, b).tanh() @ q for g, w, b, q in parts], 1).softmax(1)
    first, *others = (
        shares[:, m, None] * (v.sigmoid() if gated else v) for m, v in enumerate(values)
    )
    return sum(others, first)


def bpr_loss(
    user_table,
    item_table,
    users,
    positives,
    negatives,
    *,
    modal_tables=(),
    modal_weight=1,
    weights=None,
):
    vectors, items = F.embedding(users, user_table), torch.stack([positives, negatives])

    def loss(table):
        liked, other = F.embedding(items, table)
        losses = F.softplus((vectors * (other - liked)).sum(1))
        return (losses if weights is None else weights * losses).mean()

    return loss(item_table) + modal_weight * sum(map(loss, modal_tables))


def softmax_loss(user_table, item_table, graph, users, *, negatives, seed, weights, rows):
    assert negatives >= len(item_table), "this twin takes the whole catalogue"
    assert weights is None
    assert rows is None
    queries, (owners, items) = F.embedding(users, user_table), graph.edges_of(users)
    logs = (queries @ item_table.T).logsumexp(1)
    own = (F.embedding(owners, queries) * F.embedding(items, item_table)).sum()
    return ((graph.degrees(users) * logs).sum() - own) / len(items)


TWINS = {
    lookup: take,
    ranker.leaves_rows_out: lambda model: False,  # a twin's products are of whole matrices
    ops.spmm: spmm,
    ops.sddmm: sddmm,
    ops.edge_softmax: edge_softmax,
    ops.propagate: propagate,
    ops.propagate_bipartite: propagate_bipartite,
    ops.normalize: F.normalize,
    ops.add_normalized: add_normalized,
    ops.bpr_loss: bpr_loss,
    ops.softmax_loss: softmax_loss,
    ops.contrastive_loss: twins.contrastive_loss,
    history_attention: twins.history_attention,
    our_linear: linear,
    our_modal_attention: modal_attention,
}


@contextlib.contextmanager
def on_plain_ops(more=None):
    """Every model and layer calls the twins. `more` has twins for the ops that sample or search."""
    replacements = {id(op): twin for op, twin in (TWINS | (more or {})).items()}
    modules = [
        m
        for name, m in sys.modules.items()
        if name.startswith(("mmrec_fast.models.", "mmrec_fast.nn."))
    ]
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(mf, "spmm", spmm))  # for `graph @ x`
        for module in modules:
            for name, value in [*vars(module).items()]:
                if id(value) in replacements:
                    patches.enter_context(mock.patch.object(module, name, replacements[id(value)]))
        yield
