"""Tables of separated text, and LightGCN's lists."""

import itertools
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from mmrec_fast.data.io.layout import Expected, Layout, find_layout, split_rows
from mmrec_fast.data.io.tables import Reader, Table, literal, quoted, text_array

log = logging.getLogger(__name__)

SAMPLE_LINES = 300


def read_delimited(reader: Reader, file: TextIO, label: str, expected: Expected) -> Table:
    lines = list(itertools.islice(file, SAMPLE_LINES))
    if not expected.by_number and _is_adjacency_list(lines, label):
        log.info("%s: reading each line as a user and then its items", label)
        return _adjacency_list(reader, itertools.chain(lines, file), label)
    layout = find_layout(lines, expected)
    if layout is None:
        raise ValueError(f"{label} is empty")
    path = reader.copy(lines[layout.lines_above :], file)
    if layout.rows_skipped:
        log.info("%s: skipped %d lines above the table", label, layout.rows_skipped)
    name, rejects = _load_csv(reader, path, layout, '"')
    if layout.separator not in ",;" and _quotes_are_text(reader, name, rejects, layout):
        name, rejects = _load_csv(reader, path, layout, "")
        for cell in (f"c{n}" for n in range(layout.fields)):
            wrapped = rf"""regexp_full_match({cell}, '"([^"]|\\")*"')"""
            reader.db.execute(f"UPDATE {name} SET {cell} = {cell}[2:-2] WHERE {wrapped}")
    path.unlink()

    names = layout.names or [str(n + 1) for n in range(layout.columns)]
    table = Table(label, name, names, ["VARCHAR"] * len(names), layout.names is not None)
    for line, kind, text in rejects:
        if "COLUMNS" not in kind:
            cause = (
                "a quote is left open, or stands inside a cell" if "QUOTE" in kind else kind.lower()
            )
            raise ValueError(
                f"{label}, line {line + layout.lines_above:,}: {cause}: {quoted(text.strip())}"
            )
        for *_, cells in split_rows([text.strip("\n")], layout.separator):
            table.ragged.append((line + layout.lines_above, cells[0]))
    for extra in range(layout.columns, layout.fields):
        spilt = f"FROM {name} WHERE trim(c{extra}) <> ''"
        found = reader.db.execute(f"SELECT rowid + 1, trim(c0) {spilt}").fetchall()
        table.ragged += [(row + layout.lines_above, cell) for row, cell in found]
        reader.db.execute(f"DELETE {spilt}")
    return table


def _quotes_are_text(reader: Reader, name: str, rejects: list[tuple], layout: Layout) -> bool:
    """Whether reading quotes as such went wrong: one is unmatched, or two have swallowed rows."""
    if any("QUOTE" in kind or "\n" in text.strip() for _, kind, text in rejects):
        return True
    swallowed = " OR ".join(
        f"(contains(c{n}, chr(10)) AND len(split(c{n}, $separator)) >= {layout.fields})"
        for n in range(layout.fields)
    )
    found = reader.db.execute(
        f"SELECT 1 FROM {name} WHERE {swallowed} LIMIT 1", {"separator": layout.separator}
    )
    return found.fetchone() is not None


def _load_csv(reader: Reader, path: Path, layout: Layout, quote: str) -> tuple[str, list[tuple]]:
    name = reader.new_name()
    # No cell is NULL, or DuckDB would pass a row whose extra cells are empty.
    reader.db.execute(
        f"""CREATE TABLE {name} AS FROM read_csv($path, auto_detect=false, header=false,
            delim=$separator, quote=$quote, escape=$quote, columns=$columns, nullstr=chr(1),
            store_rejects=true, rejects_table='{name}_bad', rejects_scan='{name}_scan')""",
        {
            "path": literal(path),
            "separator": layout.separator,
            "quote": quote,
            "columns": {f"c{n}": "VARCHAR" for n in range(layout.fields)},
        },
    )
    rejects = f"""SELECT line, max(error_type::VARCHAR), max(csv_line) FROM {name}_bad
        GROUP BY line ORDER BY line"""
    return name, reader.db.execute(rejects).fetchall()


def _adjacency_list(reader: Reader, lines: Iterator[str], label: str) -> Table:
    reader.db.register(name := reader.new_name(), {"line": text_array(list(lines))})
    pairs = reader.db.sql(
        rf"""SELECT ids[1] AS "user", unnest(ids[2:]) AS item
        FROM (SELECT regexp_extract_all(line::VARCHAR, '\S+') AS ids FROM {name})"""
    )
    return reader.table_of(pairs, label)


def _is_adjacency_list(lines: list[str], label: str) -> bool:
    """LightGCN's format: on each line a user's number, then the numbers of its items."""
    if not lines or not all(re.fullmatch(r"[\d ]*\n?", line) for line in lines):
        return False
    lengths = {len(line.split()) for line in lines} - {0}
    return len(lengths) > 2 or (
        bool(lengths) and Path(label).name.lower() in ("train.txt", "valid.txt", "test.txt")
    )
