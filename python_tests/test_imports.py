import ast
from pathlib import Path

import mmrec_fast

# A part may import from itself and from those after it. Modules that are not named come last.
ORDER = [
    "__main__",
    "cli",
    "studies",
    "training",
    "recommender",
    "models",
    "data",
    "device",
    "nn",
    "ops",
    "graph",
]


def test_imports_run_one_way():
    root, wrong = Path(mmrec_fast.__file__).parent, []

    def rank(part):
        return ORDER.index(part) if part in ORDER else len(ORDER)

    for file in root.rglob("*.py"):
        own = file.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if (
                isinstance(node, ast.ImportFrom)
                and node.module.startswith("mmrec_fast")
                and own != "__init__"
            ):
                parts = node.module.split(".")[1:2] or [name.name for name in node.names]
                wrong += [f"{file.name} imports {part}" for part in parts if rank(part) < rank(own)]
    assert not wrong
