"""Opens a file in any supported format, or a DataFrame, as a `Table`."""

import contextlib
import csv
import gzip
import io
import itertools
import logging
import os
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import duckdb

from mmrec_fast.data.io import columns
from mmrec_fast.data.io.delimited import SAMPLE_LINES, read_delimited
from mmrec_fast.data.io.layout import Expected, find_layout
from mmrec_fast.data.io.tables import Reader, Table, literal, quoted

log = logging.getLogger(__name__)


def open_table(reader: Reader, source: Any, expected: Sequence[str | None]) -> Table:
    """`expected` holds the column names, or numbers, that will be looked for."""
    is_path = isinstance(source, str | os.PathLike)
    label = str(source) if is_path else f"the {type(source).__name__}"
    try:
        if not is_path:
            return _frame(reader, source, label)
        path = Path(source)
        if not path.is_file():
            raise FileNotFoundError(f"{path}: no such file")
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        names = {columns.key(name) for name in expected if name}
        keys = Expected({n for n in names if not n.isdigit()}, any(map(str.isdigit, names)))
        if suffix in (".parquet", ".pq"):
            return reader.table_of(
                reader.db.read_parquet(literal(path), hive_partitioning=False), label
            )
        if suffix in (".xlsx", ".xlsm"):
            return read_workbook(reader, path, keys)
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        encoding = "utf-8-sig" if columns.key(reader.encoding) == "utf8" else reader.encoding
        with opener(path, "rt", encoding=encoding) as file:
            if suffix in (".jsonl", ".ndjson", ".json"):
                return read_json(reader, file, label)
            return read_delimited(reader, file, label, keys)
    except UnicodeError:
        raise ValueError(
            f"{label} is not {reader.encoding} text. Save it as UTF-8, or name its encoding, "
            "as in --encoding cp1252."
        ) from None
    except (duckdb.Error, EOFError, gzip.BadGzipFile, zlib.error, LookupError) as error:
        cause = re.sub(rf"{re.escape(str(reader.folder))}\S*", "it", str(error).splitlines()[0])
        raise ValueError(f"{label} cannot be read: {cause}") from error


def _frame(reader: Reader, frame: Any, label: str) -> Table:
    if not hasattr(frame, "columns"):
        raise ValueError(f"expected a path or a DataFrame, got {type(frame).__name__}")
    reader.db.register(name := reader.new_name(), frame)
    return reader.table_of(reader.db.table(name), label)


def read_json(reader: Reader, file: TextIO, label: str) -> Table:
    name = reader.new_name()
    reader.db.execute(
        f"CREATE TABLE {name} AS FROM read_json_objects(?, format='auto')",
        [literal(reader.copy([], file))],
    )
    keys = f"""SELECT name FROM (SELECT unnest(k) AS name, generate_subscripts(k, 1) AS place
        FROM (SELECT DISTINCT json_keys(json) AS k FROM {name}))
        GROUP BY name ORDER BY max(place), name"""
    names = [name for (name,) in reader.db.execute(keys).fetchall()]
    if not names:
        raise ValueError(f"{label} is empty, or holds no JSON objects")
    pointers = ("/" + name.replace("~", "~0").replace("/", "~1") for name in names)
    values = (
        duckdb.FunctionExpression(
            "json_extract_string", duckdb.ColumnExpression("json"), duckdb.ConstantExpression(p)
        )
        for p in pointers
    )
    table = reader.table_of(reader.db.table(name).select(*values), label)
    table.names = names
    return table


def read_workbook(reader: Reader, path: Path, expected: Expected) -> Table:
    """The first sheet that has the most expected column names."""
    import openpyxl

    def text(cell: Any) -> str:
        if isinstance(cell.value, int | float) and cell.value == int(cell.value):
            # A format of zeros is how a spreadsheet keeps an ID's leading ones.
            zeros = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
            return str(int(cell.value)).zfill(zeros)
        return "" if cell.value is None or cell.data_type == "e" else str(cell.value)

    def as_csv(sheet: Any, limit: int | None) -> io.StringIO:
        sheet.reset_dimensions()  # many writers record them wrongly
        rows = [[*map(text, row)] for row in itertools.islice(sheet.rows, limit)]
        width, out = max(map(len, rows), default=0), io.StringIO(newline=None)
        writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writerows(row + [""] * (width - len(row)) for row in rows)
        out.seek(0)
        return out

    def merit(sheet: Any) -> int:
        layout = find_layout(as_csv(sheet, SAMPLE_LINES).readlines(), expected)
        return -1 if layout is None else layout.known_names

    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is not an xlsx workbook ({error})") from error
    with contextlib.closing(book):
        sheet = max(book.worksheets, key=merit)
        if len(book.worksheets) > 1:
            log.info("%s: reading the sheet %s", path, quoted(sheet.title))
        return read_delimited(reader, as_csv(sheet, None), str(path), expected)
