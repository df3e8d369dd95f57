"""How a text table is laid out: its separator, its header and whatever stands above that."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from mmrec_fast.data.io.columns import key

SEPARATORS = ("\t", "::", ";", ",", "|", " ")  # likeliest first, where several would fit
_HEADER_WITHIN = 50
_NUMBER_OR_DATE = re.compile(r"[-+]?[\d.,/: TZ+-]*\d[\d.,/: TZ+-]*")


class Expected(NamedTuple):
    """What tells a header from a title or from data."""

    keys: set[str]  # of the column names that are looked for
    by_number: bool  # the columns were asked for by number, so only those names make a header
    # Whether each line is a user and its items, as in LightGCN's files. None leaves it to the file.
    as_lists: bool | None = False
    holds_vectors: bool = False  # the other names may then be numbers, and the ID's may come last


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str] | None  # None if there is no header
    columns: int
    fields: int  # in a sound row: one more than `columns` if rows end in a separator
    lines_above: int  # the data
    rows_skipped: int  # above the table, and not empty
    known_names: int  # how many of the header's names were expected
    regular: float  # the share of rows that are sound
    first_column: int = 0  # 1 after a pandas index


def split_rows(lines: list[str], separator: str) -> list[tuple[int, int, list[str]]]:
    """Each row that is not empty: the lines above it, the lines through it, and its cells."""
    if separator in ",;":
        reader, rows, above = csv.reader(lines, delimiter=separator, skipinitialspace=True), [], 0
        try:
            for cells in reader:
                rows.append((above, above := reader.line_num, cells))
        except csv.Error:
            pass  # an endless quote: the rows before it will do, and the full read names the line
    else:
        rows = [(n, n + 1, line.rstrip("\n").split(separator)) for n, line in enumerate(lines)]
    stripped = ((a, b, [cell.strip().strip('"') for cell in cells]) for a, b, cells in rows)
    return [row for row in stripped if any(row[2])]


def _looks_like_data(cells: list[str]) -> bool:
    numbers = any(_NUMBER_OR_DATE.fullmatch(cell) for cell in cells)
    sentence = any(len(cell.split()) > 5 for cell in cells)
    return numbers or sentence or all(re.search(r"\d", cell) for cell in cells[:2])


def _pandas_default_header(rows: list[list[str]]) -> int | None:
    """If the first row is 0, 1, 2…, as pandas names columns, the position of column 0."""
    first, numbers = rows[0], [str(n) for n in range(len(rows[0]))]
    if len(first) > 2 and first == ["", *numbers[:-1]]:
        return 1
    has_text_ids = len(rows) > 1 and not all(map(str.isdigit, rows[1][:2]))
    return 0 if len(first) > 1 and first == numbers and has_text_ids else None


def _layout_with(lines: list[str], separator: str, expected: Expected) -> Layout | None:
    rows = split_rows(lines, separator)
    if not rows:
        return None
    usual = Counter(len(cells) for *_, cells in rows).most_common(1)[0][0]

    def known(cells: list[str]) -> int:
        return len({key(cell) for cell in cells}.intersection(expected.keys))

    def is_full(cells: list[str]) -> bool:
        started = len(cells) == usual and all(cells[:2]) and not cells[0].endswith(":")
        return started or (abs(len(cells) - usual) <= 1 and sum(map(bool, cells)) > usual // 2)

    # A row with expected names is the header, or else the table starts at its first full row.
    top = [cells for *_, cells in rows[:_HEADER_WITHIN]]
    starts = [at for at, cells in enumerate(top) if known(cells) >= 2]
    full = [at for at, cells in enumerate(top) if is_full(cells)]
    if not expected.by_number:
        starts = starts or [
            at for at in full[:3] if known(top[at][:2]) and not _looks_like_data(top[at][:1])
        ]
        if expected.holds_vectors:
            starts = starts or [at for at in full[:3] if known(top[at])]
    at = next(iter(starts or full), 0)
    above, through, first = rows[at]
    if not starts and (first_column := _pandas_default_header(top[at:])) is not None:
        return Layout(separator, None, usual, usual, through, at, 0, 1.0, first_column)
    has_header = bool(starts) or not (expected.by_number or _looks_like_data(first))
    body = [cells for *_, cells in rows[at + has_header :]]
    if has_header:
        columns = max(n for n, cell in enumerate(first, 1) if cell)
        sound = Counter(
            len(cells) for cells in body if len(cells) >= columns and not any(cells[columns:])
        )
        fields = sound.most_common(1)[0][0] if sound else columns
    else:
        columns = fields = usual
    regular = sum(len(cells) == fields for cells in body) / max(1, len(body))
    if not has_header:
        return Layout(separator, None, columns, fields, above, at, 0, regular)
    return Layout(separator, first[:columns], columns, fields, through, at, known(first), regular)


def find_layout(lines: list[str], expected: Expected) -> Layout | None:
    """From a file's first lines. None if it is empty."""
    layouts = [_layout_with(lines, separator, expected) for separator in SEPARATORS]

    def merit(layout: Layout) -> tuple:
        splits = layout.columns > 1
        # A space is inside too many names and values to be trusted beside any other separator.
        plausible = splits and (layout.regular >= 0.5 or layout.known_names >= 2)
        firm = plausible and layout.separator != " "
        return firm, plausible, splits and layout.known_names, splits and round(layout.regular, 1)

    return max(filter(None, layouts), key=merit, default=None)
