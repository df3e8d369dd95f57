"""How the CUDA kernels share out a graph's rows. See `Plan` in csrc/common/views.h."""

import torch
from torch import Tensor

SHORT_ROW_EDGES = 32  # a longer row is a whole block's work
PIECE_EDGES = 512  # the most that one block takes


def plan_rows(indptr: Tensor) -> tuple[Tensor, Tensor]:
    """The pieces of the long rows, and the short rows. It waits for the device.

    Rows are listed longest first, so that the longest start first and a block's rows end together.
    """
    degrees, rows = indptr.diff().sort(descending=True, stable=True)
    begins = indptr[rows].long()
    ordered = torch.stack([rows, begins, begins + degrees], 1)
    long_count = int((degrees > SHORT_ROW_EDGES).sum())

    counts = (degrees[:long_count].long() + PIECE_EDGES - 1) // PIECE_EDGES
    owners = torch.repeat_interleave(counts)
    first_pieces = (counts.cumsum(0) - counts)[owners]
    row, row_begin, row_end = ordered[owners].T
    begin = row_begin + (torch.arange(len(owners), device=row.device) - first_pieces) * PIECE_EDGES
    end = torch.minimum(begin + PIECE_EDGES, row_end)
    pieces = torch.stack([row, begin, end, first_pieces, counts[owners]], 1)
    return pieces.int(), ordered[long_count:].int()
