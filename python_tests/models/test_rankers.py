"""Every top-k model, under each loss, follows its plain PyTorch twin step for step."""

from dataclasses import replace

import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.data.dataset import Modality
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models import MODELS, Ranker
from mmrec_fast.training.trainer import Trainer
from python_tests import twins
from python_tests.plain_models import twin_of

VARIANTS = [
    "bpr",
    "bpr loss=softmax",
    "lightgcn l2=0.1",
    "vbpr",
    "freedom modal_loss_weight=0.1",
    "freedom modal_loss_weight=0.1 batch_size=16",
    "smoothgcn loss=bpr",
    "smoothgcn modalities=text",
    "smoothgcn modalities=none",
    "smoothgcn modalities=all",
    "smoothgcn together=0 layers=1",
    "upgcn",
    "upgcn modal_loss_weight=0.1",
    "upgcn preset=paper user_enhancement=literal",
    "upgcn preset=paper fusion=false",
    "upgcn preset=paper user_enhancement=none",
    "upgcn preset=paper fusion=false user_enhancement=none",
    "upgcn preset=paper modalities=text",
    "upgcn preset=paper modalities=none",
    "upgcn preset=paper modalities=all layers=3",
]


def assert_follows_the_twin(shop, device, variant, steps):
    name, *changes = variant.split()
    kind = MODELS[name].settings_type
    given = {"width": 12, "batch_size": 128}
    given |= {"modalities": "image,text"} if "modalities" in kind.names() else {}
    audio = {"audio": Modality("audio", torch.randn(80, 5))}
    data = replace(shop, modalities=shop.modalities | audio)
    settings = kind.build(given | dict(change.split("=") for change in changes))
    trainer = Trainer(MODELS[name], TrainingView.of(data), settings, device)
    twin = twin_of(
        name, trainer, data, lambda m: twins.knn(m.features.double(), 10)[1], torch.float64, "cpu"
    )
    if trainer.model.start_epoch(trainer.seed):
        twin.use_edges(torch.stack(trainer.model.pruned.edges()).cpu())
    for step in range(steps):
        batch = trainer.examples[:, torch.randperm(trainer.count)[: trainer.step_size]]
        drawn = batch.cpu()
        if settings.loss == "bpr":
            drawn = drawn.clone()
            drawn[2] = mf.sample_negatives(trainer.model.graph, batch[0], step, positions=batch[2])
        trainer.sums.zero_()
        trainer.step(batch)
        total, terms = trainer.sums.tolist()
        assert total / terms == pytest.approx(twin.step(*drawn).item(), rel=2e-5)


@pytest.mark.parametrize("variant", ["smoothgcn", "upgcn preset=paper"])
def test_on_every_back_end(shop, device, variant):
    assert_follows_the_twin(shop, device, variant, steps=12)


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant(shop, real_device, variant):
    assert_follows_the_twin(shop, real_device, variant, steps=8)


@pytest.mark.parametrize(
    "name", [name for name, kind in MODELS.items() if issubclass(kind, Ranker)]
)
def test_each_model_beats_popularity_and_serves_from_its_folder(shop, tmp_path, name):
    quick = {"epochs": 25, "width": 16, "batch_size": 128, "table_learning_rate": 0.02}
    rec = mf.fit(name, shop, out=tmp_path / "run", **quick)
    floor = mf.fit("popularity", shop).metrics["test"]["recall@10"]
    assert rec.metrics["test"]["recall@10"] > 1.2 * floor
    assert (
        mf.load(tmp_path / "run").recommend("shopper-3").items == rec.recommend("shopper-3").items
    )


def test_popularity_offers_the_most_liked(shop, tmp_path):
    mf.fit("popularity", shop, table_decay="auto", out=tmp_path / "run")
    top = mf.load(tmp_path / "run").recommend("shopper-0", 5, include_seen=True)
    assert top.scores[0] == shop.train[1].bincount().topk(5).values.tolist()


def test_freedom_prunes_anew_each_epoch_and_scores_with_every_edge(shop):
    kind = MODELS["freedom"]
    trainer = Trainer(kind, TrainingView.of(shop), kind.settings_type(width=8), torch.device("cpu"))
    graphs = []
    for epoch in (1, 2):
        trainer.train_epoch(epoch)
        graphs.append(trainer.model.pruned)
    assert graphs[0].nnz == graphs[1].nnz == round(0.2 * shop.train.shape[1])
    assert not torch.equal(graphs[0].indices, graphs[1].indices)
    tables = (trainer.model.users.weight, trainer.model.items.weight)
    assert torch.equal(trainer.tables()[0], mf.propagate_bipartite(trainer.model.graph, *tables)[0])


def test_vbpr_needs_features(shop):
    with pytest.raises(ValueError, match="vbpr needs item features"):
        mf.fit("vbpr", replace(shop, modalities={}))
