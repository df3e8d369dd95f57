import importlib.util
import json
import shlex
from dataclasses import replace

import pytest

import mmrec_fast as mf
from mmrec_fast.data import training_view
from mmrec_fast.studies import tuning
from python_tests.cli.test_commands import run

QUICK = {"width": 8, "epochs": 3}


def best_epoch_recall(rec):
    return max(epoch["recall@20"] for epoch in rec.metrics["epochs"])


def timeless(found):
    return found["best"], [trial | {"seconds": 0} for trial in found["trials"]]


def test_a_grid_finds_what_fit_repeats_and_builds_each_graph_once(shop, monkeypatch):
    searches, nearest = [], training_view.nearest_items
    monkeypatch.setattr(
        training_view, "nearest_items", lambda m, *a: searches.append(m.name) or nearest(m, *a)
    )
    space = {"layers": [0, 2], "table_decay": "0.1,30"}
    found = mf.tune("smoothgcn", shop, space, **QUICK)
    assert sorted(searches) == ["image", "text"]
    scores = [trial["score"] for trial in found["trials"]]
    assert len(set(scores)) == 4
    assert best_epoch_recall(mf.fit("smoothgcn", shop, **found["best"])) == max(scores)
    other = mf.tune("smoothgcn", replace(shop, test=shop.test[:, :9]), space, **QUICK)
    assert timeless(other) == timeless(found)


def test_optuna_prunes_and_resumes_as_if_it_never_stopped(shop, tmp_path, monkeypatch):
    pytest.importorskip("optuna")

    def study(**more):
        space = {"table_learning_rate": (1e-4, 0.1), "width": "2:16", "loss": ["bpr", "softmax"]}
        return mf.tune("bpr", shop, space, trials=12, epochs=8, **more)

    expected, attempt, calls = study(), tuning._attempt, iter(range(99))
    assert {trial["state"] for trial in expected["trials"]} == {"finished", "pruned"}

    def stopping(*arguments):
        if next(calls) == 7:
            raise KeyboardInterrupt
        return attempt(*arguments)

    monkeypatch.setattr(tuning, "_attempt", stopping)
    with pytest.raises(KeyboardInterrupt):
        study(out=tmp_path / "study")
    with pytest.raises(FileExistsError, match="resume=True"):
        study(out=tmp_path / "study")
    with pytest.raises(ValueError, match="other data, settings or values"):
        study(out=tmp_path / "study", resume=True, l2=1)
    assert timeless(study(out=tmp_path / "study", resume=True)) == timeless(expected)
    assert next(calls) == 13


def test_a_diverged_trial_does_not_end_the_study(shop):
    found = mf.tune("bpr", shop, {"table_learning_rate": [1e30, 0.01]}, **QUICK)
    assert [trial["state"] for trial in found["trials"]] == ["diverged", "finished"]


def test_the_command_prints_flags_that_train_takes(capsys, shop_files, tmp_path):
    data = [shop_files / "orders.csv", "--features", f"text={shop_files / 'vectors.npz'}"]
    over = ["--over", "layers=1,2", "--over", "modalities=all,none", "--epochs", 2]
    status, out, _ = run(capsys, "tune", *data, "--out", tmp_path / "study", *over)
    flags = shlex.split(out.splitlines()[-1].partition(": ")[2])
    assert (status, run(capsys, "train", *data, "--out", tmp_path / "run", *flags)[0]) == (0, 0)
    trials = json.loads((tmp_path / "study" / "tuning.json").read_text())["trials"]
    assert best_epoch_recall(mf.load(tmp_path / "run")) == max(t["score"] for t in trials)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"layer": [1]}, "Did you mean layers"),
        ({"layers": "3:1"}, "two rising numbers"),
        ({"layers": "1,x"}, "whole number"),
        ({"layers": 2}, "list of choices"),
        ({"width": [4, 8]}, "cannot be searched and set too"),
        ({"stop_on": "recall@5,recall@50"}, "the metric that ranks the trials"),
        ({"sparse_term": [False, True]}, "scored before it takes effect"),
        ({"layers": (1, 3)}, r"\.\[tune\]"),
    ],
)
def test_bad_spaces_are_refused_before_the_data_is_read(space, message, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises((ValueError, ImportError), match=message):
        mf.tune("lightgcn", pytest.fail, space, **QUICK)
