"""Tables of separated text, and LightGCN's lists."""

import io
import logging
import re
from pathlib import Path
from typing import TextIO

from mmrec_fast.data.io.layout import Expected, Layout, find_layout, split_rows
from mmrec_fast.data.io.tables import (
    LONGEST_LINE,
    Reader,
    Table,
    literal,
    quoted,
    text_array,
    too_long,
)

log = logging.getLogger(__name__)

SAMPLE_LINES = 300


def _first_lines(file: TextIO, label: str) -> list[str]:
    lines: list[str] = []
    size = 0
    while len(lines) < SAMPLE_LINES and size < 4 * LONGEST_LINE:
        if not (line := file.readline(LONGEST_LINE + 1)):
            break
        if len(line) > LONGEST_LINE:
            raise too_long(label)
        lines.append(line)
        size += len(line)
    return lines


def read_delimited(reader: Reader, file: TextIO, label: str, expected: Expected) -> Table:
    lines = _first_lines(file, label)
    if expected.as_lists is not False and not expected.by_number and _are_numbers(lines):
        lengths = {len(line.split()) for line in lines} - {0}
        named = Path(label).name.lower() in ("train.txt", "valid.txt", "test.txt")
        if expected.as_lists or (lengths and named) or len(lengths) > 2:
            text = reader.copy(lines, file, label).read_text(encoding="utf-8")
            if expected.as_lists or _has_one_line_per_user(text):
                log.info("%s: reading each line as a user and then its items", label)
                return _adjacency_list(reader, text.splitlines(), label)
            lines = _first_lines(file := io.StringIO(text), label)
    layout = find_layout(lines, expected)
    if layout is None:
        raise ValueError(f"{label} is empty")
    path = reader.copy(lines[layout.lines_above :], file, label)
    if layout.rows_skipped:
        log.info("%s: skipped %d lines above the table", label, layout.rows_skipped)
    name, rejects = _load_csv(reader, path, layout, '"')
    if rejects and any(
        '\\"' in text for *_, text in rejects
    ):  # as MySQL and Book-Crossing write a quote
        escaped = _load_csv(reader, path, layout, '"', escape="\\")
        name, rejects = min((name, rejects), escaped, key=lambda loaded: len(loaded[1]))
    if layout.separator not in ",;" and _quotes_are_text(reader, name, rejects, layout):
        name, rejects = _load_csv(reader, path, layout, "")
        for cell in (f"c{n}" for n in range(layout.fields)):
            wrapped = rf"""regexp_full_match({cell}, '"([^"]|\\")*"')"""
            reader.db.execute(f"UPDATE {name} SET {cell} = {cell}[2:-2] WHERE {wrapped}")
    path.unlink()

    names = layout.names or [str(n + 1) for n in range(layout.columns)]
    table = Table(
        label, name, names, ["VARCHAR"] * len(names), layout.names is not None, layout.first_column
    )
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


def _load_csv(
    reader: Reader, path: Path, layout: Layout, quote: str, escape: str | None = None
) -> tuple[str, list[tuple]]:
    name = reader.new_name()
    # No cell is NULL, or DuckDB would pass a row whose extra cells are empty.
    reader.db.execute(
        f"""CREATE TABLE {name} AS FROM read_csv($path, auto_detect=false, header=false,
            delim=$separator, quote=$quote, escape=$escape, columns=$columns, nullstr=chr(1),
            store_rejects=true, rejects_table='{name}_bad', rejects_scan='{name}_scan')""",
        {
            "path": literal(path),
            "separator": layout.separator,
            "quote": quote,
            "escape": escape or quote,
            "columns": {f"c{n}": "VARCHAR" for n in range(layout.fields)},
        },
    )
    rejects = f"""SELECT line, max(error_type::VARCHAR), max(csv_line) FROM {name}_bad
        GROUP BY line ORDER BY line"""
    return name, reader.db.execute(rejects).fetchall()


def _adjacency_list(reader: Reader, lines: list[str], label: str) -> Table:
    reader.db.register(name := reader.new_name(), {"line": text_array(lines)})
    reader.db.execute(
        rf"""CREATE TABLE {name}_pairs AS SELECT ids[1] AS c0, unnest(ids[2:]) AS c1
        FROM (SELECT regexp_extract_all(line::VARCHAR, '\S+') AS ids FROM {name})"""
    )
    return Table(label, f"{name}_pairs", ["user", "item"], ["VARCHAR"] * 2, is_lists=True)


def _are_numbers(lines: list[str]) -> bool:
    return all(re.fullmatch(r"[\d ]*\n?", line) for line in lines)


def _has_one_line_per_user(text: str) -> bool:
    """A table of user, item, rating and date repeats its users, and has no fifth column."""
    rows = [cells for line in text.splitlines() if (cells := line.split(maxsplit=4))]
    lengths = {len(cells) for cells in rows}
    return len({cells[0] for cells in rows}) == len(rows) or (max(lengths) > 4 and len(lengths) > 2)
