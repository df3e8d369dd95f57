"""Gathers whose gradients are the same on every run."""

import torch
from torch import Tensor


def take(table: Tensor, index: Tensor) -> Tensor:
    """table[index]. Indexing has a deterministic gradient on a GPU, and `index_select` on the CPU."""
    if not table.is_cpu:
        return table[index]
    return table.index_select(0, index.flatten()).view(*index.shape, *table.shape[1:])


def take_in_rows(table: Tensor, columns: Tensor) -> Tensor:
    """table.gather(1, columns), whose own gradient adds in no fixed order on a GPU."""
    row_starts = table.shape[1] * torch.arange(len(table), device=table.device)
    return take(table.flatten(), row_starts[:, None] + columns)
