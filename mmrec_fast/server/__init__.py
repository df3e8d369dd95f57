"""`mmrec-fast serve`: a run over HTTP, and a page for looking at it. It needs the `serve` extra."""
