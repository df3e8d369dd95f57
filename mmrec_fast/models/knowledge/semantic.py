"""An item's content as a vector: from frozen features, or from a text encoder that is being tuned."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmrec_fast._runtime.extras import require
from mmrec_fast.data.dataset import Modality
from mmrec_fast.data.features.encoders import pretrained

_TEXTS_AT_ONCE = 64


class FrozenContent(nn.Module):
    """A linear map of all the modalities' features, standardised. What an item lacks counts as zero."""

    features: Tensor

    def __init__(self, modalities: Sequence[Modality], width: int) -> None:
        super().__init__()
        x = torch.cat([modality.features for modality in modalities], 1).numpy()
        x = (x - x.mean(0)) / x.std(0).clip(1e-6)
        self.register_buffer("features", torch.from_numpy(0.3 * x).float(), persistent=False)
        self.linear = nn.Linear(x.shape[1], width)

    def forward(self, items: Tensor | None) -> Tensor:
        return self.linear(self.features if items is None else self.features[items])


class TunedText(nn.Module):
    """A Hugging Face encoder's mean token, and a linear map."""

    tokens: Tensor
    mask: Tensor

    def __init__(self, texts: list[str], name: str, tokens: int, width: int) -> None:
        super().__init__()
        transformers = require("transformers", "fine_tune")
        tokenizer = pretrained("text", name, transformers.AutoTokenizer.from_pretrained)
        self.encoder = pretrained("text", name, transformers.AutoModel.from_pretrained).float()
        tokens = min(tokens, tokenizer.model_max_length)
        batch = tokenizer(
            texts, padding=True, truncation=True, max_length=tokens, return_tensors="pt"
        )
        self.register_buffer("tokens", batch["input_ids"], persistent=False)
        self.register_buffer("mask", batch["attention_mask"], persistent=False)
        self.linear = nn.Linear(self.encoder.config.hidden_size, width)

    def _encode(self, items: Tensor) -> Tensor:
        mask = self.mask[items]
        states = self.encoder(input_ids=self.tokens[items], attention_mask=mask).last_hidden_state
        return (states * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True).clamp_min(1)

    def forward(self, items: Tensor | None) -> Tensor:
        items = (
            torch.arange(len(self.tokens), device=self.tokens.device) if items is None else items
        )
        parts = items.split(_TEXTS_AT_ONCE)
        # A step can meet thousands of items, whose activations would not fit: they are recomputed.
        if torch.is_grad_enabled() and len(parts) > 8:
            return self.linear(
                torch.cat([checkpoint(self._encode, p, use_reentrant=False) for p in parts])
            )
        return self.linear(torch.cat([self._encode(part) for part in parts]))
