"""The in-batch contrastive loss, which is the softmax loss over the identity graph."""

import math

from torch import Tensor

from mmrec_fast._runtime import checks, native
from mmrec_fast.graph import Graph
from mmrec_fast.ops.normalize import normalize
from mmrec_fast.ops.softmax import summed_loss

# How many scores are held at once. On the CPU, a block then stays in the cache.
_CPU_BLOCK_SCORES = 1 << 19
_GPU_BLOCK_SCORES = 1 << 22


def contrastive_loss(
    anchors: Tensor, positives: Tensor, temperature: float = 0.2, *, cosine: bool = True
) -> Tensor:
    """InfoNCE: the mean cross-entropy of picking row i of `positives` for row i of `anchors`.

    The logits are cosines, or else inner products, divided by the temperature. They are computed a
    block of rows at a time, so memory is linear in the batch.
    """
    checks.table("anchors", anchors)
    count, device = len(anchors), anchors.device
    checks.table("positives", positives, rows=count, width=anchors.shape[1], device=device)
    if not isinstance(temperature, int | float) or not 0 < temperature < math.inf:
        raise ValueError(f"temperature must be a positive number, got {temperature!r}")
    dtype = checks.common_dtype("anchors and positives", anchors, positives)
    anchors, positives = (checks.summable(table, dtype) for table in (anchors, positives))
    if cosine:
        anchors, positives = normalize(anchors), normalize(positives)
    graph = Graph.identity(count, device)
    block = _GPU_BLOCK_SCORES if native.runs_cuda_kernels(device) else _CPU_BLOCK_SCORES
    total = summed_loss(anchors / temperature, positives, graph, graph._indices.long(), block)
    return total / max(count, 1)
