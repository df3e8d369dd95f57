"""AdamW, on torch's fused kernel.

`torch.optim.AdamW` itself imports torch's compiler, which adds 1.0 s to every command (Zen 3).
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

MOMENTS = ("exp_avg", "exp_avg_sq")


class AdamW:
    def __init__(self, groups: Sequence[dict[str, Any]], momentum: float, eps: float) -> None:
        self.groups = groups
        self.constants = {"beta1": momentum, "beta2": 0.999, "eps": eps}
        self.parameters: list[Tensor] = [p for group in groups for p in group["params"]]
        self.state = {
            p: {name: torch.zeros_like(p) for name in MOMENTS}
            | {"step": p.new_zeros((), dtype=torch.float32)}
            for p in self.parameters
        }

    @torch.no_grad()
    def step(self, rate_share: float = 1.0) -> None:
        """With the learning rates multiplied by `rate_share`. It also drops the gradients."""
        for group in self.groups:
            if params := [p for p in group["params"] if p.grad is not None]:
                first, second, steps = (
                    [self.state[p][n] for p in params] for n in (*MOMENTS, "step")
                )
                adamw(
                    params,
                    [p.grad for p in params],
                    first,
                    second,
                    [],
                    steps,
                    fused=True,
                    amsgrad=False,
                    maximize=False,
                    lr=group["lr"] * rate_share,
                    weight_decay=group["weight_decay"],
                    **self.constants,  # type: ignore[arg-type]
                )
        for p in self.parameters:
            p.grad = None
