"""The models in careful plain PyTorch, written from the equations: their twins and their peers."""

import torch
import torch.nn.functional as F

from mmrec_fast.data.features.co_occurrence import bought_together
from mmrec_fast.graph import Graph
from python_tests import twins


class CachedTranspose(torch.autograd.Function):
    """A sparse product whose backward pass uses a transpose that was built once."""

    @staticmethod
    def forward(ctx, product, transposed, x):
        ctx.transposed = transposed
        return product(x)

    @staticmethod
    def backward(ctx, grad):
        return None, None, ctx.transposed(grad.contiguous())


def sparse_product(matrix):
    forward, backward = (m.coalesce().to_sparse_csr() for m in (matrix, matrix.t()))
    return lambda x: CachedTranspose.apply(forward.matmul, backward.matmul, x)


def coo(indices, values, shape):
    return torch.sparse_coo_tensor(indices, values, shape, check_invariants=True).coalesce()


def symmetric(pairs, shape, dtype):
    users, items = pairs
    return coo(pairs, (users.bincount()[users] * items.bincount()[items]).to(dtype).rsqrt(), shape)


class PlainBPR:
    """Starts from a copy of a model's parameters. `neighbors` has the chosen modalities' lists."""

    def __init__(self, data, settings, parameters, neighbors, dtype, device):
        self.settings, self.dtype, self.shape = settings, dtype, data.shape
        self.p = {
            name: p.detach().to(device, dtype, copy=True).requires_grad_() for name, p in parameters
        }
        self.neighbors = neighbors
        self.features = [data.modalities[name].features.to(device, dtype) for name in neighbors]
        self.pairs = data.train.to(device)
        self.use_edges(self.pairs)
        self.shares = (
            [0.1, 0.9]
            if [*neighbors] == ["image", "text"]
            else [1 / len(neighbors) for _ in neighbors]
        )
        if graphs := self.content_graphs():
            self.S_modal = [sparse_product(graph) for graph in graphs]
            self.S = sparse_product(self.mixed(graphs))

        tables = [self.p["users.weight"], self.p["items.weight"]]
        others = [p for name, p in self.p.items() if name not in ("users.weight", "items.weight")]
        groups = [
            {
                "params": tables,
                "lr": settings.table_learning_rate,
                "weight_decay": settings.table_decay,
            },
            {"params": others, "lr": settings.learning_rate, "weight_decay": 0},
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=(settings.momentum, 0.999), fused=True)

    def use_edges(self, pairs):
        R = symmetric(pairs, self.shape, self.dtype)
        self.R, self.Rt = sparse_product(R), sparse_product(R.t())

    def content_graphs(self, rank_power=0):
        graphs, count = [], self.shape[1]
        for nearest in self.neighbors.values():
            rows, ranks = (nearest >= 0).nonzero().T
            edges = torch.stack([rows, nearest[rows, ranks]])
            weights = (ranks + 1).to(self.dtype) ** -rank_power
            values = weights / rows.bincount(weights)[rows]
            graphs.append(coo(edges, values, (count, count)).to(self.pairs.device))
        return graphs

    def mixed(self, graphs):
        first, *others = (share * graph for share, graph in zip(self.shares, graphs, strict=True))
        return sum(others, first)

    def start_epoch(self):
        pass

    def lightgcn(self, u, i):
        y_user, y_item = u, i
        for _ in range(self.settings.layers):
            u, i = self.R(i), self.Rt(u)
            y_user, y_item = y_user + u, y_item + i
        return y_user / (self.settings.layers + 1), y_item / (self.settings.layers + 1)

    def projected(self, rows=slice(None)):
        return [
            self.linear(f"projections.{m}.linear", x[rows]) for m, x in enumerate(self.features)
        ]

    def linear(self, name, x):
        return F.linear(x, self.p[f"{name}.weight"], self.p.get(f"{name}.bias"))

    def forward(self):
        """The user table, the item table and the modal tables."""
        return self.p["users.weight"], self.p["items.weight"], []

    def bpr_loss(self, users, positives, negatives):
        y_user, y_item, h = self.forward()
        weight = self.settings.modal_loss_weight if h else 0
        loss = twins.bpr_loss(y_user, y_item, users, positives, negatives, h, weight)
        if self.settings.l2:
            met = torch.cat([positives, negatives])
            rows = (
                F.embedding(users, self.p["users.weight"]),
                F.embedding(met, self.p["items.weight"]),
            )
            loss = loss + self.settings.l2 / 2 * sum(x.square().sum() for x in rows) / len(users)
        return loss

    def softmax_loss(self, users):
        """Over the whole catalogue."""
        y_user, y_item, h = self.forward()
        places = torch.full_like(y_user[:, 0], -1, dtype=torch.int64)
        places[users] = torch.arange(len(users), device=users.device)
        owners, items = self.pairs[:, places[self.pairs[0]] >= 0]
        degrees = places[owners].bincount(minlength=len(users))

        def loss(table):
            logs = (F.embedding(users, y_user) @ table.T).logsumexp(1)
            own = (F.embedding(owners, y_user) * F.embedding(items, table)).sum()
            return ((degrees * logs).sum() - own) / len(items)

        weight = self.settings.modal_loss_weight if h else 0
        return loss(y_item) + (weight and weight * sum(map(loss, h)))

    def step(self, *batch):
        loss = self.bpr_loss(*batch) if self.settings.loss == "bpr" else self.softmax_loss(*batch)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach()


class PlainLightGCN(PlainBPR):
    def forward(self):
        return *self.lightgcn(self.p["users.weight"], self.p["items.weight"]), []


class PlainVBPR(PlainBPR):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.lengths = [x.norm(dim=1).mean() for x in self.features]

    def forward(self):
        items = torch.cat(
            [self.p["items.weight"], sum(map(torch.div, self.projected(), self.lengths))], 1
        )
        return self.p["users.weight"], items, []


class PlainFREEDOM(PlainBPR):
    def start_epoch(self):
        whole = symmetric(self.pairs, self.shape, self.dtype)
        kept = whole.values().multinomial(round(self.settings.keep * self.pairs.shape[1]))
        self.use_edges(whole.indices()[:, kept])

    def forward(self):
        y_user, e = self.lightgcn(self.p["users.weight"], self.p["items.weight"])
        return y_user, e + self.S(self.p["items.weight"]), []

    def bpr_loss(self, users, positives, negatives):
        y_user, y_item, _ = self.forward()
        met, places = torch.stack([positives, negatives]).unique(return_inverse=True)
        modal = sum(twins.bpr_loss(y_user, h, users, *places) for h in self.projected(met))
        loss = twins.bpr_loss(y_user, y_item, users, positives, negatives)
        return loss + self.settings.modal_loss_weight * modal


class PlainSmoothGCN(PlainBPR):
    def smooth_with(self, together):
        """`together` lists each item's most frequent partners, and then -1."""
        s, count, device = self.settings, self.shape[1], self.pairs.device

        def pattern(lists):
            rows, ranks = (lists >= 0).nonzero().T
            edges = torch.stack([rows, lists[rows, ranks]])
            return coo(edges, torch.ones(len(rows), dtype=self.dtype), (count, count)).to(device)

        def scaled(a, left, right):
            a = a.coalesce()
            rows, cols = a.indices()
            sums = torch.zeros(count, dtype=self.dtype, device=device).index_add(
                0, rows, a.values()
            )
            return coo(a.indices(), a.values() * sums[rows] ** left * sums[cols] ** right, a.shape)

        both = identity = pattern(torch.arange(count)[:, None])
        if len(self.neighbors) > 1:
            both, *others = map(pattern, self.neighbors.values())
            for other in others:
                both = both * other
        co = pattern(together)
        G = s.agreed_weight * scaled(both, -1, 0) + s.together_weight * scaled(
            co + co.t(), -0.5, -0.5
        )
        if self.neighbors:
            S = self.mixed(self.content_graphs(s.rank_power))
            G = G + scaled(S + S.t(), -0.5, -0.5)
        self.smooth = sparse_product(identity + s.smoothing * G)

    def forward(self):
        return *self.lightgcn(self.p["users.weight"], self.smooth(self.p["items.weight"])), []


class PlainUPGCN(PlainBPR):
    def att(self, name, guides, values):
        if len(guides) == 1:
            return values[0]
        logits = [
            self.linear(f"{name}.queries.{m}", torch.tanh(self.linear(f"{name}.keys.{m}", guide)))
            for m, guide in enumerate(guides)
        ]
        weights = torch.cat(logits, 1).softmax(1)
        return sum(weights[:, m, None] * value for m, value in enumerate(values))

    def forward(self):
        s, e_user, e_item = self.settings, self.p["users.weight"], self.p["items.weight"]
        h = self.projected()
        hu = [self.R(x) for x in h]
        u, i = e_user, e_item
        if h and s.user_enhancement != "none":
            values = hu if s.user_enhancement == "modal" else [e_user] * len(h)
            u = F.normalize(self.att("user_attention", hu, values)) + e_user
        y_user, e = self.lightgcn(u, i)
        if not h:
            return y_user, e, h
        if not s.fusion:
            return y_user, self.S(e) + e, h
        hi = [self.Rt(x) for x in hu]
        e_bar = self.att(
            "fusion.id_attention", hi, [e_item * self.linear("fusion.gate", x).sigmoid() for x in h]
        )
        smoothed = [S(x) for S, x in zip(self.S_modal, hi, strict=True)]
        h_tilde = self.att("fusion.content_attention", smoothed, smoothed)
        e_tilde = s.fusion_weight * e_bar + (1 - s.fusion_weight) * h_tilde
        return y_user, self.S(F.normalize(e_tilde) + e) + e, h


TWINS = {
    "bpr": PlainBPR,
    "lightgcn": PlainLightGCN,
    "vbpr": PlainVBPR,
    "freedom": PlainFREEDOM,
    "smoothgcn": PlainSmoothGCN,
    "upgcn": PlainUPGCN,
}


def twin_of(name, trainer, data, nearest, dtype, device):
    """`nearest(modality)` gives its neighbour lists."""
    s = trainer.settings
    chosen = s.chosen_modalities(data) if hasattr(s, "modalities") else []
    neighbors = {modality.name: nearest(modality) for modality in chosen}
    twin = TWINS[name](data, s, trainer.model.named_parameters(), neighbors, dtype, device)
    if name == "smoothgcn":
        twin.smooth_with(
            bought_together(Graph.from_pairs(data.train, data.shape, norm=None), s.together)
        )
    return twin
