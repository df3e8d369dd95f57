"""The base of layers that hold a graph."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from mmrec_fast.graph import Graph, require_graph


class GraphModule(nn.Module):
    """Holds a graph, which follows the module to a device and keeps its precision under `.half()`.

    The graph is not in the `state_dict`, so swapping a layer in leaves a model's checkpoints as they
    were. Edge values that are an `nn.Parameter` become the parameter `edge_values`.
    """

    edge_values: nn.Parameter | None
    device_marker: Tensor  # an empty buffer, which shows where the module has been moved to

    def __init__(self, graph: Graph | None) -> None:
        super().__init__()
        self.graph = graph

    @property
    def graph(self) -> Graph | None:
        self._follow_device()
        if self._graph is None or self.edge_values is None:
            return self._graph
        return self._graph.with_learned_values(self.edge_values)

    @graph.setter
    def graph(self, graph: Graph | None) -> None:
        if graph is not None:
            require_graph("graph", graph)
        values = None if graph is None else graph.learned_values
        self.register_parameter("edge_values", values if isinstance(values, nn.Parameter) else None)
        marker = torch.empty(0, dtype=torch.int32, device=graph.device if graph else None)
        self.register_buffer("device_marker", marker, persistent=False)
        self._graph = graph

    @property
    def required_graph(self) -> Graph:
        graph = self.graph
        if graph is None:
            raise ValueError(f"{type(self).__name__} needs a Graph, got None")
        return graph

    def _follow_device(self) -> None:
        if self._graph is not None and self._graph.device != self.device_marker.device:
            with torch.set_grad_enabled(self.edge_values is None):
                self._graph = self._graph.to(self.device_marker.device)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        """Moves the graph at once. Should torch rename this hook, the graph moves on its next use."""
        super()._apply(*args, **kwargs)
        self._follow_device()
        return self

    def extra_repr(self) -> str:
        return repr(self._graph)
