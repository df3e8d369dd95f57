"""MGAT (Tao et al., 2020): MMGCN with gated attention over the neighbours."""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu_

from mmrec_fast.graph import Graph
from mmrec_fast.models.multimodal.mmgcn import MMGCN, Layer
from mmrec_fast.ops import edge_softmax, sddmm, spmm


class GatedAttention(Layer):
    def aggregate(self, graph: Graph, x: Tensor) -> Tensor:
        messages = self.message(x)
        products = sddmm(graph, messages, messages)
        # The graph's weight on an edge is 1 / the degree of its row.
        gates = (products * graph.weights(x.dtype).sqrt()).sigmoid()
        return leaky_relu_(
            spmm(graph, messages, edge_weights=gates * edge_softmax(graph, products))
        )


class MGAT(MMGCN):
    """A neighbour weighs a softmax of inner products, times a gate. The layers are joined."""

    layer_type = GatedAttention
    tables_held_per_modality = (22, 19)
    output_widths = 2

    def read_out(self, layers: list[Tensor]) -> Tensor:
        return torch.cat(layers, 1)
