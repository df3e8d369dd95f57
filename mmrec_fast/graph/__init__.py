"""`Graph` and its CSR storage."""

from mmrec_fast.graph.graph import Graph, both_ways, require_graph, weighted_sum

__all__ = ["Graph", "both_ways", "require_graph", "weighted_sum"]
