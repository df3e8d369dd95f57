"""Reads users' own item vectors from tables, arrays and NumPy files."""

import logging
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.features.vectors import Vectors, checked
from mmrec_fast.data.interactions import report_dropped
from mmrec_fast.data.io import columns
from mmrec_fast.data.io.formats import open_table
from mmrec_fast.data.io.items import id_column, id_names
from mmrec_fast.data.io.tables import Reader, Table, as_number, quoted
from mmrec_fast.data.options import DataOptions

log = logging.getLogger(__name__)

_PANDAS_INDEX = re.compile(r"|Unnamed: [\d.]+|__index_level_\d+__|index")
# In brackets, or between spaces as in RecBole's float_seq.
_NUMBER_LIST = re.compile(r"\[\s*[-+.\d\]]|([-+.\deE]+,? +)+[-+.\deE]+$")
_TOTAL = re.compile(r"\b(total|sum)s?\b", re.IGNORECASE)


def load_array(path: Path) -> Any:
    try:
        return np.load(path, "c", allow_pickle=False)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a NumPy file of numbers, or is cut short") from error


def _without_total(vectors: Vectors) -> Vectors:
    """Drops a spreadsheet's row of totals: the last row, if its name and its numbers both say so."""
    ids, values = vectors.ids, vectors.values
    if len(ids) < 3 or not _TOTAL.search(ids[-1]):
        return vectors
    sums = values[:-1].sum(0, dtype=np.float64)
    if np.abs(sums - values[-1]).max() > 0.01 * np.abs(sums).max():  # the file may round them
        return vectors
    report_dropped(1, "row of totals")
    return Vectors(ids[:-1], values[:-1])


def _number(column: int) -> str:
    return as_number(f"c{column}::VARCHAR", "FLOAT")


def _contents(reader: Reader, table: Table, column: int) -> Literal["ids", "names", "numbers"]:
    """Of a column with a heading such as "video", which could stand above any of these."""
    ((sample, is_unique, is_numeric, has_fractions),) = reader.db.execute(
        f"""SELECT max(cell), count(DISTINCT cell) = count(cell), count(number) = count(cell),
            bool_or(number <> trunc(number))
        FROM (SELECT {table.text(column)} AS cell, {_number(column)} AS number FROM {table.relation})"""
    ).fetchall()
    if _NUMBER_LIST.match(sample or "") or (is_numeric and (has_fractions or not is_unique)):
        return "numbers"
    return "ids" if is_unique else "names"


def _split_columns(reader: Reader, table: Table, options: DataOptions) -> tuple[int, list[int]]:
    """The column of the IDs, and those of the vectors. Other IDs, names and a pandas index are neither."""
    doubtful = {*columns.KINDS_OF_ITEM} - {columns.key(options.item_column or "")}
    contents = {
        column: _contents(reader, table, column)
        if columns.key(table.names[column]) in doubtful
        else "ids"
        for column in columns.find_all(table.names, id_names(options.item_column))
    }
    ids = [column for column, held in contents.items() if held == "ids"]
    key = columns.find(table.names, [options.item_id]) if options.item_id else None
    if key is None:
        key = ids[0] if ids else id_column(table, None, options.item_column)
    unused = {column for column, held in contents.items() if held != "numbers"}
    unused |= {at for at, name in enumerate(table.names) if _PANDAS_INDEX.fullmatch(name)}
    if names := [quoted(table.names[at]) for at in sorted(unused - {key})]:
        log.info("%s: columns that are not used: %s", table.label, ", ".join(names))
    return key, [at for at in range(len(table.names)) if at != key and at not in unused]


def _from_table(reader: Reader, source: Any, options: DataOptions) -> Vectors:
    """An ID column, and either one column of lists or a column for each number."""
    expected = [*id_names(options.item_column), options.item_id]
    table = open_table(reader, source, expected, holds_vectors=True)
    key, others = _split_columns(reader, table, options)
    if table.ragged:
        raise ValueError(
            f"{table.label}, line {table.ragged[0][0]:,}: expected {len(table.names)} cells"
        )
    rows = f"FROM {table.relation} WHERE {table.text(key)} IS NOT NULL"
    sample = reader.db.execute(
        f"SELECT max(COLUMNS(*)::VARCHAR) FROM (SELECT * {rows} LIMIT 100)"
    ).fetchall()[0]
    lists = [column for column in others if _NUMBER_LIST.match(str(sample[column]))]
    if len(lists) > 1:
        names = ", ".join(quoted(table.names[column]) for column in lists)
        raise ValueError(f"{table.label}: expected one column of vectors, got {names}")
    if lists and table.types[lists[0]].endswith("]"):
        vector, given = f"try_cast(c{lists[0]} AS FLOAT[])", f"nullif(len(c{lists[0]}), 0)"
    elif lists:
        given = f"nullif(trim({table.text(lists[0])}, '[] '), '')"
        vector = rf"try_cast(regexp_split_to_array({given}, '[\s,]+') AS FLOAT[])"
    else:
        numbers = map(_number, others)
        vector, given = (
            f"[{', '.join(numbers)}]::FLOAT[]",
            f"coalesce(NULL, {', '.join(map(table.text, others)) or 'NULL'})",
        )
    found = reader.db.execute(
        f"""SELECT {table.text(key)} AS id,
        list_transform(coalesce({vector}, [NULL]), lambda x: coalesce(x, 'nan')) AS v
        {rows} AND {given} IS NOT NULL"""
    ).fetchnumpy()
    for item, values in zip(found["id"], found["v"], strict=True) if not lists else ():
        if np.isnan(values).any():
            column = quoted(table.names[others[np.isnan(values).argmax()]])
            raise ValueError(f"{table.label}: item {item} has no number in column {column}")
    return _without_total(checked(table.label, found["id"], list(found["v"])))


def read_vectors(
    reader: Reader, name: str, source: Any, row_ids: list[str] | None, options: DataOptions
) -> Vectors:
    """`row_ids` are the item table's, which a bare array must match row for row."""
    label = f"the {name} features"
    if isinstance(source, Mapping):
        return checked(label, source.keys(), list(source.values()))
    if isinstance(source, tuple):
        return checked(label, *source)
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (".npy", ".npz"):
        label, source = str(source), load_array(Path(source))
        if isinstance(source, Mapping):
            with source as arrays:  # type: ignore[attr-defined]
                if not {"ids", "vectors"} <= set(arrays):
                    raise ValueError(
                        f"{label}: expected the arrays ids and vectors, got {', '.join(arrays)}"
                    )
                try:
                    ids = arrays["ids"].astype(str)
                except ValueError as error:
                    raise ValueError(f"{label}: save ids as text, with ids.astype(str)") from error
                return checked(label, ids, arrays["vectors"])
    if isinstance(source, str | os.PathLike) or hasattr(source, "columns"):
        return _from_table(reader, source, options)
    if row_ids is None:
        raise ValueError(
            f"{label} has no item IDs. Give {option('items')} a table with a sound row for each of its rows, "
            "or use an .npz file with the arrays ids and vectors."
        )
    return checked(label, row_ids, source, "the item table has")
