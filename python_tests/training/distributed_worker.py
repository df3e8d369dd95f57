"""Trains each job of test_distributed.py, alone or as one of a group, and saves what it saw."""

import sys
from pathlib import Path
from unittest import mock

import pandas as pd
import torch

import mmrec_fast as mf
from mmrec_fast.data.shop import generate_shop
from mmrec_fast.recommender import run_format
from mmrec_fast.training.trainer import Trainer
from python_tests.training.test_own_models import QUICK, Nested, Untabled

WIDE = {"width": 32, "rounded_products": False}
JOBS = {
    "smoothgcn": {"patience": 1, "epochs": 30, "batch_size": 200},
    "upgcn": {"preset": "paper", "batch_size": 256},
    "freedom": {"epochs": 1, "batch_size": 16, "modal_loss_weight": 0.1},
    # Some of its batches are one-sided.
    "lightgcn": {"epochs": 1, "loss": "softmax", "negatives": 20, "batch_size": 20},
    # At this width, the next four share out their columns.
    "smoothgcn wide": WIDE | {"patience": 1, "epochs": 30, "negatives": 40, "batch_size": 200},
    "lightgcn wide": WIDE | {"l2": 0.1, "batch_size": 100},
    "lightgcn wide, one-sided": WIDE | {"epochs": 1, "loss": "softmax", "batch_size": 20},
    "bpr wide": WIDE | {"batch_size": 100, "protocol": "ratings", "table_decay": 1, "l2": 0.1},
    "vbpr": {},
    "lattice": {},
    "bpr": {"batch_size": 100, "protocol": "ratings", "table_decay": 1},
    "popularity": {},
    "itemknn": {},
    "crmman": {"batch_size": 64},
}


class OneHotUsers(Nested):
    def __init__(self, data, settings, device):
        super().__init__(data, settings, device)
        self.one_hot = torch.nn.Linear(data.shape[0] + 20, settings.width)


class CoincidingSize(Nested):
    """Its extra weights have as many rows as one of two processes has users, whatever the group."""

    def __init__(self, data, settings, device):
        super().__init__(data, settings, device)
        self.extra = torch.nn.Parameter(torch.zeros(len(data.users) // 2, 3))


def settings_of(name):
    return {"epochs": 2} | ({} if name in ("popularity", "itemknn") else {"width": 8}) | JOBS[name]


def dataset():
    shop = generate_shop(users=151, items=80)
    users, items = torch.cat([shop.train, shop.valid, shop.test], 1)
    log = pd.DataFrame({"user": users, "item": items, "rating": 1 + 4 * (items % 4 > 0)})
    log = log.assign(weight=1 + log.user % 3, time=(37 * log.user + 11 * log.item) % 101)
    return mf.load_dataset(
        log,
        rating_column="rating",
        weight_column="weight",
        features={n: (range(80), m.features) for n, m in shop.modalities.items()},
    )


def train_all(folder):
    held, train_epoch, data, results = {}, Trainer.train_epoch, dataset(), {}

    def noting(self, *arguments):
        if hasattr(self.model, "graph"):
            rows, columns = self.model.users.weight.shape
            held.update(rows=rows, columns=columns, edges=self.model.graph.nnz)
        return train_epoch(self, *arguments)

    no_curves = mock.patch.object(run_format, "learning_curves", return_value=None)
    with no_curves, mock.patch.object(Trainer, "train_epoch", noting):
        for name in JOBS:
            rec = mf.fit(
                name.split()[0], data, out=folder / name, device="cpu", **settings_of(name)
            )
            results[name] = dict(held) | {"users": rec.user_embeddings}
        mf.fit(
            "smoothgcn",
            data,
            out=folder / "warm",
            device="cpu",
            start_from=folder / "smoothgcn wide",
        )
        results["nested"] = mf.fit(Nested, data, device="cpu", **QUICK).user_embeddings
        for model in (Untabled, OneHotUsers, CoincidingSize):
            try:
                mf.fit(model, data, device="cpu", **QUICK)
            except ValueError as error:
                results[model.__name__] = str(error)
    return results


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    torch.save(train_all(folder), folder / f"{torch.distributed.get_rank()}.pt")
