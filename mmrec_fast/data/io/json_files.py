"""Tables in JSON: one object per row, or one object of columns or of users' lists."""

import ast
import json
from pathlib import Path
from typing import Any, TextIO

from mmrec_fast.data.io.columns import key
from mmrec_fast.data.io.layout import Expected
from mmrec_fast.data.io.tables import Reader, Table, literal

LONGEST_OBJECT = 64_000_000  # characters
_DEFAULT_OBJECT_BYTES = 1 << 24  # DuckDB's


def _write_rows(reader: Reader, rows: Any) -> Path:
    path = reader.folder / reader.new_name()
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, default=str) + "\n" for row in rows)
    return path


def _python_literals(path: Path, label: str) -> Any:
    """Amazon's metadata of 2014 has a Python dict on each line. Nothing in it is run."""
    with path.open(encoding="utf-8") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    yield ast.literal_eval(line.strip())
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                raise ValueError(
                    f"{label}, line {number:,}: neither JSON nor a Python literal"
                ) from None


def _are_users_lists(whole: Any, expected: Expected) -> bool:
    """LATTICE writes {user: [items]}."""
    return (
        isinstance(whole, dict)
        and all(isinstance(items, list) for items in whole.values())
        and expected.keys.isdisjoint(map(key, whole))
        and "columns" not in whole
    )


def _is_split_frame(whole: Any) -> bool:
    """With orient="split", pandas writes {"columns": [names], "data": [rows]}."""
    return (
        isinstance(whole, dict)
        and whole.keys() - {"index"} == {"columns", "data"}
        and all(isinstance(part, list) for part in whole.values())
        and all(isinstance(name, str | int) for name in whole["columns"])
        and all(isinstance(row, list) for row in whole["data"])
    )


def _rows_of_columns(whole: Any, expected: Expected) -> list[dict[str, Any]]:
    """pandas writes {column: {index: value}}. There are no rows if the object is not of columns."""
    if not isinstance(whole, dict) or expected.keys.isdisjoint(map(key, whole)):
        return []
    if not all(isinstance(column, list | dict) for column in whole.values()):
        return []
    cells = {name: v if isinstance(v, dict) else dict(enumerate(v)) for name, v in whole.items()}
    first = next(iter(cells.values()))
    return [{name: column.get(row) for name, column in cells.items()} for row in first]


def _load_objects(reader: Reader, path: Path, most_bytes: int = _DEFAULT_OBJECT_BYTES) -> str:
    name = reader.new_name()
    reader.db.execute(
        f"CREATE TABLE {name} AS FROM read_json_objects(?, format='auto', maximum_object_size=?)",
        [literal(path), most_bytes],
    )
    return name


def read_json(reader: Reader, file: TextIO, label: str, expected: Expected) -> Table:
    path = reader.copy([], file, label, record="object", longest=LONGEST_OBJECT)
    with path.open(encoding="utf-8") as copy:
        if copy.read(1000).lstrip().startswith("{'"):
            path = _write_rows(reader, _python_literals(path, label))
    most_bytes = max(_DEFAULT_OBJECT_BYTES, min(path.stat().st_size + 1, LONGEST_OBJECT))
    name = _load_objects(reader, path, most_bytes)
    is_lists = False
    if reader.value(f"SELECT count(*) FROM {name}") == 1:
        whole = json.loads(reader.value(f"FROM {name}"))
        if _is_split_frame(whole):
            rows = [dict(zip(whole["columns"], row, strict=False)) for row in whole["data"]]
        elif is_lists := expected.as_lists is not False and _are_users_lists(whole, expected):
            rows = [{"user": user, "item": item} for user, items in whole.items() for item in items]
        else:
            rows = _rows_of_columns(whole, expected)
        if rows:
            name = _load_objects(reader, _write_rows(reader, rows))

    keys = f"""SELECT name FROM (SELECT unnest(k) AS name, generate_subscripts(k, 1) AS place
        FROM (SELECT DISTINCT json_keys(json) AS k FROM {name}))
        GROUP BY name ORDER BY max(place), name"""
    names = [name for (name,) in reader.db.execute(keys).fetchall()]
    if not names:
        raise ValueError(f"{label} is empty, or holds no JSON objects")
    pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
    cells = ", ".join(f"cells[{column + 1}] AS c{column}" for column in range(len(names)))
    table = Table(label, reader.new_name(), names, ["VARCHAR"] * len(names), is_lists=is_lists)
    reader.db.execute(
        f"""CREATE TABLE {table.relation} AS SELECT {cells}
        FROM (SELECT json_extract_string(json, ?::VARCHAR[]) AS cells FROM {name})""",
        [pointers],
    )
    reader.db.execute(f"DROP TABLE {name}")
    return table
