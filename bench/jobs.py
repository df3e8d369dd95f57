"""Generated datasets, and a trainer on one for each contender."""

import functools
from typing import NamedTuple

import pytest
import torch

import mmrec_fast as mf
from bench.cases import OURS, Counts, Size, tables
from bench.plain import PyGLightGCN, dense_trainer, plain_trainer
from mmrec_fast._runtime.index_map import IndexMap
from mmrec_fast.data.dataset import Modality
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models import MODELS
from mmrec_fast.training.trainer import Trainer

PLAIN = "plain PyTorch"
DENSE = "dense item graphs"
# The twins take the softmax over the whole catalogue, so we do too.
WHOLE = "negatives=1000000"
KNOWLEDGE = ("cke", "kgcn", "kgat", "ckan")


class Job(NamedTuple):
    model: str  # with its settings
    size: Size | Counts = Size(1)
    image_width: int = 384
    text_width: int = 384

    def __str__(self):
        name = self.model.replace(f" {WHOLE}", "")
        content = name.split()[0] not in ("bpr", "lightgcn", "smoothgcn", *KNOWLEDGE)
        return (
            f"{name}, {self.size}"
            + f", features {self.image_width:,} + {self.text_width:,}" * content
        )


def every_model(size):
    names = ["upgcn preset=paper", f"upgcn {WHOLE}", f"smoothgcn {WHOLE}"]
    return [Job(name, size) for name in (*names, "freedom", "lightgcn", "vbpr", "bpr", "crmman")]


def published_baselines(size):
    names = ("mmgcn", "mgat", "grcn", "dualgnn", "slmrec", "lattice", *KNOWLEDGE)
    return [Job(f"{name} {WHOLE}", size) for name in names]


@functools.lru_cache(1)
def dataset(size, image_width, text_width, ratings):
    """With one held-out item a user. Under `ratings`, a third of the rows are dislikes."""
    (n, m), cpu, modalities = size.shape, torch.device("cpu"), {}
    for name, width in (("image", image_width), ("text", text_width)):
        (x,) = tables([m], cpu, width)
        modalities[name] = Modality(name, x, mf.knn(x, 10)[1])
    generator = torch.Generator().manual_seed(2)
    train = size.pairs(cpu)
    valid = torch.stack([torch.arange(n), torch.randint(m, (n,), generator=generator)])
    more = {}
    if ratings:
        cuts = (train.shape[1] // 3, n // 3)
        dislikes = {
            "train": train[:, : cuts[0]],
            "valid": valid[:, : cuts[1]],
            "test": valid[:, :0],
        }
        train, valid = train[:, cuts[0] :], valid[:, cuts[1] :]
        named = torch.randint(60, (m * 5,), generator=generator)
        entities = torch.stack([torch.arange(m).repeat(5), named]).unique(dim=1)
        more = {"dislikes": dislikes, "entities": entities}
    # Five triples an item, of 20 relations, to as many other entities as there are items.
    relations, tails = (torch.randint(count, (m * 5,), generator=generator) for count in (20, m))
    more["triples"] = torch.stack([torch.arange(m).repeat(5), relations, m + tails]).unique(dim=1)
    ids = ([str(number) for number in range(count)] for count in (n, m))
    return mf.Dataset(*ids, train, valid, valid[:, :0], modalities, **more)


@functools.lru_cache(1)
def view_of(data):
    """With every user and item, whether or not it has an edge, so that the tables have the stated size."""
    return TrainingView(data, *map(IndexMap.identity, data.shape))


def trainer_for(job, contender, device):
    """And its dataset."""
    name, *changes = job.model.split()
    if contender == "PyG" and name != "lightgcn":
        pytest.skip("PyG has no such model")
    if contender == DENSE and name != "lattice":
        pytest.skip("only LATTICE has a dense form")
    kind = MODELS[name]
    data = dataset(job.size, job.image_width, job.text_width, kind.protocols[0] == "ratings")
    settings = kind.settings_type.build(
        dict(change.split("=") for change in changes), data.protocol
    )
    make = {OURS: Trainer, PLAIN: plain_trainer, "PyG": PyGLightGCN, DENSE: dense_trainer}[
        contender
    ]
    return make(kind, view_of(data), settings, device), data
