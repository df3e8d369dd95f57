"""Layers that give one number for each edge of their graph."""

from torch import Tensor

from mmrec_fast.nn.graph_module import GraphModule
from mmrec_fast.ops import edge_softmax, sddmm


class SDDMM(GraphModule):
    """left, right → `sddmm(graph, left, right)`."""

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return sddmm(self.required_graph, left, right)


class EdgeSoftmax(GraphModule):
    """scores → `edge_softmax(graph, scores)`."""

    def forward(self, scores: Tensor) -> Tensor:
        return edge_softmax(self.required_graph, scores)
