"""Keeps what the host program has set in torch from changing what the package computes."""

import functools
from collections.abc import Callable

import torch


def cpu_by_default[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """For a public entry point. Datasets and runs lie on the CPU, even after
    `torch.set_default_device("cuda")`. The change holds for the calling thread alone."""

    @functools.wraps(function)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> R:
        if torch.get_default_device().type == "cpu":  # the block below slows every torch call
            return function(*arguments, **keywords)
        with torch.device("cpu"):
            return function(*arguments, **keywords)

    return wrapped


def outside_inference_mode[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """For an entry point that trains, or that makes tensors to train on. Autograd refuses tensors
    that were made under the caller's `torch.inference_mode()`."""
    return torch.inference_mode(False)(function)


def require_float32_by_default() -> None:
    """A model's layers take the default dtype, which cannot be changed for one thread alone."""
    if (dtype := torch.get_default_dtype()) != torch.float32:
        raise ValueError(
            f"models train in float32, but torch's default dtype is {dtype}. "
            "Call torch.set_default_dtype(torch.float32) first."
        )
