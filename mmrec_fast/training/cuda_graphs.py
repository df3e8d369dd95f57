"""Training steps that are captured once as CUDA graphs, and then replayed."""

import gc
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

Step = Callable[[Tensor], None]


class CudaGraphRunner:
    """Runs a step as a CUDA graph, one for each batch shape: a small step is bound by launches.

    A shape's first batches run eagerly, on a side stream as capture requires, and are real steps.
    """

    WARM_UP_STEPS = 2

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()  # a step leaves nothing behind for another
        self.eager_steps: dict[torch.Size, int] = {}
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def __call__(self, step: Step, batch: Tensor) -> None:
        shape = batch.shape
        if self.eager_steps.setdefault(shape, 0) < self.WARM_UP_STEPS:
            self.eager_steps[shape] += 1
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*capturable=True")  # it is about to be captured
                step(batch)
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if shape not in self.graphs:
            self.graphs[shape] = self._capture(step, batch.clone())
        graph, slot = self.graphs[shape]
        slot.copy_(batch)
        graph.replay()

    def _capture(self, step: Step, slot: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        # Collecting some older graph in the middle of a capture would abort it.
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()
        try:
            # Another thread may be using the GPU, as a server or a second job's validation does.
            with torch.cuda.graph(
                graph, pool=self.pool, stream=self.stream, capture_error_mode="thread_local"
            ):
                step(slot)
        finally:
            if collecting:
                gc.enable()
        return graph, slot
