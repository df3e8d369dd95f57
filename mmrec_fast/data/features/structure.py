"""Feature vectors that describe each item's place in the knowledge graph."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmrec_fast.graph import Graph

_ITERATIONS = 6


def structural_vectors(entities: Tensor, items: int, width: int) -> Tensor:
    """The leading singular vectors of the normalised items × entities matrix, with rows of length 1.

    Items that share entities get similar rows. An item with no entity gets zeros.
    """
    matrix = Graph.from_pairs(entities, (items, int(entities[1].max()) + 1), norm="sym")
    generator = torch.Generator().manual_seed(0)
    basis = torch.randn(items, min(width, items), dtype=torch.float64, generator=generator)
    for _ in range(_ITERATIONS):
        basis = torch.linalg.qr(matrix @ (matrix.T @ basis)).Q
    return normalize(matrix @ (matrix.T @ basis)).float()
