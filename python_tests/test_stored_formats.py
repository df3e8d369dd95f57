"""What earlier releases stored still opens and resumes."""

import shutil
from dataclasses import replace

import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.studies import comparison, tuning
from python_tests import stored
from python_tests.helpers import fit_with_stops


def test_a_run_and_a_checkpoint_in_format_1_still_open(tmp_path):
    shutil.copytree(stored.HERE, tmp_path, dirs_exist_ok=True)
    old = mf.load(tmp_path / "run")
    assert old.recommend("u0", 3).items == [["i9", "i6", "i12"]]
    old.add_items(["new"], {"text": [[1, 1, 1]]})
    assert len(old.similar("new", 3).items[0]) == len(old.recommend_for(["new"], 3).items[0]) == 3
    for name in ("run", "unfinished"):
        rec = mf.fit("upgcn", stored.dataset(), out=tmp_path / name, resume=True, **stored.SETTINGS)
        torch.testing.assert_close(rec.user_embeddings, old.user_embeddings)
        losses, earlier = ([e["loss"] for e in r.metrics["epochs"]] for r in (rec, old))
        assert losses[:2] == earlier[:2]
        assert losses[2:] == pytest.approx(earlier[2:], abs=0.03)  # it draws other negatives


@pytest.fixture
def data(tmp_path):
    shutil.copytree(stored.HERE, tmp_path, dirs_exist_ok=True)
    return replace(stored.dataset(), split="random")


@pytest.mark.parametrize(("name", "epochs"), [("searching", 3), ("refitting", 7)])
def test_a_checkpoint_in_format_2_resumes(data, tmp_path, said, name, epochs):
    rec = mf.fit("smoothgcn", data, out=tmp_path / name, resume=True, **stored.SEARCH_SETTINGS)
    assert f"Resuming after {epochs} epochs" in said()
    expected = mf.fit("smoothgcn", data, preset="paper", **stored.SEARCH_SETTINGS)
    assert rec.settings == expected.settings
    torch.testing.assert_close(rec.tables, expected.tables)


def test_studies_in_format_1_resume_without_training(data, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "_attempt", pytest.fail)
    monkeypatch.setattr(comparison, "_measure", pytest.fail)
    keywords = stored.SEARCH_SETTINGS | {"resume": True}
    found = mf.tune("smoothgcn", data, {"layers": [1, 2]}, out=tmp_path / "tuning", **keywords)
    assert [trial["values"] for trial in found["trials"]] == [{"layers": 1}, {"layers": 2}]
    models = ["popularity", "smoothgcn"]
    result = mf.compare(
        models, data, seeds=1, out=tmp_path / "comparison", preset="paper", **keywords
    )
    assert {row["model"] for row in result.rows} == {*models}


def test_a_run_in_format_2_gives_its_lists_and_saves_in_format_3(data, tmp_path):
    mf.load(tmp_path / "dated").save(tmp_path / "again")
    for rec in (mf.load(tmp_path / "dated"), mf.load(tmp_path / "again")):
        assert rec.recommend("3", 4).items == [["3", "2", "1", "10"]]
        assert rec.recommend("3", 4, include_seen=True).items == [["3", "2", "1", "7"]]
        assert rec.recommend_for(["1", "5"], 4).items == [["2", "3", "0", "15"]]
        assert rec.recommend_for([], 3).scores == [[21, 20, 18]]
        assert rec.recommend("3", 1, history=["5"], explain=True).because[0][0]


def test_crmman_resumes_a_checkpoint_in_format_3_with_its_earlier_defaults(
    data, tmp_path, monkeypatch
):
    options = stored.CRMMAN_SETTINGS | {"out": tmp_path / "crmman"}
    rec, stops = fit_with_stops(monkeypatch, "crmman", stored.ratings(), **options)
    losses = [epoch["loss"] for epoch in rec.metrics["epochs"]]
    assert stops == 2
    assert losses == pytest.approx([2.9346807, 2.9279137, 2.9411502])
