"""What a researcher uses: a model of one's own, callbacks, schedules and the ratings protocol."""

from __future__ import annotations

import json
import pydoc
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest
import torch
from torch import nn

import mmrec_fast as mf
from mmrec_fast.cli import main
from mmrec_fast.evaluation.ratings import auc
from mmrec_fast.models import MODELS, Model, Settings
from mmrec_fast.training.progress import ProgressBar
from python_tests.helpers import fit_with_stops, whole_score, with_dislikes, with_knowledge


@dataclass(frozen=True)
class PullSettings(Settings):
    shrink: float = 0.25
    widths: tuple[int, ...] = (4, 4)
    side: Literal["left", "right"] | None = None


class Pull(Model):
    """Pulls each user towards its items."""

    settings_type = PullSettings

    def __init__(self, data, settings, device):
        super().__init__(data, settings, device)
        self.users, self.items = (nn.Embedding(n, sum(settings.widths)) for n in data.shape)

    def tables(self):
        return self.users.weight, self.items.weight

    def loss(self, batch, seed):
        pull = mf.contrastive_loss(self.users(batch[0]), self.items(batch[1]))
        return {"pull": pull, "shrink": self.settings.shrink * self.items.weight.square().mean()}


def test_a_class_trains_logs_its_named_losses_and_serves_without_its_code(shop, tmp_path, said):
    seen = []
    rec = mf.fit(
        Pull,
        shop,
        widths="3,3",
        shrink="-0.5",
        epochs=3,
        on_epoch=seen.append,
        out=tmp_path / "run",
    )
    assert (rec.model, rec.item_embeddings.shape[1]) == (f"{__name__}:Pull", 6)
    assert [(epoch.stage, epoch.number) for epoch in seen] == [("trial 1", n) for n in (1, 2, 3)]
    for epoch, stored in zip(seen, rec.metrics["epochs"], strict=True):
        figures = epoch.figures
        assert figures.items() <= stored.items()
        assert figures["loss/shrink"] < 0
        assert figures["loss"] == pytest.approx(figures["loss/pull"] + figures["loss/shrink"])
    assert "loss/pull" in said()
    assert mf.load(tmp_path / "run").recommend("shopper-1") == rec.recommend("shopper-1")


def test_the_refit_reports_its_epochs_too(shop_files):
    seen = []
    rec = mf.fit("bpr", shop_files / "orders.csv", epochs=2, on_epoch=seen.append)
    stages = [epoch.stage for epoch in seen]
    assert stages == ["trial 1"] * 2 + ["final refit"] * rec.metrics["best_epoch"]


def test_settings_that_cannot_work_are_refused_by_name():
    class Undecorated(Settings):
        depth: int = 2

    @dataclass(frozen=True)
    class Unannotated(Settings):
        epochs = 5

    @dataclass(frozen=True)
    class Unstorable(Settings):
        table: dict | None = None

    with pytest.raises(ValueError, match="Undecorated needs the decorator"):
        Undecorated.build({"depth": 3})
    with pytest.raises(ValueError, match="Write epochs: int = 5"):
        Unannotated.build({})
    with pytest.raises(ValueError, match="table is annotated"):
        Unstorable(table={})
    for name, value in {"widths": "1,x", "shrink": "inf", "side": "up"}.items():
        with pytest.raises(ValueError, match=f"{name} must be"):
            PullSettings.build({name: value})


def command(*words):
    with pytest.raises(SystemExit) as stop:
        main([*map(str, words)])
    return stop.value.code


def test_the_command_line_imports_only_a_model_that_it_is_given(shop_files, tmp_path, capsys):
    name, log = f"{__name__}:Pull", shop_files / "orders.csv"
    assert not command("train", log, "--model", name, "--epochs", 2, "--out", tmp_path / "run")
    again = ("train", log, "--from", tmp_path / "run", "--out", tmp_path / "next")
    assert command(*again)
    assert "give it with --model" in capsys.readouterr().err
    assert not command(*again, "--model", name)
    study = ("compare", log, "--seeds", 1, "--epochs", 1, "--out", tmp_path / "study")
    assert not command(*study, "--model", f"{name}:shrink=0", "--model", "bpr")
    assert "Pull:shrink=0" in capsys.readouterr().out
    for wrong, cause in (("nowhere:Pull", "cannot import"), ("json:dumps", "subclass")):
        assert command("train", log, "--model", wrong, "--out", tmp_path / "other")
        assert cause in capsys.readouterr().err


CONFIGS = {
    "job.yaml": "data: {log}\nmodel: vbpr\nfeatures:\n  text: {vectors}\nsplit-seed: 3\n"
    "epochs: 5\nrefit: no\nl2: 1e-2\nset:\n  width: 6\n  modalities: [text]\n",
    "job.toml": "data = ['{log}']\nmodel = 'vbpr'\nfeatures = 'text={vectors}'\nsplit_seed = 3\n"
    "epochs = 5\nrefit = false\nl2 = 1e-2\n[settings]\nwidth = 6\nmodalities = 'text'\n",
    "JOB.JSON": '{{"data": "{log}", "model": "vbpr", "features": {{"text": "{vectors}"}}, "title": null, '
    '"split_seed": 3, "epochs": 5, "refit": false, "l2": 0.01, "width": 6, "modalities": ["text"]}}',
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_file_is_its_flags_and_the_command_line_wins(shop_files, tmp_path, name):
    log, vectors = shop_files / "orders.csv", shop_files / "vectors.npz"
    (tmp_path / name).write_text(CONFIGS[name].format(log=log, vectors=vectors))
    assert not command(
        "train", "--config", tmp_path / name, "--set", "epochs=2", "--out", tmp_path / "run"
    )
    data = mf.load_dataset(log, features={"text": vectors}, split_seed=3)
    expected = mf.fit("vbpr", data, epochs=2, refit=False, l2=0.01, width=6, modalities="text")
    got = mf.load(tmp_path / "run")
    assert got.settings == json.loads(json.dumps(expected.settings))
    assert torch.equal(got.item_embeddings, expected.item_embeddings)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "widht: 3", "Did you mean width"),
        ("a.yaml", "- 1", "names with their values"),
        ("a.yaml", "a: [", "a.yaml"),
        ("a.toml", "width: 3", "a.toml"),
        ("a.ini", "", "must end in"),
    ],
)
def test_a_bad_config_file(tmp_path, capsys, name, text, cause):
    (tmp_path / name).write_text(text)
    assert command("train", "unread.csv", "--config", tmp_path / name, "--out", tmp_path / "run")
    assert cause in capsys.readouterr().err


def test_a_schedule_scales_the_rates_and_resumes(shop, tmp_path, monkeypatch):
    def losses(rec):
        return [epoch["loss"] for epoch in rec.metrics["epochs"]]

    frozen = mf.fit("bpr", shop, epochs=3, schedule="exponential", schedule_factor=0)
    assert torch.equal(frozen.item_embeddings, mf.fit("bpr", shop, epochs=1).item_embeddings)
    cosine = Settings(schedule="cosine", epochs=4)
    assert [cosine.rate_share(epoch) for epoch in (1, 3)] == pytest.approx([1, 0.5])
    options = {"epochs": 4, "batch_size": 64, "device": "cpu"}
    whole = mf.fit("bpr", shop, schedule="cosine", **options)
    assert losses(whole)[1:] != losses(mf.fit("bpr", shop, **options))[1:]
    resumed, _ = fit_with_stops(
        monkeypatch, "bpr", shop, schedule="cosine", out=tmp_path / "run", **options
    )
    assert losses(resumed) == losses(whole)


def test_the_stopping_metric_picks_the_best_epoch(shop):
    rec = mf.fit("bpr", shop, epochs=12, table_learning_rate=0.1, stop_on="NDCG@5")
    curve = [epoch["ndcg@5"] for epoch in rec.metrics["epochs"]]
    assert rec.metrics["best_epoch"] == 1 + np.argmax(curve)
    assert rec.metrics["valid"]["ndcg@5"] == max(curve)
    for wrong in ("auc", "ndcg@0", "loss"):
        with pytest.raises(ValueError, match="stop_on must be auto or one of recall@K"):
            mf.fit("bpr", shop, stop_on=wrong)


def test_help_and_repr(shop):
    assert "shrink=0.25" in pydoc.render_doc(Pull)
    assert "raw_share=0.9" in pydoc.render_doc(mf.models.MODELS["lattice"])
    assert "item_column=None" in pydoc.render_doc(mf.load_dataset)
    assert repr(mf.fit("popularity", shop)).startswith(
        "Recommender(popularity, users=150, items=80, test"
    )


@pytest.fixture(scope="module")
def ratings(shop):
    return with_dislikes(with_knowledge(shop))


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("trending", "buyagain")])
def test_every_model_runs_under_the_ratings_protocol(ratings, tmp_path, name):
    quick = {"width": 16, "batch_size": 64} if "width" in MODELS[name].settings_type.names() else {}
    rec = mf.fit(name, ratings, epochs=3, out=tmp_path / "run", **quick)
    assert rec.metrics["test"]["auc"] > 0.6
    assert mf.evaluate(mf.load(tmp_path / "run"))["test"] == rec.metrics["test"]
    if name in ("ease", "lightgcn"):
        pairs = torch.cat([ratings.test, ratings.dislikes["test"]], 1)
        is_like = torch.arange(pairs.shape[1]) < ratings.test.shape[1]
        assert auc(whole_score(rec)[*pairs], is_like) == pytest.approx(
            rec.metrics["test"]["auc"], abs=1e-3
        )


def test_a_model_without_tables_says_so_when_asked_to_serve(ratings, tmp_path):
    mf.fit("kgcn", ratings, epochs=1, out=tmp_path / "run")
    rec = mf.load(tmp_path / "run")
    for ask in (
        lambda: rec.recommend("shopper-1"),
        lambda: rec.recommend_for(rec.item_ids[:1]),
        lambda: rec.similar(rec.item_ids[0]),
        lambda: rec.export(tmp_path / "top.csv"),
        lambda: rec.export_embeddings(tmp_path / "vectors"),
    ):
        with pytest.raises(ValueError, match="kgcn model scores given pairs"):
            ask()
    assert [path.name for path in tmp_path.iterdir() if path.name[0] != "."] == ["run"]


def test_one_comparison_under_the_ratings_protocol(shop_files, tmp_path, capsys):
    log, items = shop_files / "orders.csv", shop_files / "items.csv"
    words = ("compare", log, "--items", items, "--entity", "Title:-", "--seeds", 2, "--epochs", 1)
    assert not command(
        *words,
        "--model",
        "lightgcn,kgcn,likerate",
        "--protocol",
        "ratings",
        "--out",
        tmp_path / "a",
    )
    assert "auc" in capsys.readouterr().out
    assert command(*words, "--model", "kgcn", "--protocol", "top-k", "--out", tmp_path / "b")
    assert "kgcn runs only under --protocol ratings" in capsys.readouterr().err
    with pytest.raises(ValueError, match="loss=bce learns from dislikes"):
        mf.fit("lightgcn", log, loss="bce")


def test_the_time_left_covers_the_later_trials_and_the_refit(shop_files, monkeypatch):
    guesses, start_epoch = [], ProgressBar.start_epoch

    def recording(self, *arguments):
        start_epoch(self, *arguments)
        guesses.append(self.steps_left / self.steps_per_epoch)

    monkeypatch.setattr(ProgressBar, "start_epoch", recording)
    mf.fit("smoothgcn", shop_files / "orders.csv", width=8)
    assert 0.5 < guesses[0] / len(guesses) < 3
    assert guesses[-1] == 1
    guesses.clear()
    mf.fit("bpr", shop_files / "orders.csv", epochs=3)
    assert guesses[0] == 6


def test_a_class_with_no_ranges_of_its_own_is_tuned_over_those_given(shop):
    assert len(mf.tune(Pull, shop, {"shrink": [0.1, 1.0]}, epochs=1)["trials"]) == 2
    with pytest.raises(ValueError, match="Name a setting"):
        mf.tune(Pull, shop)


def test_a_null_in_yaml_leaves_a_flag_out(shop_files, tmp_path):
    (tmp_path / "a.yaml").write_text(
        "items: null\nepochs:\nset:\nfeatures: {text: ~}\nitem_separator: '~'\nmodel: popularity"
    )
    flags = ["--config", tmp_path / "a.yaml", "--out", tmp_path / "run"]
    assert not command("train", shop_files / "orders.csv", *flags)
    assert mf.load(tmp_path / "run").run.source["log"]["item_separator"] == "~"
