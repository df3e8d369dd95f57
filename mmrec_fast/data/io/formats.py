"""Opens a file in any supported format, a DataFrame or a SciPy matrix as a `Table`."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import duckdb

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.io import columns
from mmrec_fast.data.io.delimited import read_delimited
from mmrec_fast.data.io.json_files import read_json
from mmrec_fast.data.io.layout import Expected
from mmrec_fast.data.io.sources import is_path
from mmrec_fast.data.io.tables import Reader, Table, literal
from mmrec_fast.data.io.workbooks import read_workbook

_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NOT_READ = {
    "a pickle, which is never opened because it can run code": (".pkl", ".pickle", ".pt", ".pth"),
    "a Feather or Arrow file": (".feather", ".arrow", ".ipc", ".ftr"),
    "a workbook in a format other than xlsx": (".xls", ".xlsb", ".ods"),
    "an archive in a format other than zip, gzip, bzip2 and xz": (
        ".tar",
        ".tgz",
        ".7z",
        ".rar",
        ".zst",
    ),
    "a binary file": (".npy", ".npz", ".h5", ".hdf5", ".orc", ".avro", ".db", ".sqlite", ".mat"),
}
_JSON_START = re.compile(rb"""(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["']""")
_DAMAGE = (duckdb.Error, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, LookupError)


def open_table(
    reader: Reader,
    source: Any,
    expected: Sequence[str | None],
    *,
    as_lists: bool | None = False,
    holds_vectors: bool = False,
) -> Table:
    """`expected` holds the column names, or numbers, that will be looked for. See `Expected` for
    the keywords."""
    label = str(source) if is_path(source) else f"the {type(source).__name__}"
    names = {columns.key(name) for name in expected if name}
    by_number = any(map(str.isdigit, names))
    expect = Expected({n for n in names if not n.isdigit()}, by_number, as_lists, holds_vectors)
    try:
        if is_path(source):
            return _read_file(reader, Path(source), label, expect)
        if hasattr(source, "tocoo"):
            return _read_matrix(reader, source, label)
        if not hasattr(source, "columns"):
            raise ValueError(f"expected a path or a DataFrame, got {type(source).__name__}")
        reader.db.register(name := reader.new_name(), _with_index(source, names))
        return reader.table_of(reader.db.table(name), label)
    except UnicodeError:
        raise ValueError(
            f"{label} is not {reader.encoding} text. Save it as UTF-8, or name its encoding, "
            f"as in {option('encoding', 'cp1252')}, or utf-16 for a spreadsheet's Unicode text."
        ) from None
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, FileNotFoundError):
            raise
        cause = re.sub(rf"{re.escape(str(reader.folder))}\S*", "it", str(error).splitlines()[0])
        raise ValueError(f"{label} cannot be read: {cause}") from error


def _with_index(frame: Any, wanted_keys: set[str]) -> Any:
    """DuckDB sees no pandas index. If one of its levels is looked for, its named levels become columns."""
    keys = {columns.key(str(name)) for name in frame.columns}
    levels = [
        name
        for name in getattr(getattr(frame, "index", None), "names", ())
        if isinstance(name, str)
        and columns.key(name) not in keys
        and not frame.index.get_level_values(name).dtype.name.startswith("period")  # unreadable
    ]
    return frame.reset_index(levels) if wanted_keys & {*map(columns.key, levels)} else frame


def _read_matrix(reader: Reader, matrix: Any, label: str) -> Table:
    """Rows are users and columns are items. The entries are quantities, unless named as ratings."""
    coo = matrix.tocoo()
    entries = {"user": coo.row, "item": coo.col, "quantity": coo.data.astype("float64")}
    reader.db.register(name := reader.new_name(), entries)
    return reader.table_of(reader.db.table(name), label)


@contextlib.contextmanager
def _open_bytes(path: Path) -> Iterator[tuple[str, BinaryIO]]:
    """The content, decompressed, and the suffix that tells its format."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
            if len(names) != 1:
                raise ValueError(
                    f"{path} is a zip of {len(names)} files. Unpack it, and give the table."
                )
            with archive.open(names[0]) as member:
                yield Path(names[0]).suffix.lower(), member  # type: ignore[misc]
    else:
        with _DECOMPRESSORS.get(suffix, open)(path, "rb") as file:
            yield Path(path.stem).suffix.lower() if suffix in _DECOMPRESSORS else suffix, file


def _read_file(reader: Reader, path: Path, label: str, expected: Expected) -> Table:
    if not path.exists() or path.is_dir():
        raise FileNotFoundError(f"{path}: no such file")
    with _open_bytes(path) as (suffix, content):
        for kind, suffixes in _NOT_READ.items():
            if suffix in suffixes:
                raise ValueError(f"{label} is {kind}. Save the table as CSV or Parquet.")
        if suffix in (".parquet", ".pq"):
            return reader.table_of(
                reader.db.read_parquet(literal(path), hive_partitioning=False), label
            )
        if suffix in (".xlsx", ".xlsm"):
            return read_workbook(reader, path, expected)
        # A pipe has no name to go by.
        starts_as_json = not suffix and _JSON_START.match(content.peek(200))  # type: ignore[attr-defined]
        encoding = "utf-8-sig" if columns.key(reader.encoding) == "utf8" else reader.encoding
        with io.TextIOWrapper(content, encoding=encoding) as file:
            if suffix in (".jsonl", ".ndjson", ".json") or starts_as_json:
                return read_json(reader, file, label, expected)
            return read_delimited(reader, file, label, expected)
