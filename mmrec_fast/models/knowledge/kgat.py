"""KGAT (Wang et al., 2019): attention over one graph of users, items and entities."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, leaky_relu_

from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.graph import Graph
from mmrec_fast.models.base import Loss
from mmrec_fast.models.knowledge.base import KnowledgeRanker, TransR
from mmrec_fast.models.knowledge.cke import CKESettings
from mmrec_fast.models.objective import Output
from mmrec_fast.models.settings import bounded
from mmrec_fast.nn import GraphModule, Linear
from mmrec_fast.ops import edge_softmax, normalize, sddmm


@dataclass(frozen=True)
class KGATSettings(CKESettings):
    PAPER: ClassVar[dict[str, Any]] = CKESettings.PAPER | {
        "batch_size": 1024,
        "learning_rate": 1e-4,
        "table_learning_rate": 1e-4,
        "l2": 1e-5,
        "dropout": 0.1,
    }

    layers: int = bounded(3, 1)  # each is half as wide as the one before, from `width`
    dropout: float = bounded(0.0, 0, 0.99)


class Attention(nn.Module):
    """An edge weighs the softmax, over its head, of (W tail) · tanh(W head + relation)."""

    members: Tensor
    edge_of_triple: Tensor

    def __init__(self, triples: Tensor, nodes: int) -> None:
        super().__init__()
        heads, relations, tails = triples
        # A node is projected once for each relation that it takes part in, and not once per triple.
        members, ends = (relations * nodes + triples[::2]).unique(return_inverse=True)
        self.sizes = (members // nodes).bincount().tolist()
        self.register_buffer("members", members % nodes, persistent=False)
        self.member_graph = GraphModule(Graph.from_pairs(ends, (len(members),) * 2, norm=None))
        self.node_graph = GraphModule(Graph.from_edges(heads, tails, (nodes, nodes), norm=None))
        heads, tails = (self.members[end] for end in self.member_graph.required_graph.edges())
        self.register_buffer(
            "edge_of_triple",
            (heads * nodes + tails).unique(return_inverse=True)[1],
            persistent=False,
        )

    @torch.no_grad()
    def forward(self, nodes: Tensor, transr: TransR) -> Graph:
        parts = zip(nodes[self.members].split(self.sizes), transr.matrices, strict=True)
        tails = [rows @ matrix for rows, matrix in parts]
        heads = [
            (rows + shift).tanh_() for rows, shift in zip(tails, transr.relations, strict=True)
        ]
        scores = sddmm(self.member_graph.required_graph, torch.cat(heads), torch.cat(tails))
        graph = self.node_graph.required_graph
        scores = scores.new_zeros(graph.nnz).index_put_(
            (self.edge_of_triple,), scores, accumulate=True
        )
        return graph.with_weights(edge_softmax(graph, scores)).detach()


class BiInteraction(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.of_sum = Linear(inputs, outputs)
        self.of_product = Linear(inputs, outputs)

    def forward(self, x: Tensor, neighbors: Tensor) -> Tensor:
        return leaky_relu_(self.of_sum(x + neighbors)) + leaky_relu_(self.of_product(x * neighbors))


class KGAT(KnowledgeRanker):
    """Bi-interaction layers, joined. The attention is refreshed each epoch, and TransR trains it."""

    settings_type = KGATSettings
    tables_held = (30, 30)
    output_widths = 2.75

    def __init__(self, data: TrainingView, settings: KGATSettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        # The users are the last nodes. A like, and its inverse, are two more relations.
        users, items = data.train[0] + self.entity_count, data.train[1]
        like = torch.full_like(users, self.relation_count)
        likes = [torch.stack([users, like, items]), torch.stack([items, like + 1, users])]
        triples = torch.cat([data.triples, *likes], 1)
        self.transr = TransR(triples, settings.width, device)
        self.attention = Attention(triples.to(device), self.entity_count + data.shape[0])
        widths = [max(1, settings.width >> layer) for layer in range(settings.layers)]
        self.layers = nn.ModuleList(
            BiInteraction(*pair) for pair in pairwise([settings.width, *widths])
        )
        self.epoch_graph: Graph | None = None
        self.initialise()

    def nodes(self) -> Tensor:
        return torch.cat([self.entities.weight, self.users.weight])

    def start_epoch(self, seed: Tensor) -> bool:
        self.epoch_graph = self.attention(self.nodes(), self.transr)
        return True

    def propagated(self, x: Tensor) -> Output:
        graph = (self.training and self.epoch_graph) or self.attention(x, self.transr)
        outputs = [x]
        for layer in self.layers:
            x = dropout(layer(x, graph @ x), self.settings.dropout, self.training)
            outputs.append(normalize(x))
        sizes = [self.item_count, self.entity_count - self.item_count, len(self.users.weight)]
        items, _, users = zip(*(output.split(sizes) for output in outputs), strict=True)
        return Output(torch.cat(users, 1), torch.cat(items, 1))

    def forward(self) -> Output:
        return self.propagated(self.nodes())

    def loss(self, batch: Tensor, seed: Tensor) -> Loss:
        s, nodes = self.settings, self.nodes()
        return {
            "ranking": self.ranking_loss(self.propagated(nodes), batch, seed),
            "triples": s.triples_weight * self.transr(nodes, s.triples_per_step, seed),
        }
