import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import mmrec_fast as mf
from mmrec_fast._runtime import native
from mmrec_fast.cli import main
from python_tests.data.logs import plain_log, write
from python_tests.helpers import write_csv
from python_tests.training.test_fit import assert_same_bits


def run(capsys, *arguments):
    """The exit status, the output and the error output."""
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code, *capsys.readouterr()


def imported_by(code):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_imports_are_lazy():
    assert not {"torch", "numpy"} & imported_by(
        "from mmrec_fast.cli import main; main(['train', '--help'])"
    )
    modules = imported_by("import mmrec_fast as mf; mf.nn.LightGCN")
    assert not {"duckdb", "scipy", "transformers", "typer", "torch._dynamo"} & modules


def test_demo_and_info(capsys, tmp_path):
    status, out, _ = run(capsys, "demo", "--out", tmp_path / "run")
    ours, baseline = next(
        line for line in out.splitlines() if line.startswith("recall@20")
    ).split()[1:]
    assert status == 0
    assert float(ours) > 1.2 * float(baseline)
    assert "itemknn" in out
    assert mf.load(tmp_path / "run").recommend("shopper-0").items[0][0] in out
    assert native.BACKENDS["cpu"].name in run(capsys, "info")[1]


def test_serving(capsys, shop_run, tmp_path):
    rec = mf.load(shop_run)
    top = rec.recommend("shopper-1", 3)
    (record,) = json.loads(
        run(capsys, "recommend", shop_run, "--user", "shopper-1", "-k", 3, "--json")[1]
    )
    assert (record["user"], [record["items"]], [record["scores"]]) == (
        "shopper-1",
        top.items,
        top.scores,
    )

    (tmp_path / "deny.txt").write_text(f"\ufeff{top.items[0][0]}\r\n\r\n")
    out = run(
        capsys, "recommend", shop_run, "--user", "shopper-1", "--deny-file", tmp_path / "deny.txt"
    )[1]
    assert out.splitlines()[1].endswith(rec.titles[top.items[0][1]])
    assert "=[bold]" in out
    assert (
        rec.recommend_for("0000004").items[0][0]
        in run(capsys, "recommend", shop_run, "--history", "0000004")[1]
    )
    assert (
        rec.similar("0000004").items[0][0]
        in run(capsys, "similar", shop_run, "--item", "0000004")[1]
    )
    assert (
        run(
            capsys,
            "export",
            shop_run,
            "--out",
            tmp_path / "top.csv",
            "--embeddings",
            tmp_path / "e",
        )[0]
        == 0
    )
    assert len((tmp_path / "top.csv").read_text().splitlines()) == 1 + 10 * 151

    assert json.loads(run(capsys, "evaluate", shop_run, "--json")[1])["test"] == rec.metrics["test"]
    newer = write_csv(
        tmp_path / "new.csv", [("user", "item"), ("shopper-1", top.items[0][1]), ("who", "what")]
    )
    new = json.loads(
        run(capsys, "evaluate", shop_run, "--data", newer, "-k", 1, "-k", 2, "--json")[1]
    )["new"]
    assert (new["recall@1"], new["recall@2"]) == (0, 1)


def test_add_items(capsys, shop_run, tmp_path):
    folder = shutil.copytree(shop_run, tmp_path / "run")
    np.savez(tmp_path / "new.npz", ids=["0000001", "x"], vectors=np.ones((2, 32)))
    assert (
        "Added 1 items"
        in run(capsys, "add-items", folder, "--features", f"text={tmp_path / 'new.npz'}")[1]
    )
    assert mf.load(folder).item_ids[-1] == "x"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train {tmp}/absent.csv --out {tmp}/new", "absent.csv: no such file"),
        ("train {tmp} --out {tmp}/new", "the interaction log is not there"),
        ("train {shop}/items.csv --out {tmp}/new", "items.csv: no user column"),
        ("train {shop}/orders.csv --out {tmp}/new --set widht=3", "Did you mean width?"),
        ("train {shop}/orders.csv --out {tmp}/new --set out=3", "no setting 'out'"),
        ("train {shop}/orders.csv --out {tmp}/new --set width", "NAME=VALUE"),
        ("train {shop}/orders.csv --out {tmp}/new --model x", "model must be one of"),
        ("train {shop}/orders.csv --out {tmp}/new --device tpu", "device must be"),
        ("train {shop}/orders.csv --out {tmp}/new --text about", "--items"),
        ("train {shop}/orders.csv --out {shop}/run", "already holds a run"),
        ("train {shop}/orders.csv --out {shop}/run --resume", "holds a finished run"),
        ("train {shop}/orders.csv --out {shop} --overwrite", "is not a run"),
        ("train {shop}/items.csv --out {shop}/run --overwrite", "no user column"),
        ("recommend {tmp} --user a", "is not a run"),
        ("recommend {shop}/run --user a", "no user 'a'"),
        ("recommend {shop}/run", "--user"),
        ("export {shop}/run --out {tmp}/top.txt", ".csv or .parquet"),
    ],
)
def test_a_mistake_gets_one_line(capsys, shop_files, shop_run, tmp_path, command, message):
    before = (shop_run / "run.json").read_bytes()
    status, out, errors = run(
        capsys, *(word.format(tmp=tmp_path, shop=shop_files) for word in command.split())
    )
    assert (status, out) == (1, "")
    assert errors.splitlines()[-1].startswith("error: ")
    assert message in errors.splitlines()[-1]
    assert (shop_run / "run.json").read_bytes() == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_process_resumes_to_the_same_bits(
    capsys, shop_files, tmp_path, stop, real_device
):
    train = [
        "train",
        shop_files / "orders.csv",
        "--epochs",
        "12",
        "--set",
        "patience=12",
        "--set",
        "batch_size=256",
        f"--device={real_device}",
    ]
    command = [
        sys.executable,
        "-m",
        "mmrec_fast",
        *train,
        "--out",
        tmp_path / "stopped",
        "--resume",
    ]
    # A shell's background jobs ignore SIGINT, and a child would inherit that.
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (tmp_path / "stopped.checkpoint").exists() and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(stop)
        errors = process.stderr.read()
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    assert "Traceback" not in errors
    assert "Resuming after" in run(capsys, *command[3:])[2]
    run(capsys, *train, "--out", tmp_path / "whole")
    assert_same_bits(mf.load(tmp_path / "stopped"), mf.load(tmp_path / "whole"))


def test_a_terminated_command_leaves_no_copy_of_the_log(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    command = [sys.executable, "-m", "mmrec_fast", "train", "-", "--out", tmp_path / "run"]
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
        process.stdin.write(b"user,item\n" + b"a,b\n" * 100_000)  # more than a pipe holds
        process.stdin.flush()
        assert any(temporary.iterdir())
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    assert not any(temporary.iterdir())


def test_a_file_that_is_terminated_half_written_leaves_the_earlier_one(tmp_path):
    (path := tmp_path / "top.csv").write_text("earlier")
    program = f"""
import pathlib, signal
from mmrec_fast._runtime.files import replacing
from mmrec_fast._runtime.termination import clean_up_and_terminate

signal.signal(signal.SIGTERM, clean_up_and_terminate)
with replacing(pathlib.Path({str(path)!r})) as partial:
    partial.write_text("half")
    signal.raise_signal(signal.SIGTERM)
"""
    assert (
        subprocess.run([sys.executable, "-c", program], check=False).returncode == -signal.SIGTERM
    )
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"top.csv": "earlier"}


def test_add_items_reads_the_columns_that_training_named(capsys, tmp_path):
    def catalogue(count, title):
        rows = (f"{900 + n},{200 + n},{title} {n},internal" for n in range(count))
        np.save(tmp_path / "text.npy", np.random.default_rng(0).normal(size=(count, 4)))
        table = write(tmp_path / "items.csv", ["id,code,display,name", *rows])
        return ["--items", table, "--features", f"text={tmp_path / 'text.npy'}"]

    folder, names = tmp_path / "run", ["--item-id", "code", "--title", "display"]
    run(
        capsys,
        "train",
        plain_log(tmp_path),
        *catalogue(8, "Old"),
        *names,
        "--epochs",
        1,
        "--out",
        folder,
    )
    assert "Added 2 items" in run(capsys, "add-items", folder, *catalogue(10, "New"), "--update")[1]
    assert mf.load(folder).titles == {str(200 + n): f"New {n}" for n in range(10)}


def test_one_seed_in_a_configs_list_is_no_count(shop_files, tmp_path, capsys):
    (tmp_path / "study.yaml").write_text("model: popularity\nseeds: [4]\n")
    flags = ("--config", tmp_path / "study.yaml", "--out", tmp_path / "study")
    status, output, _ = run(capsys, "compare", shop_files / "orders.csv", *flags)
    assert status == 0
    assert "of 1 seed" in output


def test_flags_for_a_log_need_a_log(tmp_path, capsys):
    status, _, error = run(capsys, "evaluate", tmp_path, "--min-rating", 3)
    assert status == 1
    assert "--data" in error
