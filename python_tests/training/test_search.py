"""What a job decides for itself, and from which rows."""

import math
from dataclasses import replace

import pandas as pd
import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.data.dataset import no_pairs
from mmrec_fast.models import MODELS, RankerSettings
from mmrec_fast.training import search, sizing, training_set
from mmrec_fast.training.search import next_decay
from python_tests.helpers import fit_with_stops
from python_tests.training.test_fit import assert_same_bits

QUICK = {"width": 8, "patience": 1, "batch_size": 400}


@pytest.mark.parametrize("peak", [0.2, 0.7, 1, 3])
def test_the_walk_ends_at_the_rung_nearest_the_peak(peak):
    tried, decay = [], 1.0
    while decay:
        tried.append((decay, -abs(math.log(decay / peak))))
        decay = next_decay(tried)
    assert max(score for _, score in tried) > -math.log(1.6) / 2
    assert len(tried) <= 6


def test_the_best_trial_is_the_run_and_can_be_repeated(shop):
    rec = mf.fit("smoothgcn", shop, **QUICK)
    best = max(rec.metrics["search"], key=lambda trial: trial["recall@20"])
    assert len(rec.metrics["search"]) >= 3
    assert rec.metrics["valid_without_sparse_term"]["recall@20"] == best["recall@20"]
    assert rec.settings["table_decay"] == best["table_decay"]
    again = mf.fit("smoothgcn", shop, **rec.settings)
    assert "search" not in again.metrics
    assert_same_bits(rec, again)
    assert "search" not in mf.fit("smoothgcn", shop, epochs=2).metrics


@pytest.mark.parametrize("first_guess", [0.3, 30])
def test_probes_lead_from_a_poor_first_guess_to_the_decay_of_full_trials(
    shop, monkeypatch, first_guess
):
    monkeypatch.setattr(RankerSettings, "first_decay", lambda self, data: first_guess)
    options = {"width": 16, "patience": 3, "preset": "paper"}
    probed = mf.fit("smoothgcn", shop, **options)
    monkeypatch.setattr(search, "is_promising", lambda *_: True)
    full = mf.fit("smoothgcn", shop, **options)
    assert not any("probe" in trial for trial in full.metrics["search"])
    assert probed.metrics["valid"]["recall@20"] >= 0.97 * full.metrics["valid"]["recall@20"]


def test_a_search_resumes_from_any_epoch(shop, tmp_path, monkeypatch):
    data = replace(shop, split="random")
    expected = mf.fit("smoothgcn", data, **QUICK)
    rec, stops = fit_with_stops(monkeypatch, "smoothgcn", data, out=tmp_path / "run", **QUICK)
    assert stops > 6
    assert_same_bits(rec, expected)
    assert_same_bits(mf.fit("smoothgcn", data, out=tmp_path / "run", resume=True, **QUICK), rec)
    with pytest.raises(FileExistsError, match="table_decay=auto"):
        mf.fit("smoothgcn", data, out=tmp_path / "run", resume=True, table_decay=9, **QUICK)


def with_test_rows(shop, rows, validation):
    splits = {"train": shop.train, "valid": shop.valid if validation else no_pairs()}
    rows = rows + [
        (f"u{u}", f"i{i}", name) for name, pairs in splits.items() for u, i in pairs.T.tolist()
    ]
    features = {n: ([f"i{i}" for i in range(80)], m.features) for n, m in shop.modalities.items()}
    return mf.load_dataset(pd.DataFrame(rows, columns=["user", "item", "split"]), features=features)


@pytest.mark.parametrize("validation", [True, False])
@pytest.mark.parametrize("name", ["smoothgcn", "upgcn", "freedom", "bpr"])
def test_the_test_rows_change_neither_the_weights_nor_the_settings(shop, name, validation):
    usual = [(f"u{u}", f"i{i}", "test") for u, i in shop.test.T.tolist()]
    others = usual[::3] + [(f"u{n}{'x' * (n % 2)}", f"i{n}x", "test") for n in range(60)]
    epochs = 10 if validation else 3  # only validation stops a job sooner
    a, b = (
        mf.fit(name, with_test_rows(shop, rows, validation), width=8, patience=1, epochs=epochs)
        for rows in (usual, others)
    )
    assert a.metrics["test"] != b.metrics["test"]
    assert a.settings == b.settings
    assert [e["recall@20"] for e in a.metrics["epochs"]] == [
        e["recall@20"] for e in b.metrics["epochs"]
    ]
    learned = [key for key in a.run.weights if not key.startswith("trained_")]
    torch.testing.assert_close(
        *([r.run.weights[k] for k in learned] for r in (a, b)), rtol=0, atol=0
    )


@pytest.mark.parametrize("name", ["smoothgcn", "upgcn", "lightgcn", "freedom"])
def test_an_epoch_keeps_its_steps_as_the_data_grows(shop, name):
    kind, steps = MODELS[name].settings_type, []
    for likes in (300_000, 3_000_000):
        data = replace(shop, train=torch.randint(80, (2, likes)))
        steps.append(math.ceil(likes / kind().for_data(data).batch_size))
        assert kind(batch_size=2048).for_data(data).batch_size == 2048
    assert steps[0] == steps[1]


def test_epochs_are_validated_on_a_sample_and_the_final_figures_on_everyone(shop, monkeypatch):
    whole = mf.fit("bpr", shop, epochs=1).metrics
    monkeypatch.setattr(training_set, "MOST_VALIDATED_USERS", 40)
    sampled = mf.fit("bpr", shop, epochs=1).metrics
    assert sampled["epochs"][0]["recall@20"] != whole["epochs"][0]["recall@20"]
    assert all(sampled[key] == whole[key] for key in ("valid", "test", "users_evaluated"))


def test_a_job_that_cannot_fit_is_refused_before_it_allocates(shop):
    assert 0 < sizing.free_bytes(torch.device("cpu")) < 2**50
    with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GiB .* is free. Lower width"):
        mf.fit("smoothgcn", shop, width=2**33)


def test_the_estimate_counts_the_fold_in_and_can_be_overruled(shop, monkeypatch):
    """The tables take 20 MiB, and the fold-in's system three times 128 MiB at the least."""
    monkeypatch.setattr(sizing, "free_bytes", lambda device: 384 << 20)
    with pytest.raises(MemoryError, match="memory_check=False"):
        mf.fit("bpr", shop, width=4096)
    monkeypatch.setattr(sizing, "free_bytes", lambda device: 0)
    assert mf.fit("bpr", shop, epochs=1, memory_check=False).metrics["test"]
