"""The layer for the softmax loss."""

from torch import Tensor, nn

from mmrec_fast.graph import Graph
from mmrec_fast.nn.graph_module import GraphModule
from mmrec_fast.ops import contrastive_loss, softmax_loss
from mmrec_fast.ops.sampling import Seed


class SoftmaxLoss(GraphModule):
    """`softmax_loss` over the edges of `graph`."""

    def __init__(self, graph: Graph, negatives: int | None = None) -> None:
        super().__init__(graph)
        self.negatives = negatives

    def forward(
        self,
        user_table: Tensor,
        item_table: Tensor,
        users: Tensor | None = None,
        seed: Seed = None,
        *,
        weights: Tensor | None = None,
    ) -> Tensor:
        return softmax_loss(
            user_table,
            item_table,
            self.required_graph,
            users,
            negatives=self.negatives,
            seed=seed,
            weights=weights,
        )


class ContrastiveLoss(nn.Module):
    """anchors, positives → `contrastive_loss(anchors, positives, temperature, cosine=cosine)`."""

    def __init__(self, temperature: float = 0.2, *, cosine: bool = True) -> None:
        super().__init__()
        self.temperature = temperature
        self.cosine = cosine

    def forward(self, anchors: Tensor, positives: Tensor) -> Tensor:
        return contrastive_loss(anchors, positives, self.temperature, cosine=self.cosine)
