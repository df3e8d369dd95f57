"""The item table: one row per item, with its title and raw content."""

import ast
import contextlib
import json
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.features.markup import without_markup
from mmrec_fast.data.ids import canonical_id, in_order, is_null, require_unrounded, value_key
from mmrec_fast.data.interactions import report_dropped, report_share
from mmrec_fast.data.io import columns
from mmrec_fast.data.io.formats import open_table
from mmrec_fast.data.io.shopify import with_shared_cells
from mmrec_fast.data.io.sources import is_path
from mmrec_fast.data.io.tables import Reader, Table, quoted
from mmrec_fast.data.options import DataOptions

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ItemTable:
    """The dicts leave out items whose cell is blank."""

    label: str
    ids: list[str]
    row_ids: list[str] | None  # of each row in the file's order, unless a row is unusable
    titles: dict[str, str]
    texts: dict[str, str]
    images: dict[str, str]
    entities: list[tuple[str, str]]  # pairs of an item and an entity
    # By the name and the separator of each kept column: every item's values, which may be none.
    kept: dict[tuple[str, str], dict[str, list[str]]]


def id_names(log_heading: str | None) -> list[str]:
    """The names that an item's ID may go by, best first. A bare "id" is often just a row number."""
    own = [log_heading] if log_heading and not log_heading.isdigit() else []
    return [*own, *columns.ITEM, "id", "variantsku"]


def id_column(table: Table, given: str | None, log_heading: str | None) -> int:
    usual = id_names(log_heading) if table.has_header else [str(table.first_column + 1)]
    return table.find("item ID", "item_id", given, usual)


def item_ids_in(reader: Reader, table: Table, options: DataOptions, heading: str) -> set[str]:
    """The table's IDs, if the log's items were in the column with this heading."""
    try:
        column = id_column(table, options.item_id, heading)
    except ValueError:
        return set()
    return {canonical_id(cell) for cell in reader.distinct(table, column)}


def require_best_id_column(
    reader: Reader, table: Table, options: DataOptions, log_items: list[str]
) -> None:
    """An ID column that was taken for its usual name must not match clearly worse than another such column.
    If it has the very name of the log's column, it may match half as well."""
    rivals = columns.find_all(table.names, id_names(options.item_column))
    if options.item_id is not None or len(rivals) < 2:
        return
    matches = {
        table.names[column]: len(
            {*map(canonical_id, reader.distinct(table, column))} & {*log_items}
        )
        for column in rivals
    }
    taken, best = table.names[rivals[0]], max(matches, key=matches.__getitem__)
    is_named_alike = columns.key(taken) == columns.key(options.item_column or "")
    # The tenth is for a row number, which matches a few delisted items more than the real ID does.
    if matches[best] > matches[taken] * (2 if is_named_alike else 1.1):
        raise ValueError(
            f"{table.label}: column {quoted(taken)} has {matches[taken]:,} of the log's items, and "
            f"column {quoted(best)} has {matches[best]:,}. Name the ID with {option('item_id')}."
        )


def open_items(reader: Reader, options: DataOptions) -> Table | None:
    if options.items is None:
        return None
    named = [options.item_id, options.title, options.image, *options.text]
    named += [spec.partition(":")[0] for spec in (*options.entity, *options.keep_column)]
    expected = [*named, *id_names(options.item_column), *columns.TITLE]
    return with_shared_cells(reader, open_table(reader, options.items, expected))


def _listing_column(table: Table, spec: str, option_name: str) -> tuple[int, str]:
    """The column and the separator, or "", of COLUMN[:SEPARATOR]. A name may itself hold a colon."""
    whole = [name for name in table.names if f"{spec}:".startswith(f"{name}:")]
    name = max(whole, key=len, default=spec.partition(":")[0])
    column = table.find(option_name, option_name, name, ())
    return column, spec[len(name) + 1 :] or " " * table.names[column].endswith(":token_seq")


def _flattened(value: Any) -> Iterator[str]:
    if isinstance(value, list | tuple):
        for part in value:
            yield from _flattened(part)
    elif value is not None and (text := str(value).strip()):
        yield text


def _values(cell: str) -> list[str]:
    """A cell's one value, or the values of a list that is written as in JSON or Python."""
    if re.match(r"""\[\s*(["'\[\]]|null)|\[[\d\s]+,""", cell) and cell.endswith("]"):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(
                ValueError, SyntaxError, TypeError, RecursionError, MemoryError
            ):
                return [*_flattened(parse(cell))]
    return [cell] if cell else []


def words_of(cell: str) -> str:
    """A title or a text without its HTML markup. A null gives an empty string."""
    return "" if is_null(cell) else without_markup(" ".join(_values(cell)))


def listed(cell: str, separator: str) -> list[str]:
    """The values in a cell, each of which is split at the separator if there is one."""
    parts = (
        part
        for value in _values(cell)
        for part in (value.split(separator) if separator else [value])
    )
    return [*filter(None, map(str.strip, parts))]


def read_items(reader: Reader, table: Table, options: DataOptions) -> ItemTable:
    key = id_column(table, options.item_id, options.item_column)
    title = columns.find(table.names, columns.TITLE)
    if options.title is not None:
        title = table.find("title", "title", options.title, ())
    image = None if options.image is None else table.find("image", "image", options.image, ())
    text_columns = [table.find("text", "text", name, ()) for name in options.text]
    entity_columns = [_listing_column(table, spec, "entity") for spec in options.entity]
    kept_columns = [_listing_column(table, spec, "keep_column") for spec in options.keep_column]
    listing = (column for column, _ in entity_columns + kept_columns)
    wanted = [key, title, image, *listing, *text_columns]
    cells = ", ".join(f"coalesce({table.text(column)}, '')" for column in wanted)
    rows = reader.db.execute(f"SELECT {cells} {table.filled_rows()}").fetchall()
    total = len(rows) + len(table.ragged)
    log.info("Read %s rows from %s: item = %s", f"{total:,}", table.label, quoted(table.names[key]))
    if unused := [quoted(name) for column, name in enumerate(table.names) if column not in wanted]:
        log.info("Columns that are not used: %s", ", ".join(unused[:20]))

    row_ids = ["" if is_null(row[0]) else canonical_id(row[0]) for row in rows]
    require_unrounded(row_ids, table.label)
    # Of an ID's rows the fullest is kept, whatever their order.
    fullest_last = sorted(
        zip(row_ids, rows, strict=True),
        key=lambda pair: (
            sum(bool(cell) and not is_null(cell) for cell in pair[1]),
            sum(map(len, pair[1])),
            pair,
        ),
    )
    by_id = {item: dict(zip(wanted, row, strict=True)) for item, row in fullest_last if item}
    blank = row_ids.count("")
    report_dropped(blank, "item rows with a blank ID", of=total)
    report_dropped(len(rows) - blank - len(by_id), "item rows that repeat an ID", of=total)
    # In a ragged row only the first cell is surely in its column.
    ragged = [canonical_id(first) for _, first in table.ragged if first] if key == 0 else []
    if table.ragged:
        report_share(
            len(table.ragged),
            total,
            "Left the attributes of %s ragged item rows blank: like line %s, they do not have %d cells",
            f"{len(table.ragged):,}",
            f"{table.ragged[0][0]:,}",
            len(table.names),
        )
    if not by_id:
        raise ValueError(f"{table.label} has no sound row with an item ID")

    def joined(*chosen: int | None) -> dict[str, str]:
        parts = {item: [words_of(row[c]) for c in chosen] for item, row in by_id.items()}
        return {item: ". ".join(filter(None, texts)) for item, texts in parts.items() if any(texts)}

    names: dict[tuple[int, str], str] = {}  # an entity goes by the first of its spellings
    entities = [
        (item, names.setdefault((column, value_key(name)), f"{column}:{name.casefold()}"))
        for item, row in by_id.items()
        for column, separator in entity_columns
        for name in listed(row[column], separator)
        if not is_null(name)
    ]
    folder = Path(options.items).parent if is_path(options.items) else Path()
    paths = {item: values[0] for item, row in by_id.items() if (values := _values(row[image]))}
    return ItemTable(
        table.label,
        in_order({*by_id, *ragged}),
        None if table.ragged or blank else row_ids,
        titles=joined(title),
        texts=joined(*text_columns),
        images={
            item: path if "://" in path else str(folder / path) for item, path in paths.items()
        },
        entities=entities,
        kept={
            (table.names[column], separator): {
                item: listed(row[column], separator) for item, row in by_id.items()
            }
            for column, separator in kept_columns
        },
    )
