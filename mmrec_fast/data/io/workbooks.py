"""Tables in xlsx workbooks."""

import contextlib
import csv
import io
import itertools
import logging
import zipfile
from pathlib import Path
from typing import Any

from mmrec_fast.data.io.columns import key
from mmrec_fast.data.io.delimited import SAMPLE_LINES, read_delimited
from mmrec_fast.data.io.layout import Expected, find_layout
from mmrec_fast.data.io.tables import Reader, Table, quoted

log = logging.getLogger(__name__)


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, int | float) and abs(value) >= 1e15:
        return (
            f"{value:.14E}"  # with the 15 digits that a spreadsheet keeps, so that the loss shows
        )
    if isinstance(value, int | float) and value == int(value):
        # A format of zeros is how a spreadsheet keeps an ID's leading ones.
        zeros = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return str(int(value)).zfill(zeros)
    return "" if cell.data_type == "e" else str(value)


def _as_csv(sheet: Any, most_rows: int | None) -> io.StringIO:
    """Only the columns that hold a value, since a far-off cell may have nothing but a format."""
    sheet.reset_dimensions()  # many writers record them wrongly
    rows = {
        number: cells
        for number, row in enumerate(itertools.islice(sheet.rows, most_rows))
        if (cells := {at: _text(cell) for at, cell in enumerate(row) if cell.value is not None})
    }
    filled, out = sorted({at for cells in rows.values() for at in cells}), io.StringIO(newline=None)
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for number in range(max(rows, default=-1) + 1):
        writer.writerow([rows[number].get(at, "") for at in filled] if number in rows else [])
    out.seek(0)
    return out


def read_workbook(reader: Reader, path: Path, expected: Expected) -> Table:
    """The sheet that has the most expected column names. Hidden copies of it are passed over."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, openpyxl.utils.exceptions.InvalidFileException) as error:
        raise ValueError(f"{path} is not an xlsx workbook ({error})") from error
    with contextlib.closing(book):
        samples = {sheet: _as_csv(sheet, SAMPLE_LINES).readlines() for sheet in book.worksheets}
        layouts = {
            sheet: layout
            for sheet, lines in samples.items()
            if (layout := find_layout(lines, expected)) and len(lines) > layout.lines_above
        }
        if not layouts:
            raise ValueError(f"{path} is empty")
        visible = [sheet for sheet in layouts if sheet.sheet_state == "visible"]
        sheet = max(layouts, key=lambda sheet: (layouts[sheet].known_names, sheet in visible))
        headers = {sheet: {*map(key, layout.names or ())} for sheet, layout in layouts.items()}
        alike = [quoted(other.title) for other in visible if headers[other] == headers[sheet]]
        if len(alike) > 1 and headers[sheet]:
            raise ValueError(
                f"{path}: the sheets {' and '.join(alike[:2])} have the same columns, and only one "
                "sheet can be read. Save each that you need as a file of its own."
            )
        if others := [quoted(other.title) for other in book.worksheets if other is not sheet]:
            log.info(
                "%s: reading the sheet %s, and not %s", path, quoted(sheet.title), ", ".join(others)
            )
        return read_delimited(reader, _as_csv(sheet, None), str(path), expected)
