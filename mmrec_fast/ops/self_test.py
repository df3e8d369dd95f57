"""A small problem on which a GPU's kernels are compared with the CPU's before they are used."""

import torch
from torch import Tensor

from mmrec_fast import ops
from mmrec_fast.graph import Graph
from mmrec_fast.ops.history_attention import history_attention
from mmrec_fast.ops.modal_attention import modal_attention
from mmrec_fast.ops.normalize import add_normalized


@torch.inference_mode(False)
def exercise_kernels(device: torch.device) -> dict[str, Tensor]:
    """Every kernel family's results on a small fixed problem that has a hub and several tiles."""
    generator = torch.Generator().manual_seed(0)
    rows, cols = (torch.randint(n, (1800,), generator=generator) for n in (600, 300))
    rows[:600], cols[:600] = torch.arange(600), 0
    users, items = (
        torch.randn(n, 48, generator=generator).to(device).requires_grad_() for n in (600, 300)
    )
    rows, cols = rows.to(device), cols.to(device)
    graph = Graph.from_edges(rows, cols, (600, 300), norm="sym")
    with torch.enable_grad():
        tables = ops.propagate_bipartite(graph, users, items)
        loss = ops.bpr_loss(*tables, rows, cols, modal_tables=[items], exclude=graph, seed=0)
        scores = (users[:, :3], items[:, :3])
        attended = ops.gat(graph, items.view(300, 3, 16), *scores, dropout=0.25, seed=0)
        attention_grads = torch.autograd.grad(attended.square().mean(0).sum(), (users, items))
        weights = (items[:10].view(2, 5, 48) / 8, users[:2, :5], users[2:4, :5])
        mixed = modal_attention([items, tables[1]], [tables[1], items], *weights, gated=True)
        fused = add_normalized(tables[1], mixed, (items, mixed), 0.5)
        softmax = ops.softmax_loss(users / 8, fused, graph, rows[:50], negatives=100, seed=0)
        softmax_grads = torch.autograd.grad(softmax, (users, items), retain_graph=True)
        shares = ops.edge_softmax(graph.T, ops.sddmm(graph.T, items, users) / 8)
        of_histories = history_attention(
            users.view(15, 40, 48), cols[-600:].view(15, 40) - 30, heads=2
        )
        (slot_grad,) = torch.autograd.grad(of_histories.sum(), users)
        (edge_grad,) = torch.autograd.grad(shares.square().sum(), items)
    return {
        "softmax_loss": softmax.detach(),
        "fused layers": torch.cat([fused.detach(), *softmax_grads]),
        "prune_edges": ops.prune_edges(graph, 0.5, seed=0).weights(),
        "gat": torch.cat([attended.detach().flatten(1), *attention_grads]),
        "edges": torch.cat([shares.detach(), edge_grad.flatten()]),
        "history_attention": torch.cat([of_histories.detach().flatten(), slot_grad.flatten()]),
        "sample_neighbors": ops.sample_neighbors(graph, rows, 3, seed=0, held=2),
        "propagate": torch.cat(tables).detach(),
        "sample_negatives": ops.sample_negatives(graph, rows, seed=0),
        "bpr_loss": loss.detach(),
        "gradients": torch.cat(torch.autograd.grad(loss, (users, items))) * len(rows),
        "topk": ops.topk(users, items, 10, graph)[1],
        "knn": ops.knn(items, 10)[1],
    }


def disagreement(expected: dict[str, Tensor], got: dict[str, Tensor]) -> str | None:
    """The name of the first result that differs by more than rounding."""
    for name, value in expected.items():
        tolerance = 1e-4 if value.is_floating_point() else 0
        if not torch.allclose(got[name].cpu(), value, rtol=tolerance, atol=tolerance):
            return name
    return None
