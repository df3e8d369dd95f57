"""A gather whose gradient is the same on every run."""

from torch import Tensor


def take(table: Tensor, index: Tensor) -> Tensor:
    """table[index]. Indexing has a deterministic gradient on a GPU, and `index_select` on the CPU."""
    if not table.is_cpu:
        return table[index]
    return table.index_select(0, index.flatten()).view(*index.shape, *table.shape[1:])
