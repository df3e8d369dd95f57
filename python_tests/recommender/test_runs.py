import json
import shutil
from pathlib import Path

import pytest

import mmrec_fast as mf
from mmrec_fast.recommender import run_format

pytestmark = pytest.mark.draws_curves


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def run(shop_run, tmp_path):
    return shutil.copytree(shop_run, tmp_path / "run")


def test_a_loaded_run_saves_the_same_bytes(run, tmp_path):
    mf.load(run).save(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(run)
    assert {Path(name).suffix for name in contents(run)} <= {".json", ".safetensors", ".png"}


def test_the_curves_are_drawn(run):
    pytest.importorskip("matplotlib")
    assert (run / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_only_a_run_is_overwritten_and_only_when_asked(run, tmp_path):
    rec = mf.load(run)
    (run / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="already holds a run"):
        rec.save(run)
    with pytest.raises(FileExistsError, match="is not a run"):
        rec.save(tmp_path, overwrite=True)
    rec.titles.clear()
    rec.save(run, overwrite=True)
    assert (mf.load(run).titles, (run / "notes.txt").read_text()) == ({}, "mine")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize("failing", ["write", "second rename"])
def test_a_failed_save_leaves_the_old_run(run, monkeypatch, failing):
    before, rec, rename = contents(run), mf.load(run), Path.rename
    rec.titles.clear()

    def fail(path, *target):
        if not target or path.name.endswith(".new"):
            raise OSError("disk full")
        return rename(path, *target)

    with monkeypatch.context() as patch:
        patch.setattr(*((run_format, "flush") if failing == "write" else (Path, "rename")), fail)
        with pytest.raises(OSError, match="disk full"):
            rec.save(run, overwrite=True)
    assert mf.load(run).titles
    assert contents(run) == before


def test_damage_to_any_file_is_named(run):
    for name, content in contents(run).items():
        if name == "curves.png":
            continue
        for damaged in (content[: len(content) // 2], content[:-1] + b"\7"):
            (run / name).write_bytes(damaged)
            with pytest.raises(ValueError, match=f"{name}.*damaged"):
                mf.load(run)
        (run / name).unlink()
        with pytest.raises((ValueError, FileNotFoundError), match=name):
            mf.load(run)
        (run / name).write_bytes(content)


def test_a_newer_format_is_refused(run):
    (run / "run.json").write_text(json.dumps({"mmrec_fast_format": run_format.FORMAT + 1}))
    with pytest.raises(ValueError, match=r"run\.json.*newer.*Upgrade"):
        mf.load(run)


def test_an_edited_manifest_is_refused(run):
    (run / "run.json").write_text((run / "run.json").read_text().replace("upgcn", "other"))
    with pytest.raises(ValueError, match="damaged or edited"):
        mf.load(run)
