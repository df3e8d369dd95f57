"""The package's imports, those inside functions included, run one way and form no cycle."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import mmrec_fast

ROOT = Path(mmrec_fast.__file__).parent
# A part may import from itself and from those after it.
ORDER = [
    "__main__",
    "cli",
    "server",
    "studies",
    "training",
    "recommender",
    "evaluation",
    "models",
    "data",
    "nn",
    "ops",
    "graph",
    "distributed",
    "_runtime",
]


def sources():
    """By module name, without the package's own `__init__`, which loads its names lazily."""
    return {
        ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): (
            file.read_text(encoding="utf-8")
        )
        for file in ROOT.rglob("*.py")
        if file != ROOT / "__init__.py"
    }


def imports_of(text, modules):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in modules else node.module


def check(modules):
    graph = {name: {*imports_of(text, modules)} & {*modules} for name, text in modules.items()}
    for name, imported in graph.items():
        for other in imported:
            own, theirs = (ORDER.index(module.split(".")[1]) for module in (name, other))
            assert own <= theirs, f"{name} imports {other}"
    graphlib.TopologicalSorter(graph).prepare()


def test_imports_run_one_way():
    check(sources())


@pytest.mark.parametrize(
    ("module", "line", "error"),
    [
        ("graph.plan", "import mmrec_fast.training.job", AssertionError),
        ("graph.plan", "from mmrec_fast import ops", AssertionError),
        ("recommender.export", "import mmrec_fast.recommender.recommender", graphlib.CycleError),
        ("training.job", "def f(): from mmrec_fast.training import search", graphlib.CycleError),
    ],
)
def test_a_wrong_import_is_seen(module, line, error):
    modules = sources()
    modules[f"mmrec_fast.{module}"] += line
    with pytest.raises(error):
        check(modules)


def test_no_private_torch_name_is_used():
    private = re.compile(r"\btorch(\.\w+)*\._[a-zA-Z]|from torch\S* import .*\b_[a-zA-Z]")
    assert not [name for name, text in sources().items() if private.search(text)]
