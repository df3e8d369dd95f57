"""The training loop's peers: careful plain PyTorch with the same maths, and PyG.

They keep CSR matrices with cached transposes, use fused Adam, and sample a whole batch at once.
"""

import torch

from bench.cases import block_rows, vectorised_sampler
from mmrec_fast.models import MODELS
from mmrec_fast.training.trainer import Trainer
from python_tests.plain_models import twin_of


def blocked_topk(queries, items, k, exclude=None, rows=None):
    """`mf.topk`, a block of scores at a time."""
    best = []
    for part in torch.arange(len(queries), device=items.device).split(
        block_rows(len(items), items.device)
    ):
        scores = queries[part] @ items.T
        if exclude is not None:
            scores[exclude.edges_of(part if rows is None else rows[part])] = -torch.inf
        best.append(scores.topk(k))
    return tuple(torch.cat(side) for side in zip(*best, strict=True))


class PlainRanker(Trainer):
    """Our model only lends its first weights and its neighbour lists."""

    def __init__(self, model_type, view, settings, device):
        super().__init__(model_type, view, settings, device)
        name = next(name for name, kind in MODELS.items() if kind is model_type)

        def nearest(modality):
            return view.nearest(modality.name, 10, "auto", device)

        self.twin = twin_of(name, self, view, nearest, torch.float32, device)
        self.whole_graph = self.twin.R, self.twin.Rt
        self.sample = vectorised_sampler(self.twin.pairs, view.shape[1])
        self.done = 0

    def train_epoch(self, epoch, after_step=lambda: None):
        self.twin.start_epoch()
        losses = []
        for batch in self._batches():
            bpr = self.settings.loss == "bpr"
            losses.append(self.twin.step(*((*batch[:2], self.sample(batch[0])) if bpr else batch)))
            self.done += 1
            for name, average in self.averages.items():
                share = max(9 / (self.done + 8), 1 - self.settings.averaging)
                average.lerp_(self.twin.p[name].detach(), share)
            after_step()
        return float(torch.stack(losses).mean())

    @torch.no_grad()
    def tables(self):
        twin, trained = self.twin, self.twin.p
        twin.p, (twin.R, twin.Rt) = self.averages or trained, self.whole_graph
        users, items, _ = twin.forward()
        twin.p = trained
        return users.detach(), items.detach()


class PyGLightGCN(PlainRanker):
    """PyG's own model and loss, on a CSR matrix that is normalised once: its fastest form."""

    def __init__(self, model_type, view, settings, device):
        from torch_geometric.nn import LightGCN

        super().__init__(model_type, view, settings, device)
        s, graph = self.settings, self.model.graph
        rows, cols = graph.edges()
        edges, nodes = torch.stack([rows, cols + graph.shape[0]]), sum(graph.shape)
        both = torch.cat([edges, edges.flip(0)], 1), graph.weights().repeat(2)
        self.matrix = torch.sparse_coo_tensor(
            *both, (nodes, nodes), check_invariants=True
        ).to_sparse_csr()
        self.net = LightGCN(nodes, s.width, s.layers, normalize=False).to(device)
        self.adam = torch.optim.Adam(self.net.parameters(), s.table_learning_rate, fused=True)

    def train_epoch(self, epoch, after_step=lambda: None):
        for users, positives, _ in self._batches():
            items = torch.cat([positives, self.sample(users)]) + self.twin.shape[0]
            pairs = torch.stack([users.repeat(2), items])
            scores = self.net(self.matrix, pairs).chunk(2)
            loss = self.net.recommendation_loss(*scores, pairs.unique(), self.settings.l2)
            self.adam.zero_grad()
            loss.backward()
            self.adam.step()
        return float(loss.detach())


class PyGAttention(torch.nn.Module):
    def __init__(self, ours):
        from torch_geometric.nn import GATConv

        super().__init__()
        _, heads, width = ours.att_src.shape
        options = {"concat": ours.concat, "dropout": ours.dropout, "add_self_loops": False}
        self.conv = GATConv(ours.lin.in_features, width, heads, **options)
        self.conv.load_state_dict(ours.state_dict())
        self.register_buffer("edges", torch.stack(ours.graph.edges()[::-1]), persistent=False)

    def forward(self, x):
        return self.conv(x, self.edges)


def vectorised_neighbors(sampler):
    """Held and other draws from two parts of a row that is turned at random."""

    def draw(users, _seed):
        graph, held = sampler.graph, sampler.held
        degrees = graph.degrees(users)[:, None]
        apart = ((degrees + 1) // 2).clamp_max(held)
        noise = torch.rand(len(users), held + sampler.count + 1, device=users.device)
        first = torch.arange(held + sampler.count, device=users.device) < held
        pools = torch.where(first, apart, degrees - apart)
        places = (noise[:, 1:] * pools).long() + apart * ~first + (noise[:, :1] * degrees).long()
        edges = graph._indptr[users, None] + places % degrees.clamp_min(1)
        return graph._indices[edges.clamp_max(graph.nnz - 1)].long().where(pools > 0, -1)

    return draw


class PlainCRMMAN(MODELS["crmman"]):
    """Its other layers are plain PyTorch already."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        layers = self.structure
        layers.first, layers.second = PyGAttention(layers.first), PyGAttention(layers.second)
        for sampler in (self.liked, self.disliked):
            sampler.forward = vectorised_neighbors(sampler)
        self.capturable = False


def plain_trainer(model_type, *arguments):
    if model_type is MODELS["crmman"]:
        return Trainer(PlainCRMMAN, *arguments)
    return PlainRanker(model_type, *arguments)
