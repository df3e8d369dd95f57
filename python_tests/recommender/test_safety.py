"""Nothing is lost to a second job, another thread, a fork or --overwrite."""

import functools
import multiprocessing
import resource
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import mmrec_fast as mf
from mmrec_fast.cli.runs import add_items
from python_tests.cli.test_commands import run


@pytest.fixture
def folder(shop_run, tmp_path):
    return shutil.copytree(shop_run, tmp_path / "run")


def add(folder, item):
    np.savez(vectors := folder.parent / f"{item}.npz", ids=[item], vectors=np.ones((1, 32)))
    add_items(folder, features=[f"text={vectors}"])


def test_simultaneous_additions_all_stay(folder):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, [folder] * 4, "abcd"))
    assert sorted(mf.load(folder).item_ids[83:]) == [*"abcd"]


def test_while_a_job_trains_a_second_is_refused_and_an_addition_waits(folder, shop, said):
    started, may_finish = threading.Event(), threading.Event()

    def slow_data():
        started.set()
        may_finish.wait()
        return shop

    with ThreadPoolExecutor(2) as pool:
        training = pool.submit(mf.fit, "bpr", slow_data, out=folder, overwrite=True, epochs=1)
        try:
            started.wait()
            with pytest.raises(FileExistsError, match="another job is writing"):
                mf.fit("bpr", pytest.fail, out=folder, overwrite=True)
            with pytest.raises(FileExistsError, match="another job is writing"):
                mf.compare("bpr", pytest.fail, out=folder)
            adding = pool.submit(add, folder, "new")
            while "Waiting for another job" not in said() and not adding.done():
                may_finish.wait(0.01)
        finally:
            may_finish.set()
        training.result(), adding.result()
    assert (mf.load(folder).model, mf.load(folder).item_ids[-1]) == ("bpr", "new")


def test_a_stale_recommender_cannot_put_the_old_model_back(folder, shop):
    stale = mf.load(folder)
    stale.add_items(["new"], {"text": np.ones((1, 32))})
    for _ in range(2):
        stale.save(folder, overwrite=True)
    mf.fit("popularity", shop, out=folder, overwrite=True)
    with pytest.raises(FileExistsError, match="has changed since"):
        stale.save(folder, overwrite=True)
    assert mf.load(folder).model == "popularity"


def test_adding_items_beside_serving_threads(folder, request):
    request.addfinalizer(functools.partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-5)
    rec, done = mf.load(folder), threading.Event()

    def serve():
        while not done.is_set():
            rec.recommend("shopper-1", 200, deny="0000003")
            rec.similar("0000004"), rec.recommend_for("0000004")

    def add_and_ask(item):
        rec.add_items([item], {"text": np.ones((1, 32))})
        assert item in rec.recommend("shopper-1", 200).items[0]

    with ThreadPoolExecutor(4) as pool:
        readers = [pool.submit(serve) for _ in range(2)]
        try:
            list(pool.map(add_and_ask, map("new{}".format, range(30))))
        finally:
            done.set()
        for reader in readers:
            reader.result()
    assert len(rec.item_ids) == 83 + 30


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_serves(folder, set_threads):
    set_threads(2)
    rec = mf.load(folder)
    users = rec.user_ids[1:] * 20
    expected = rec.recommend(users)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(rec.recommend(users) != expected)
    )
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
    assert rec.recommend(users) == expected


@pytest.mark.parametrize("name", ["items.csv", "users.csv", "items.npy", "users.parquet"])
def test_an_export_replaces_only_an_earlier_export(folder, tmp_path, name):
    rec, mine = mf.load(folder), tmp_path / name
    for _ in range(2):
        rec.export_embeddings(tmp_path / "ours", overwrite=True)
        rec.export(tmp_path / "top.csv", overwrite=True)
        rec.export(tmp_path / "top.parquet", overwrite=True)
    mine.write_text("user,item\na,b\n")
    with pytest.raises(FileExistsError, match="not an earlier export"):
        rec.export_embeddings(tmp_path, overwrite=True)
    if mine.suffix != ".npy":
        with pytest.raises(FileExistsError, match="not an earlier export"):
            rec.export(mine, overwrite=True)
    assert mine.read_text() == "user,item\na,b\n"


@pytest.mark.parametrize("name", ["run.checkpoint", "run/run.json", "run/comparison.json"])
@pytest.mark.parametrize("flag", ["overwrite", "resume"])
def test_a_users_file_with_one_of_our_names_stays(shop, tmp_path, name, flag):
    (mine := tmp_path / name).parent.mkdir(exist_ok=True)
    mine.write_text("{}")
    with pytest.raises((FileExistsError, ValueError)) as refusal:
        (mf.compare if "comparison" in name else mf.fit)(
            "popularity", shop, out=tmp_path / "run", **{flag: True}
        )
    assert "delete" not in str(refusal.value).lower()
    assert mine.read_text() == "{}"


def test_an_export_says_how_many_ids_it_changed(shop, tmp_path, warned):
    rec = mf.fit("popularity", replace(shop, user_ids=["-abc", "=1", "-5", *shop.user_ids[3:]]))
    rec.export(tmp_path / "top.parquet")
    assert "apostrophe" not in warned()
    rec.export(tmp_path / "top.csv")
    assert "2 IDs, such as '-abc'" in warned()
    assert "Parquet" in warned()


@pytest.mark.parametrize("model", ["popularity", "bpr"])
def test_a_failed_write_is_one_line_unless_the_traceback_is_asked_for(
    shop_files, tmp_path, capsys, monkeypatch, model
):
    """A limit on the size of files stands in for a full disk: for the run, or for the checkpoint."""
    data = mf.load_dataset(shop_files / "orders.csv")
    monkeypatch.setattr("mmrec_fast.data.load.load_dataset", lambda *_, **__: data)
    command = ["train", "log", "--model", model, "--epochs", 1, "--out", tmp_path / "run"]
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        plain, traced = run(capsys, *command)[2], run(capsys, *command, "--traceback")[2]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert plain.splitlines()[-1].startswith(f"error: cannot write {tmp_path / 'run'}")
    assert ("Traceback" in plain, "Traceback" in traced) == (False, True)
    assert not [*tmp_path.iterdir()]
