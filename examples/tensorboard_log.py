"""Shows a job in TensorBoard: python examples/tensorboard_log.py LOG, and then tensorboard --logdir curves

It needs `pip install tensorboard`.
"""

import sys

from torch.utils.tensorboard import SummaryWriter

import mmrec_fast as mf

with SummaryWriter("curves") as writer:

    def write(epoch):
        for name, value in epoch.figures.items():
            writer.add_scalar(f"{name}/{epoch.stage}", value, epoch.number)

    print(
        mf.fit(
            "lightgcn", sys.argv[1], on_epoch=write, schedule="cosine", epochs=30, stop_on="ndcg@10"
        )
    )
