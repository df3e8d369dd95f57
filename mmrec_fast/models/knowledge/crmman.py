"""CRMMAN: items from their text and a knowledge graph, users from what they like and dislike."""

import functools
import logging
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmrec_fast._runtime.gather import take
from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.features.co_occurrence import entity_graph
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.base import Model
from mmrec_fast.models.knowledge.semantic import FrozenContent, TunedText
from mmrec_fast.models.settings import Settings, bounded
from mmrec_fast.nn import GraphAttention, NeighborSampler, TwoViewEncoder

log = logging.getLogger(__name__)


@functools.cache
def _warn_of_no_graph(shape: tuple[int, int]) -> None:
    """Once for a dataset, though each job and trial decides its settings several times."""
    log.warning(
        "None of the %s items has an entity, so CRMMAN's structural vectors are plain ID vectors. "
        "For a knowledge graph, give %s or %s.",
        f"{shape[1]:,}",
        option("entity"),
        option("triples"),
    )


@dataclass(frozen=True)
class CRMMANSettings(Settings):
    EARLIER: ClassVar[dict[str, Any]] = {
        "epochs": 16,
        "neighbors": 100,
        "graph_dropout": 0.4,
        "dropout": 0.3,
        "schedule": "constant",
        "history_counts": False,
        "sparse_term": False,
        "popularity_term": False,
        "pointwise_weight": 1.0,
        "uniform_weight": 0.25,
    }
    PAPER: ClassVar[dict[str, Any]] = EARLIER | {
        "fine_tune": True,
        "encoder": "google-bert/bert-base-uncased",
        "width": 256,
        "history": 10,
        "whole_history": False,
        "like_rate": False,
        "pointwise_weight": 0.0,
        "uniform_weight": 0.0,
        "item_bias": False,
        "batch_size": 16,
        "positives": 1,
        "learning_rate": 1e-4,
        "table_learning_rate": 1e-4,
        "weight_decay": 0.0,
        "table_decay": 0.0,
        "averaging": 0.0,
    }

    RATINGS: ClassVar[dict[str, Any]] = {}
    SPACE: ClassVar[dict[str, str]] = {
        "learning_rate": "0.0005:0.02",
        "table_decay": "0.1:5",
        "dropout": "0.0:0.5",
    }

    epochs: int = bounded(14, 1)
    patience: int = bounded(3, 1)
    batch_size: int = bounded(256, 1)  # users, each with `positives` liked items
    learning_rate: float | None = bounded(None, 0)
    weight_decay: float = bounded(0.1, 0)
    averaging: float = bounded(0.99, 0, 0.9999)
    schedule: Literal["constant", "cosine", "exponential"] = "cosine"
    table_learning_rate: float = bounded(0.02, 0)
    table_decay: float | None = bounded(None, 0)

    width: int = bounded(32, 1)  # of each of the semantic and the structural vector
    parts: Literal["both", "semantic", "structural"] = "both"
    aggregator: Literal["concat", "average"] = "concat"
    item_bias: bool = True
    fine_tune: bool = False
    encoder: str = ""  # to tune; by default, the one that made the text features
    encoder_learning_rate: float = bounded(2e-5, 0)
    tokens: int = bounded(50, 3)
    shared_entities: int | None = bounded(None, 1)
    neighbors: int = bounded(20, 0)
    graph_dropout: float = bounded(0.2, 0, 0.99)

    views: Literal["both", "likes"] = "both"
    heads: int = bounded(4, 1)
    dropout: float = bounded(0.15, 0, 0.99)
    history: int = bounded(30, 1, 512)
    whole_history: bool = True
    like_rate: bool = True
    history_counts: bool = True

    positives: int = bounded(16, 1)
    negatives: int = bounded(4, 1)
    pointwise_weight: float = bounded(5.0, 0)
    uniform_weight: float = bounded(0.1, 0)

    # What is added to the score after training, each as far as validation supports it.
    sparse_term: bool = True
    popularity_term: bool = True

    def allowed_terms(self, is_dated: bool) -> set[str]:
        return super().allowed_terms(is_dated) | ({"popularity"} if self.popularity_term else set())

    def for_data(self, data: Dataset) -> Self:
        """Items with a few entities each, such as an author and a publisher, seldom share two.

        Items with few ratings are soon memorised, so the rate falls and the decay rises. The rule was
        fitted to validation AUC on MovieLens (170 ratings per item) and Book-Crossing (4).
        """
        if self.parts != "semantic" and not data.entities.numel():
            _warn_of_no_graph(data.shape)
        rated = data.rated_in_training[1]
        ratings, entities = (len(x) / max(1, len(x.unique())) for x in (rated, data.entities[0]))
        return self.decided(
            shared_entities=2 if entities >= 4 else 1,
            learning_rate=round(min(0.01, ratings / 3600), 5),
            table_decay=round(min(3, max(0.3, 10 / ratings)), 4),
        )


class Structure(nn.Module):
    """Node vectors through two graph-attention layers, with a residual that keeps their identity."""

    def __init__(self, data: TrainingView, settings: CRMMANSettings, device: torch.device) -> None:
        super().__init__()
        width, dropout = settings.width, settings.graph_dropout
        graph = entity_graph(
            data.entities, data.shape[1], settings.shared_entities or 1, settings.neighbors
        ).to(device)
        log.info("The item graph has %s directed edges", f"{graph.nnz:,}")
        head = max(8, width // 8)
        self.first = GraphAttention(graph, width, head, heads=12, dropout=dropout)
        self.second = GraphAttention(
            graph, 12 * head, width, heads=2, concat=False, dropout=dropout
        )

    def forward(self, nodes: Tensor) -> Tensor:
        return nodes + self.second(F.elu(self.first(nodes)))


def _semantic(data: TrainingView, settings: CRMMANSettings) -> nn.Module | None:
    text = data.modalities.get("text")
    if settings.parts == "structural":
        return None
    if settings.fine_tune:
        if text is None or text.texts is None or text.encoder is None:
            raise ValueError(
                f"fine_tune needs the items' raw texts: give {option('items')} and {option('text')}"
            )
        return TunedText(
            text.texts, settings.encoder or text.encoder["name"], settings.tokens, settings.width
        )
    if not data.modalities and settings.parts == "semantic":
        raise ValueError(
            f"parts=semantic needs item features: give {option('text')}, {option('image')} or "
            f"{option('features')}"
        )
    return FrozenContent([*data.modalities.values()], settings.width) if data.modalities else None


class CRMMAN(Model):
    settings_type = CRMMANSettings
    protocols = ("ratings",)
    distributable = True
    encodes_cold_items = True
    tables_held = (4, 30)
    square_weights = 37

    def __init__(self, data: TrainingView, settings: CRMMANSettings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        s = settings
        self.capturable = self.capturable and not s.fine_tune
        held = (s.positives, max(s.positives, s.negatives))
        self.liked, self.disliked = (
            NeighborSampler(data.graph(pairs, device=device), s.history, count)
            for pairs, count in zip((data.train, data.dislikes["train"]), held, strict=True)
        )
        self.semantic = _semantic(data, s)
        self.structure = None if s.parts == "semantic" else Structure(data, s, device)
        if self.structure:
            # An item that nobody rated starts at zero, so that its content alone speaks for it.
            rated = data.all_users.rated_in_training[1]
            rated = rated.bincount(minlength=data.shape[1]) > 0
            self.nodes = nn.Embedding.from_pretrained(
                0.05 * torch.randn(len(rated), s.width) * rated[:, None], freeze=False
            )
        self.biases = (
            nn.Embedding.from_pretrained(torch.zeros(data.shape[1], 1), freeze=False)
            if s.item_bias
            else None
        )
        joined = self.semantic and self.structure and s.aggregator == "concat"
        drawn = None if s.whole_history else s.history
        self.users = TwoViewEncoder(
            s.width * (2 if joined else 1),
            s.heads,
            s.dropout,
            s.views == "both",
            s.like_rate,
            drawn,
            s.history_counts,
        )

    def items(self, chosen: Tensor | None = None) -> Tensor:
        """Each item's vector, its bias and 1."""

        def rows(table: Tensor) -> Tensor:
            return table if chosen is None else take(table, chosen)

        parts = [self.semantic(chosen)] if self.semantic else []
        parts += [rows(self.structure(self.nodes.weight))] if self.structure else []
        vectors = (
            torch.cat(parts, 1)
            if self.settings.aggregator == "concat"
            else torch.stack(parts).mean(0)
        )
        ones = torch.ones_like(vectors[:, :1])
        return torch.cat([vectors, rows(self.biases.weight) if self.biases else 0 * ones, ones], 1)

    def tables(self) -> tuple[Tensor, Tensor]:
        items = self.items()
        return self.users(self.liked.required_graph, self.disliked.required_graph, items), items

    def user_encoder(self) -> TwoViewEncoder:
        return self.users

    def examples(self, data: Dataset) -> Tensor:
        """Each user, often enough that an epoch takes about every like as a positive once."""
        likes = data.train[0].bincount(minlength=data.shape[0])
        return torch.repeat_interleave(-(-likes // self.settings.positives))[None]

    def loss(self, batch: Tensor, seed: Tensor) -> Tensor:
        s, users = self.settings, batch[0]
        if not len(users):  # a process may have no user in a batch, and it then counts for nothing
            users = users.new_zeros(1)
        drawn = torch.cat([self.liked(users, 2 * seed), self.disliked(users, 2 * seed + 1)], 1)
        catalogue = self.liked.required_graph.shape[1]
        uniform = torch.randint(
            catalogue, (len(users), s.positives if s.uniform_weight else 0), device=users.device
        )
        drawn, chosen = torch.cat([drawn, uniform], 1), None
        # Each distinct item is encoded once. Finding them would stall a GPU, so it encodes all items.
        if s.fine_tune or drawn.is_cpu:
            chosen, positions = drawn.clamp_min(0).unique(return_inverse=True)
            drawn = positions.masked_fill(drawn < 0, -1)
        items = self.items(chosen)
        sizes = [s.positives, s.history, self.disliked.held, s.history, uniform.shape[1]]
        positives, liked, negatives, disliked, uniform = drawn.split(sizes, 1)
        likes, dislikes = (
            sampler.required_graph.degrees()[users] for sampler in (self.liked, self.disliked)
        )
        vectors = self.users.encode_samples(items, [liked, disliked], likes, dislikes)
        up, down, others = (
            (take(items, t.clamp_min(0)) * vectors[:, None]).sum(2)
            for t in (positives, negatives, uniform)
        )

        # A softmax over each liked item and R of the user's dislikes, if the user has any.
        rivals = torch.stack([down.roll(-r, 1)[:, : s.positives] for r in range(s.negatives)], 2)
        softmax = (F.softplus(rivals.logsumexp(2) - up).mean(1) * (dislikes > 0)).mean()
        rate = likes / (likes + dislikes)
        pointwise = (rate * F.softplus(-up).mean(1) + (1 - rate) * F.softplus(down).mean(1)).mean()
        loss = softmax + s.pointwise_weight * pointwise
        if s.uniform_weight:  # ratings alone never show the model an item that the user passed over
            loss = (
                loss + s.uniform_weight * F.softplus(others.logsumexp(1, keepdim=True) - up).mean()
            )
        return loss

    def parameter_groups(self, settings: Any) -> list[dict[str, Any]]:
        tables, others = super().parameter_groups(settings)
        tuned = (
            [*self.semantic.encoder.parameters()] if isinstance(self.semantic, TunedText) else []
        )
        others["params"] = [p for p in others["params"] if all(p is not t for t in tuned)]
        return [
            tables,
            others,
            {"params": tuned, "lr": settings.encoder_learning_rate, "weight_decay": 0.0},
        ]
