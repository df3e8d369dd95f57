"""What `topk` and `knn` do before their kernels: measure the rows and find the identical ones."""

from typing import NamedTuple

import torch
from torch import Tensor

from mmrec_fast._runtime import checks, native

MAX_WIDTH = 2**20
_FLOAT64_RANGE = (1e-140, 1e140)  # products and their sums neither overflow nor vanish
_COMPARE_ELEMENTS = 1 << 22


def searchable(name: str, x: Tensor, dtype: torch.dtype) -> Tensor:
    if x.shape[1] > MAX_WIDTH:
        raise ValueError(f"{name} must be at most {MAX_WIDTH:,} wide, got {x.shape[1]:,}")
    return checks.summable(x.detach(), dtype)


def results(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    shape = (x.shape[0], k)
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


def measure(name: str, x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's length and fingerprint. Refuses rows that cannot be ranked."""
    norms, fingerprints = (x.new_empty(len(x), dtype=torch.float64) for _ in range(2))
    native.run("measure_rows", x.device, x, norms, fingerprints)
    low, high = _FLOAT64_RANGE
    bad = (norms <= high).logical_not()
    if x.dtype == torch.float64:
        small = norms < low
        bad[small] = x[small].any(1)
    if bad.any():
        row = int(bad.nonzero()[0])
        worst = float(x[row, x[row].abs().argmax()])
        raise ValueError(
            f"{name} must be finite, with rows of length 0 or {low:g} to {high:g}, "
            f"got {worst:g} in row {row:,}"
        )
    return norms, fingerprints


class Copies(NamedTuple):
    """The rows of large sets of identical rows, each set together and in index order."""

    rows: Tensor
    ranks: Tensor  # how many identical rows come before each

    def originals(self, rank: int) -> Tensor:
        """For each row, the one with this rank in its set. The sets must be that large."""
        return self.rows[torch.arange(len(self.rows), device=self.rows.device) - self.ranks + rank]


def find_copies(x: Tensor, fingerprints: Tensor, more_than: int) -> Copies | None:
    """The sets of more than `more_than` identical rows.

    Ties go to the lower index, so only the first few of a set can be in any result. Leaving out the
    others keeps thousands of identical rows from tying their way through the filter.
    """
    if len(x) <= more_than:
        return None
    # Counting by a few bits of the fingerprint usually shows, without a sort, that no set is large.
    buckets = ((fingerprints + 0.0).view(torch.int64) >> 8) & ((2 << len(x).bit_length()) - 1)
    if buckets.bincount().max() <= more_than:
        return None
    ordered, order = torch.sort(fingerprints, stable=True)
    if not (ordered[more_than:] == ordered[:-more_than]).any():
        return None
    # Fingerprints can collide, so each row is compared with the one before it.
    repeats = torch.zeros(len(x), dtype=torch.bool, device=x.device)
    suspects = (ordered[1:] == ordered[:-1]).nonzero()[:, 0] + 1
    for part in suspects.split(max(1, _COMPARE_ELEMENTS // max(1, x.shape[1]))):
        repeats[part] = (x[order[part]] == x[order[part - 1]]).all(1)
    starts = repeats.logical_not()
    sets = starts.cumsum(0) - 1
    ranks = torch.arange(len(x), device=x.device) - starts.nonzero()[:, 0][sets]
    large = sets.bincount()[sets] > more_than
    return Copies(order[large], ranks[large]) if large.any() else None
