"""A linear layer for tall, thin tables."""

from torch import Tensor, nn

from mmrec_fast.ops.dense import linear


class Linear(nn.Linear):
    """`torch.nn.Linear`, with its parameters, on our CPU product. A GPU uses torch's."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias) if x.dim() == 2 else super().forward(x)
