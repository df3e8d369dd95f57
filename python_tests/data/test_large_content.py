"""Features in files, and kNN graphs past the exact range."""

import importlib.util

import numpy as np
import pandas as pd
import pytest
import torch

import mmrec_fast as mf
from mmrec_fast._runtime import pages
from mmrec_fast.data import load
from mmrec_fast.data.features import neighbors
from mmrec_fast.distributed import SINGLE_PROCESS


def mapping_of(tensor):
    with open("/proc/self/maps") as maps:
        for line in maps:
            first, last = (int(bound, 16) for bound in line.split()[0].split("-"))
            if first <= tensor.data_ptr() < last:
                return line


def test_large_features_lie_in_a_file_and_train_alike(shop_files, tmp_path, monkeypatch):
    def dataset():
        return mf.load_dataset(
            shop_files / "orders.csv", features={"t": shop_files / "vectors.npz"}
        )

    plain = dataset()
    expected = mf.fit("upgcn", plain, epochs=2, width=8)
    for module in (pages, load):
        monkeypatch.setattr(module, "MAPPED_FROM_BYTES", 1)
    mapped = dataset()
    assert str(tmp_path) in mapping_of(mapped.modalities["t"].features)
    assert mapped.fingerprint() == plain.fingerprint()
    assert torch.equal(
        mf.fit("upgcn", mapped, epochs=2, width=8).item_embeddings, expected.item_embeddings
    )
    assert not [*(tmp_path / "cache").iterdir()]


def test_a_dataset_does_not_follow_later_changes_to_its_file(tmp_path):
    np.save(tmp_path / "x.npy", np.eye(3, dtype=np.float32))
    items = pd.DataFrame({"item": [*"abc"]})
    data = mf.load_dataset(items.assign(user="u"), items=items, features={"x": tmp_path / "x.npy"})
    np.save(tmp_path / "x.npy", np.ones((3, 3), np.float32))
    assert torch.equal(data.modalities["x"].features, torch.eye(3))


def test_the_reported_recall_is_the_real_one():
    pytest.importorskip("faiss")
    x = torch.randn(3000, 24)
    found, recall = neighbors.nearest_rows(x, 6, "approximate", torch.device("cpu"), SINGLE_PROCESS)
    exact = mf.knn(x, 6)[1]
    real = (found[:, 1:, None] == exact[:, None, 1:]).any(2).double().mean().item()
    assert torch.equal(found[:, 0], torch.arange(3000))
    assert 0.3 < real < 1
    assert recall == pytest.approx(real, abs=0.04)


def test_past_the_exact_range_faiss_is_used_or_asked_for(shop, monkeypatch, said):
    assert "knn_recall" not in mf.fit("smoothgcn", shop, epochs=1).metrics
    monkeypatch.setattr(neighbors, "EXACT_WORK", 100)
    if importlib.util.find_spec("faiss"):
        assert mf.fit("smoothgcn", shop, epochs=1).metrics["knn_recall"]["text"] > 0.9
        assert "approximate: recall" in said()
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(ImportError, match=r"\.\[ann\].*knn=exact"):
        mf.fit("smoothgcn", shop, epochs=1)
    assert "knn_recall" not in mf.fit("smoothgcn", shop, epochs=1, knn="exact").metrics
