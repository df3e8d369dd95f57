"""Attention over modalities."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmrec_fast.ops.modal_attention import modal_attention


class ModalAttention(nn.Module):
    """Σₘ softmaxₘ(qₘᵀ tanh(Wₘ gₘ + bₘ)) · vₘ, for each row: each modality has a guide g and a value v.

    If `gated`, the values go through a sigmoid first. A softmax over one modality is 1, so with one
    there are no parameters.
    """

    def __init__(self, modalities: int, width: int, gated: bool = False) -> None:
        super().__init__()
        self.gated = gated
        count = modalities if modalities > 1 else 0
        self.keys = nn.ModuleList(nn.Linear(width, width) for _ in range(count))
        self.queries = nn.ModuleList(nn.Linear(width, 1, bias=False) for _ in range(count))

    def forward(self, guides: Sequence[Tensor], values: Sequence[Tensor]) -> Tensor:
        if not self.keys:
            (only,) = values
            return only.sigmoid() if self.gated else only
        if values[0].dim() != 2:
            flat = ([x.reshape(-1, x.shape[-1]) for x in tables] for tables in (guides, values))
            return self.forward(*flat).view(values[0].shape)
        weights, biases, queries = (
            torch.stack([getattr(layer, name) for layer in layers])
            for layers, name in (
                (self.keys, "weight"),
                (self.keys, "bias"),
                (self.queries, "weight"),
            )
        )
        return modal_attention(guides, values, weights, biases, queries.squeeze(1), self.gated)
