"""Item content: encoders, vectors, and the graphs that link similar items."""
