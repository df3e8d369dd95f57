"""`Graph` and its CSR storage."""

from mmrec_fast.graph.graph import Graph, both_ways, require_graph

__all__ = ["Graph", "both_ways", "require_graph"]
