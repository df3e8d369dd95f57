"""The item table: one row per item, with its title and raw content."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmrec_fast.data.interactions import in_order, report_dropped
from mmrec_fast.data.io import columns
from mmrec_fast.data.io.formats import open_table
from mmrec_fast.data.io.tables import Reader, Table, quoted
from mmrec_fast.data.options import DataOptions

log = logging.getLogger(__name__)

_TRIPLE = (
    ("head", "headid", "subject"),
    ("relation", "relationid", "predicate"),
    ("tail", "tailid", "object"),
)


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


def id_names(options: DataOptions) -> list[str]:
    """The names that an item's ID may go by, best first. A bare "id" is often just a row number."""
    own = [name for name in [options.item_column] if name and not name.isdigit()]
    return [*own, *columns.ITEM, "id"]


def id_column(table: Table, given: str | None, options: DataOptions) -> int:
    return table.find(
        "item ID", "--item-id", given, id_names(options) if table.has_header else ["1"]
    )


def _entity_column(table: Table, spec: str) -> tuple[int, str]:
    """The column and the separator, or "", of COLUMN[:SEPARATOR]. A name may itself hold a colon."""
    whole = [name for name in table.names if f"{spec}:".startswith(f"{name}:")]
    name = max(whole, key=len, default=spec.partition(":")[0])
    return table.find("entity", "--entity", name, ()), spec[len(name) + 1 :]


def read_triples(reader: Reader, source: Any) -> list[tuple[str, str]]:
    """Each end of a triple has the other, under their relation, as an entity. Only items' ends count."""
    table = open_table(reader, source, ["1", *(name for names in _TRIPLE for name in names)])
    if len(table.names) != 3:
        raise ValueError(
            f"{table.label}: expected the three columns head, relation and tail, got {len(table.names)}"
        )
    named = [columns.find(table.names, names) for names in _TRIPLE]
    cells = ", ".join(map(table.text, range(3) if None in named else named))
    rows = reader.db.execute(f"SELECT {cells} {table.filled_rows()}").fetchall()
    whole = [row for row in rows if all(row)]
    log.info("Read %s triples from %s", f"{len(rows) + len(table.ragged):,}", table.label)
    report_dropped(len(rows) + len(table.ragged) - len(whole), "triples without three values")
    return [
        pair for head, r, tail in whole for pair in ((head, f"{r}>{tail}"), (tail, f"{r}<{head}"))
    ]


def read_items(reader: Reader, options: DataOptions) -> ItemTable:
    named = [options.item_id, options.title, options.image, *options.text]
    named += [spec.partition(":")[0] for spec in options.entity]
    table = open_table(reader, options.items, [*named, *id_names(options), *columns.TITLE])
    key = id_column(table, options.item_id, options)
    title = columns.find(table.names, columns.TITLE)
    if options.title is not None:
        title = table.find("title", "--title", options.title, ())
    image = None if options.image is None else table.find("image", "--image", options.image, ())
    text = [table.text(table.find("text", "--text", name, ())) for name in options.text]
    joined = f"concat_ws('. ', {', '.join(text)})" if text else "''"
    kinds = [_entity_column(table, spec) for spec in options.entity]
    wanted = (key, title, image, *(column for column, _ in kinds))
    cells = ", ".join(f"coalesce({table.text(column)}, '')" for column in wanted)
    rows = reader.db.execute(f"SELECT {cells}, {joined} {table.filled_rows()}").fetchall()
    log.info(
        "Read %s rows from %s: item = %s",
        f"{len(rows) + len(table.ragged):,}",
        table.label,
        quoted(table.names[key]),
    )

    # Of an ID's rows the fullest is kept, whatever their order.
    by_id = {
        row[0]: row for row in sorted(rows, key=lambda row: (sum(map(len, row)), row)) if row[0]
    }
    row_ids = [row[0] for row in rows]
    blank = row_ids.count("")
    report_dropped(blank, "item rows with a blank ID")
    report_dropped(len(rows) - blank - len(by_id), "item rows that repeat an ID")
    # In a ragged row only the first cell is surely in its column.
    ragged = [first for _, first in table.ragged if first] if key == 0 else []
    if table.ragged:
        log.info(
            "Left the attributes of %s ragged item rows blank: like line %s, they do not have %d cells",
            f"{len(table.ragged):,}",
            f"{table.ragged[0][0]:,}",
            len(table.names),
        )
    if not by_id:
        raise ValueError(f"{table.label} has no sound row with an item ID")
    titles, images, texts = (
        {item: row[n] for item, row in by_id.items() if row[n]} for n in (1, 2, -1)
    )
    entities = [
        (item, f"{column}:{name.strip().casefold()}")
        for item, row in by_id.items()
        for (column, separator), cell in zip(kinds, row[3:-1], strict=True)
        for name in (cell.split(separator) if separator else [cell])
        if name.strip()
    ]
    folder = Path(options.items).parent if isinstance(options.items, str | os.PathLike) else Path()
    return ItemTable(
        table.label,
        in_order({*by_id, *ragged}),
        None if table.ragged or blank else row_ids,
        titles,
        texts,
        {item: path if "://" in path else str(folder / path) for item, path in images.items()},
        entities,
    )
