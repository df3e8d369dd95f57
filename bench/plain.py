"""The training loop's peers: careful plain PyTorch with the same maths, and PyG.

They keep CSR matrices with cached transposes, use fused Adam, and sample a whole batch at once.
"""

import contextlib

import torch
import torch.nn.functional as F

from bench.cases import block_rows, vectorised_sampler
from mmrec_fast import ops
from mmrec_fast.models import MODELS
from mmrec_fast.training.trainer import Trainer
from python_tests.helpers import import_pyg
from python_tests.plain_ops import on_plain_ops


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


def multinomial_pruning(graph, keep, _seed):
    kept = torch.zeros(graph.nnz, dtype=torch.bool, device=graph.device)
    kept[graph.weights().multinomial(round(keep * graph.nnz))] = True
    return graph.subgraph(kept)


def blocked_knn(x, k, group=None):
    units = F.normalize(x.detach())
    return blocked_topk(units, units, k)


class PlainTrainer(Trainer):
    """Our model and our loop, on the ops' twins."""

    can_capture = False

    def __init__(self, model_type, view, settings, device):
        super().__init__(model_type, view, settings, device)
        self.sample = vectorised_sampler(view.train.to(device), view.shape[1])
        self.twins = {
            ops.sample_negatives: lambda graph, users, seed, positions: self.sample(users),
            ops.prune_edges: multinomial_pruning,
            ops.knn: blocked_knn,
        }

    def train_epoch(self, *arguments):
        with on_plain_ops(self.twins):
            return super().train_epoch(*arguments)

    @contextlib.contextmanager
    def evaluating(self):
        with on_plain_ops(self.twins), super().evaluating() as model:
            yield model


class DenseLATTICE(MODELS["lattice"]):
    """With its item graphs as items × items matrices, as its authors hold them."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.raw = [module.graph.to_torch().to_dense() for module in self.raw_graphs]

    def item_graph(self):
        s, graph = self.settings, 0
        for share, project, raw in zip(
            self.modality_logits.softmax(0), self.projections, self.raw, strict=True
        ):
            units = F.normalize(project())
            cosines = units @ units.T
            values, nearest = cosines.topk(s.neighbors)
            kept = torch.zeros_like(cosines).scatter_(1, nearest, values.relu())
            scales = kept.sum(1).rsqrt()
            graph = graph + share * raw.lerp(scales[:, None] * kept * scales, 1 - s.raw_share)
        return graph


class PyGLightGCN(PlainTrainer):
    """PyG's own model and loss, on a CSR matrix that is normalised once: its fastest form."""

    def __init__(self, model_type, view, settings, device):
        super().__init__(model_type, view, settings, device)
        s, graph = self.settings, self.model.graph
        rows, cols = graph.edges()
        edges, nodes = torch.stack([rows, cols + graph.shape[0]]), sum(graph.shape)
        both = torch.cat([edges, edges.flip(0)], 1), graph.weights().repeat(2)
        self.matrix = torch.sparse_coo_tensor(
            *both, (nodes, nodes), check_invariants=True
        ).to_sparse_csr()
        self.net = import_pyg("nn").LightGCN(nodes, s.width, s.layers, normalize=False).to(device)
        self.adam = torch.optim.Adam(self.net.parameters(), s.table_learning_rate, fused=True)

    def train_epoch(self, epoch, after_step=lambda: None):
        for users, positives, _ in self._batches():
            items = torch.cat([positives, self.sample(users)]) + self.model.graph.shape[0]
            pairs = torch.stack([users.repeat(2), items])
            scores = self.net(self.matrix, pairs).chunk(2)
            loss = self.net.recommendation_loss(*scores, pairs.unique(), self.settings.l2)
            self.adam.zero_grad()
            loss.backward()
            self.adam.step()
        return float(loss.detach())


class PyGAttention(torch.nn.Module):
    def __init__(self, ours):
        super().__init__()
        _, heads, width = ours.att_src.shape
        options = {"concat": ours.concat, "dropout": ours.dropout, "add_self_loops": False}
        self.conv = import_pyg("nn").GATConv(ours.lin.in_features, width, heads, **options)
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
    """With PyG's graph attention, and vectorised sampling."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        layers = self.structure
        layers.first, layers.second = PyGAttention(layers.first), PyGAttention(layers.second)
        for sampler in (self.liked, self.disliked):
            sampler.forward = vectorised_neighbors(sampler)
        self.capturable = False


def dense_trainer(_model_type, *arguments):
    return PlainTrainer(DenseLATTICE, *arguments)


def plain_trainer(model_type, *arguments):
    if model_type is MODELS["crmman"]:
        return PlainTrainer(PlainCRMMAN, *arguments)
    return PlainTrainer(model_type, *arguments)
