"""A job, from a dataset to a saved run. docs/internals.md describes its parts."""

from mmrec_fast.training.fitting import fit

__all__ = ["fit"]
