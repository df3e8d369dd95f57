"""What the host program has set in torch, or does meanwhile, changes no answer."""

import contextlib
import os
import shutil

import numpy as np
import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.data.io.tables import reading
from python_tests.training.dated_log import QUICK, dated_log

LOG = dated_log(users=150, rows=2000)
FEATURES = {"text": (range(150), np.random.default_rng(0).normal(size=(150, 8)))}


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def fit(model="smoothgcn", **keywords):
    data = mf.load_dataset(LOG, features=FEATURES)
    return mf.fit(model, data, device="cpu", **QUICK | keywords)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host") / "run"
    assert fit(out=folder).run.score.sparse
    return folder


def answers(folder, out):
    rec = mf.load(folder)
    rec.add_items(["new"], {"text": np.ones((1, 8))})
    rec.save(out / "run")
    rec.export(out / "top.csv", diversity=0.2)
    rec.export_embeddings(out)
    lists = (
        rec.recommend([1, 2], explain=True, diversity=0.3, include_seen=True),
        rec.recommend(3, history=[4], dislikes=[5]),
        rec.recommend("stranger", unknown_users="trending"),
        rec.recommend_for([1, 2, "new"], explain=True, allow=range(50)),
        rec.similar(["new", 1]),
    )
    files = [(out / name).read_bytes() for name in ("top.csv", "items.npy", "run/run.json")]
    figures = mf.evaluate(rec), mf.evaluate(rec, dated_log(users=150, rows=2500))
    return [top.records() for top in lists], files, figures, mf.load_dataset(LOG).fingerprint()


@pytest.mark.parametrize("default", [torch.float64, torch.bfloat16, torch.device("meta")], ids=str)
def test_serving_under_another_default(folder, default, tmp_path):
    expected = answers(folder, tmp_path / "plain")
    with default if isinstance(default, torch.device) else default_dtype(default):
        assert answers(folder, tmp_path / "other") == expected


def test_training_under_another_default(folder):
    with torch.device("meta"):
        rec = fit()
    assert rec.item_embeddings.equal(mf.load(folder).item_embeddings)
    with default_dtype(torch.float64), pytest.raises(ValueError, match="set_default_dtype"):
        fit()


def test_training_in_inference_mode():
    with torch.inference_mode():
        rec = fit("upgcn", epochs=1, averaging=0)
        assert torch.is_inference_mode_enabled()
    assert rec.item_embeddings.equal(fit("upgcn", epochs=1, averaging=0).item_embeddings)


def test_copying_over_a_loaded_run_changes_nothing(folder, tmp_path):
    rec = mf.load(shutil.copytree(folder, tmp_path / "run"))
    expected = rec.item_embeddings.clone()
    for file in (tmp_path / "run").glob("*.safetensors"):
        file.write_bytes(bytes(file.stat().st_size))
    assert rec.item_embeddings.equal(expected)


def test_a_run_is_saved_where_its_job_began(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    fit(out="run", on_epoch=lambda epoch: os.chdir(tmp_path / "elsewhere"))
    assert mf.load(tmp_path / "run").model == "smoothgcn"


def test_a_failed_export_keeps_all_the_earlier_vectors(folder, tmp_path, monkeypatch):
    mf.load(folder).export_embeddings(tmp_path / "vectors")
    earlier = {file: file.read_bytes() for file in (tmp_path / "vectors").iterdir()}
    other, save = fit(seed=1), np.save

    def full_disk(file, vectors):
        if "items" in file.name:
            raise OSError("no space left")
        save(file, vectors)

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="no space"):
        other.export_embeddings(tmp_path / "vectors", overwrite=True)
    assert {file: file.read_bytes() for file in (tmp_path / "vectors").iterdir()} == earlier


def test_ctrl_c_during_a_query_stays_an_interrupt():
    with pytest.raises(KeyboardInterrupt), reading():
        raise RuntimeError("Query interrupted")  # as DuckDB does
    with pytest.raises(RuntimeError), reading():
        raise RuntimeError("anything else")
