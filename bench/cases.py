"""Generated inputs that the benchmarks share."""

from typing import NamedTuple

import torch

OURS = "mmrec-fast"
BABY = (19_445, 7_050, 118_551)  # users, items and training edges of Amazon Baby
WIDTH = 64


def long_tailed_pairs(users, items, count, device, skew=1):
    """Distinct edges in random order. Degrees are log-normal, and the more so the greater `skew`."""
    generator = torch.Generator(device).manual_seed(0)

    def ends(nodes, spread):
        weights = (skew * spread * torch.randn(nodes, generator=generator, device=device)).exp()
        bounds = weights.double().cumsum(0)
        draws = torch.rand(count * 5 // 4, generator=generator, device=device, dtype=torch.float64)
        return torch.searchsorted(bounds, draws * bounds[-1])

    keys = (ends(users, 0.6) * items + ends(items, 1.1)).unique()
    keys = keys[torch.randperm(len(keys), generator=generator, device=device)[:count]]
    return torch.stack([keys // items, keys % items])


class Size(NamedTuple):
    """Baby's sizes, times a factor."""

    factor: float
    skew: float = 1

    @property
    def shape(self):
        return round(BABY[0] * self.factor), round(BABY[1] * self.factor)

    def __str__(self):
        return f"{self.factor:g}× Baby" + f" at skew {self.skew:g}" * (self.skew != 1)

    def pairs(self, device):
        return long_tailed_pairs(*self.shape, round(BABY[2] * self.factor), device, self.skew)


class Counts(NamedTuple):
    """A size in other proportions than Baby's."""

    users: int
    items: int
    edges: int

    @property
    def shape(self):
        return self.users, self.items

    def __str__(self):
        return f"{self.users:,} × {self.items:,}, {self.edges:,} edges"

    def pairs(self, device):
        return long_tailed_pairs(*self, device)


def tables(sizes, device, width=WIDTH):
    generator = torch.Generator(device).manual_seed(1)
    return [torch.randn(size, width, generator=generator, device=device) for size in sizes]


def vectorised_sampler(pairs, items):
    """Eager PyTorch's best: draw for the whole batch, and draw again where a pair is an edge."""
    keys = (pairs[0] * items + pairs[1]).sort().values

    def sample(users):
        negatives = torch.randint_like(users, items)
        pending = torch.arange(len(users), device=users.device)
        while True:
            drawn = users[pending] * items + negatives[pending]
            pending = pending[
                keys[torch.searchsorted(keys, drawn).clamp_max_(len(keys) - 1)] == drawn
            ]
            if not len(pending):
                return negatives
            negatives[pending] = torch.randint_like(pending, items)

    return sample


def block_rows(columns, device):
    """Rows of a blocked product: 64 MB of scores on the CPU, and 1 GB on a GPU."""
    return max(256, (2**28 if device.type == "cuda" else 2**24) // columns)
