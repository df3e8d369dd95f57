"""The float16 products of unit rows from which the CUDA search kernels choose their candidates.

They are torch's, so they run on each GPU's fastest tensor-core instructions.
"""

import contextlib
import threading
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK_BYTES = 1 << 30  # of a block's products, with the kernels' scratch memory
_PACK = 8  # the tensor cores and our kernels read rows 16 bytes at a time
_TILE_ROWS = 128
_settings_lock = threading.Lock()


def empty_units(x: Tensor) -> Tensor:
    width = max(1, -(-x.shape[1] // _PACK)) * _PACK
    return x.new_empty(len(x), width, dtype=torch.float16)


@contextlib.contextmanager
def _summing_in_float32() -> Iterator[None]:
    """The kernels' error bound counts on it, and by default cuBLAS may keep partial sums in float16.
    These settings are the process's, so another thread's product may meanwhile be more exact."""
    matmul = torch.backends.cuda.matmul
    with _settings_lock:
        accumulation = matmul.allow_fp16_accumulation
        reduction = (
            matmul.allow_fp16_reduced_precision_reduction,
            matmul.allow_fp16_reduced_precision_reduction_split_k,
        )
        matmul.allow_fp16_accumulation = False
        matmul.allow_fp16_reduced_precision_reduction = (False, reduction[1])
        try:
            yield
        finally:
            matmul.allow_fp16_accumulation = accumulation
            matmul.allow_fp16_reduced_precision_reduction = reduction


def product_blocks(
    queries: Tensor | None, items: Tensor | None, count: int, k: int
) -> Iterator[tuple[slice, Tensor | None]]:
    """Blocks of the `count` queries, each with its products, which the next block overwrites.
    The CPU has no units, and takes all the queries at once."""
    if queries is None or items is None:
        yield slice(0, count), None
        return
    if len(items) % _PACK:
        items = F.pad(items, (0, 0, 0, -len(items) % _PACK))
    scratch_bytes = 8192 + 32 * min(k, len(items))  # of a query, in csrc/cuda/topk.cu
    step = max(1, BLOCK_BYTES // (2 * len(items) + scratch_bytes))
    step = step // _TILE_ROWS * _TILE_ROWS or step
    memory = items.new_empty(min(step, count), len(items))
    for first in range(0, count, step):
        block = slice(first, min(first + step, count))
        with _summing_in_float32():
            products = torch.mm(queries[block], items.T, out=memory[: block.stop - first])
        yield block, products
