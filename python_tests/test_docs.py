import importlib.util
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import mmrec_fast as mf
from mmrec_fast.models import ranker_settings
from python_tests.cli.test_commands import run
from python_tests.helpers import write_csv

ROOT = Path(__file__).parents[1]
# These need pretrained encoders, which data/test_encoders.py runs, or stand for the reader's own words.
# The server never ends, and has tests of its own.
NOT_RUN = re.compile(r"--text|texts=|products\.csv|new_vectors|DATA|\$P|^serve ")


@pytest.fixture
def readers_folder(shop, tmp_path, monkeypatch):
    """The files that the pages speak of, in small."""
    monkeypatch.setattr(ranker_settings, "_SOFTMAX_STEPS", 4)  # for quick epochs
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    splits = enumerate((shop.train, shop.valid, shop.test))
    rows = [
        (user + 10400, item, label) for label, pairs in splits for user, item in pairs.T.tolist()
    ]
    write_csv("orders.csv", [("user", "item"), *(row[:2] for row in rows)])
    (baby := tmp_path / "data" / "baby").mkdir(parents=True)
    write_csv(baby / "baby.inter", [("userID", "itemID", "x_label"), *rows], delimiter="\t")
    for name, modality in shop.modalities.items():
        np.save(baby / f"{name}_feat.npy", modality.features.numpy())
    vectors = shop.modalities["text"].features.numpy()
    np.savez("vectors.npz", ids=[*map(str, range(len(vectors)))], vectors=vectors)


def examples(page):
    text = (ROOT / page).read_text(encoding="utf-8").replace("\\\n", "")
    for language, code in re.findall(r"```(python|bash)\n(.*?)```", text, re.DOTALL):
        parts = (
            [code] if language == "python" else re.findall(r"^mmrec-fast (.*)", code, re.MULTILINE)
        )
        yield from ((language, part) for part in parts if not NOT_RUN.search(part))


@pytest.mark.parametrize(
    "name",
    ["README", "ops", "training", "serving", "new-model", "terms", "tuning", "mmrec"],
)
def test_examples_run(name, readers_folder, capsys):
    found = [*examples("README.md" if name == "README" else f"docs/{name}.md")]
    if name in ("README", "serving"):
        mf.fit("smoothgcn", "orders.csv", epochs=2, out="runs/shop")
    assert found
    names = {"__name__": __name__}
    for language, example in found:
        if language == "python":
            exec(example, names)
            if "class BM3" in example:
                Path("bm3.py").write_text(example.partition("data = mf.load_dataset")[0])
        elif "--trials" not in example or importlib.util.find_spec("optuna"):
            status, _, error = run(capsys, *shlex.split(example))
            assert status == 0, error


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(
            r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            target = (page.parent / file if file else page).read_text("utf-8", "replace")
            titles = re.findall(r"^#+ (.*)", target, re.MULTILINE)
            headings = [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in titles]
            assert not anchor or anchor in headings, f"{page.name}: {file}#{anchor}"
