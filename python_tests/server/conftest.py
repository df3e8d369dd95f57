import contextlib
import re
import subprocess
import sys
from dataclasses import replace

import pytest

import mmrec_fast as mf
from mmrec_fast.data.shop_catalogue import with_catalogue

pytest.importorskip("fastapi")

HOSTILE_TITLE = "<script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'>"
HOSTILE_USER = '"><b id=bold>&#/ ü'


@pytest.fixture(scope="session")
def served_run(shop, tmp_path_factory):
    """Do not change it."""
    data, folder = with_catalogue(shop), tmp_path_factory.mktemp("served") / "run"
    titles = data.titles | {data.item_ids[shop.train[1, 0]]: HOSTILE_TITLE}
    data = replace(data, titles=titles, user_ids=[HOSTILE_USER, *data.user_ids[1:]])
    mf.fit("smoothgcn", data, width=16, epochs=6, table_decay=1, device="cpu", out=folder)
    return folder


@contextlib.contextmanager
def serving(folder):
    """Gives the address of `mmrec-fast serve`, in a process of its own."""
    command = [sys.executable, "-m", "mmrec_fast", "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            address = re.search(r"http://127\.0\.0\.1:\d+", line)
            assert address, line
            yield address[0]
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def address(served_run):
    with serving(served_run) as address:
        yield address
