import json
from dataclasses import replace

import pandas as pd
import pytest
import torch

import mmrec_fast as mf
from mmrec_fast._runtime import native
from mmrec_fast.data.options import TEXT_ENCODER
from mmrec_fast.data.splits import split_dataset
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models import CRMMAN, CRMMANSettings
from mmrec_fast.models.knowledge.crmman import _warn_of_no_graph
from mmrec_fast.training.trainer import Trainer
from python_tests.cli.test_commands import run
from python_tests.helpers import named_splits, require_model
from python_tests.training.test_fit import assert_same_bits

CPU = torch.device("cpu")
SMALL = {"width": 8, "history": 8, "positives": 4, "batch_size": 32}
KINDS = ("a war film", "a love story", "a space opera", "a cartoon")


@pytest.fixture(scope="module")
def frames():
    """User u rates the items of kinds u % 4 and (u + 1) % 4 high, and the others low."""
    generator = torch.Generator().manual_seed(0)
    rows = [
        (user, item, (4 if (item - user) % 4 < 2 else 1) + (user + item) % 7 % 2)
        for user in range(80)
        for item in torch.randperm(60, generator=generator)[:40].tolist()
    ]
    items = pd.DataFrame(
        {"id": range(62), "plot": [f"{KINDS[i % 4]}, part {i}" for i in range(62)]}
    )
    items["genre"] = [f"g{i % 4}|h{i % 3}" for i in range(62)]
    vectors = torch.eye(4)[torch.arange(62) % 4] + 0.3 * torch.randn(62, 4, generator=generator)
    return pd.DataFrame(rows, columns=["user", "item", "rating"]), items, vectors


@pytest.fixture(scope="module")
def data(frames):
    log, items, vectors = frames
    return mf.load_dataset(
        log, items=items, entity="genre:|", features={"text": vectors}, protocol="ratings"
    )


def test_labels_and_split(frames, data):
    ratings = {(str(user), str(item)): rating for user, item, rating in frames[0].values}
    splits = named_splits(data)
    assert [data.counts[name] for name in ("train", "valid", "test")] == [80 * 25, 80 * 3, 80 * 12]
    for user in data.user_ids:
        train = [
            ratings[pair] for pair in splits["train"] | splits["train_dislikes"] if pair[0] == user
        ]
        for name, pairs in splits.items():
            verdicts = {
                ratings[pair] < sum(train) / len(train) for pair in pairs if pair[0] == user
            }
            assert verdicts <= {name.endswith("dislikes")}


def test_binary_labels_are_taken_as_they_are():
    log = pd.DataFrame(
        {"user": list("aabb"), "item": list("xyxy"), "label": [0, 0, 1, 1], "split": "train"}
    )
    assert named_splits(mf.load_dataset(log, protocol="ratings"))["train_dislikes"] == {
        ("a", "x"),
        ("a", "y"),
    }


@pytest.mark.parametrize(
    "change", [lambda log: log.drop(columns="rating"), lambda log: log.assign(rating=5)]
)
def test_a_log_without_dislikes_is_refused(frames, change):
    with pytest.raises(ValueError, match=r'likes and dislikes.*model="smoothgcn"'):
        mf.fit("crmman", mf.load_dataset(change(frames[0])))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"parts": "semantic"},
        {"parts": "structural", "aggregator": "average"},
        {"aggregator": "average", "views": "likes"},
        {"preset": "paper", "fine_tune": False, "learning_rate": 0.01},
    ],
    ids=str,
)
def test_each_variant_learns_with_all_its_parameters(data, real_device, changes):
    settings = CRMMANSettings.build(SMALL | changes).for_data(data)
    view = TrainingView.of(data, with_cold_items=True)
    model = CRMMAN(view, settings, CPU)
    model.loss(model.examples(view.all_users), torch.tensor(0)).backward()
    assert all(parameter.grad.any() for parameter in model.parameters())
    metrics = mf.fit(
        "crmman", data, patience=20, refit=False, device=real_device, **SMALL | changes
    ).metrics
    assert set(metrics["test"]) == {"auc", "ndcg@5", "ndcg@10"}
    assert metrics["test"]["auc"] > 0.9


def test_data_with_no_entities_gets_one_warning(data, warned):
    _warn_of_no_graph.cache_clear()
    CRMMANSettings().for_data(data)
    assert not warned()
    mf.fit("crmman", replace(data, entities=data.entities[:, :0]), **SMALL | {"epochs": 1})
    assert warned().count("has an entity") == 1


def test_the_loss_is_the_papers_softmax(data):
    settings = CRMMANSettings(**SMALL, pointwise_weight=0, uniform_weight=0, negatives=3)
    model = CRMMAN(TrainingView.of(data, with_cold_items=True), settings, CPU).eval()
    users, seed = torch.arange(10), torch.tensor(5)
    liked, disliked = model.liked(users, 10), model.disliked(users, 11)
    items = model.items()
    counts = (sampler.graph.degrees()[users] for sampler in (model.liked, model.disliked))
    scores = model.users.encode_samples(items, [liked[:, 4:], disliked[:, 4:]], *counts) @ items.T
    losses = [
        -scores[u, [liked[u, p], *(disliked[u, (p + r) % 4] for r in range(3))]].log_softmax(0)[0]
        for u in range(10)
        for p in range(4)
    ]
    torch.testing.assert_close(model.loss(users[None], seed), torch.stack(losses).mean())


def test_a_step_on_the_emulated_kernels_is_the_cpus(data, cuda_like, monkeypatch):
    def gradients(device):
        model = Trainer(
            CRMMAN,
            TrainingView.of(data, with_cold_items=True),
            CRMMANSettings(**SMALL, uniform_weight=0),
            device,
        ).model.eval()
        model.loss(torch.arange(20, device=device)[None], torch.tensor(1, device=device)).backward()
        return [parameter.grad.cpu() for parameter in model.parameters()]

    got = gradients(cuda_like)
    monkeypatch.setitem(native.BACKENDS, "cpu", native.cpu_backend())
    torch.testing.assert_close(got, gradients(CPU), rtol=1e-3, atol=1e-5)


def test_a_saved_run_serves_known_and_new_users(data, tmp_path, capsys, real_device):
    trained = mf.fit("crmman", data, epochs=10, device=real_device, out=tmp_path / "run", **SMALL)
    assert_same_bits(mf.fit("crmman", data, epochs=10, device=real_device, **SMALL), trained)
    rec = mf.load(tmp_path / "run")
    assert mf.evaluate(rec)["test"] == pytest.approx(trained.metrics["test"])

    own = {
        name: [item for user, item in pairs if user == "0"]
        for name, pairs in named_splits(data).items()
    }
    likes, dislikes = (
        [i for name in ("train", "valid", "test") for i in own[name + end]]
        for end in ("", "_dislikes")
    )
    known, new = rec.recommend("0", 5), rec.recommend_for(likes, 5, dislikes=dislikes)
    assert new.items == known.items
    assert new.scores[0] == pytest.approx(known.scores[0], rel=1e-4)
    assert {int(item) % 4 for item in known.items[0]} <= {0, 1}
    assert {*likes, *dislikes}.isdisjoint(rec.recommend("0", 99).items[0])

    out = run(
        capsys,
        "recommend",
        tmp_path / "run",
        "--history",
        2,
        "--history",
        3,
        "--dislike",
        0,
        "--dislike",
        1,
        "--json",
    )[1]
    assert {int(item) % 4 for item in json.loads(out)[0]["items"]} <= {2, 3}
    rec.add_items(["war"], {"text": torch.eye(4)[:1]})
    assert (
        rec.recommend("0", allow=["war", "60"]).scores[0][1]
        > rec.recommend("1", allow=["war"]).scores[0][0]
    )


def test_fine_tuning_changes_a_real_encoder(frames, tmp_path):
    require_model("sentence_transformers", TEXT_ENCODER)
    data = mf.load_dataset(frames[0], items=frames[1], text="plot")
    settings = SMALL | {
        "batch_size": 128,
        "epochs": 3,
        "fine_tune": True,
        "parts": "semantic",
        "averaging": 0,
    }
    rec = mf.fit("crmman", data, out=tmp_path / "run", refit=False, **settings)
    losses = [epoch["loss"] for epoch in rec.metrics["epochs"]]
    assert losses[-1] < 0.8 * losses[0]

    loaded, ratings = mf.load(tmp_path / "run"), split_dataset(data, "ratings")
    assert loaded.recommend("3") == rec.recommend("3")
    model = CRMMAN(
        TrainingView.of(ratings, with_cold_items=True), CRMMANSettings(**loaded.settings), CPU
    ).eval()
    name = "semantic.encoder.encoder.layer.0.attention.self.query.weight"
    assert not torch.equal(model.state_dict()[name], loaded.run.weights[name])
    model.load_state_dict({key: loaded.run.weights[key] for key in model.state_dict()})
    torch.testing.assert_close(model.tables(), loaded.tables[:2], rtol=1e-4, atol=1e-4)
