"""A knowledge graph's triples, and the table that links its entities to items."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmrec_fast.data.ids import canonical_id, is_null
from mmrec_fast.data.interactions import report_dropped
from mmrec_fast.data.io import columns
from mmrec_fast.data.io.formats import open_table
from mmrec_fast.data.io.sources import is_path
from mmrec_fast.data.io.tables import Reader
from mmrec_fast.data.knowledge import NamedTriples
from mmrec_fast.data.options import DataOptions

log = logging.getLogger(__name__)

_TRIPLE = {
    "head": ("head", "headid", "subject", "source", "src", "from", "h"),
    "relation": ("relation", "relationid", "predicate", "rel", "r"),
    "tail": ("tail", "tailid", "object", "target", "dst", "to", "t"),
}
_LINK = {"item": columns.ITEM, "entity": ("entity", "entityid")}


def _read_ids(
    reader: Reader, source: Any, wanted: Mapping[str, tuple[str, ...]], what: str
) -> list[list[str]]:
    """The `wanted` columns of a table, by their names. If it has no others, those whose names are
    not known are taken in order."""
    table = open_table(
        reader, source, ["1", *(name for names in wanted.values() for name in names)]
    )
    named = [columns.find(table.names, names) for names in wanted.values()]
    if None in named and len(table.names) != len(wanted):
        raise ValueError(
            f"{table.label}: expected the {len(wanted)} columns {', '.join(wanted)}, got {len(table.names)}"
        )
    others = (column for column in range(len(wanted)) if column not in named)
    cells = ", ".join(table.text(next(others) if column is None else column) for column in named)
    rows = reader.db.execute(f"SELECT {cells} {table.filled_rows()}").fetchall()
    whole, total = (
        [
            [*map(canonical_id, row)]
            for row in rows
            if all(cell and not is_null(cell) for cell in row)
        ],
        len(rows) + len(table.ragged),
    )
    log.info("Read %s %s from %s", f"{total:,}", what, table.label)
    report_dropped(total - len(whole), f"{what} without {len(wanted)} values", of=total)
    return whole


def links_source(options: DataOptions) -> Any:
    """The table that was named, or RecBole's NAME.link beside NAME.kg, or None."""
    if options.entity_links is None and is_path(options.triples):
        triples = Path(options.triples)
        if triples.suffix.lower() == ".kg" and triples.with_suffix(".link").is_file():
            return triples.with_suffix(".link")
    return options.entity_links


def read_triples(reader: Reader, options: DataOptions) -> NamedTriples:
    rows = _read_ids(reader, options.triples, _TRIPLE, "triples")
    if (links := links_source(options)) is None:
        return NamedTriples(rows)
    items_of = defaultdict(list)
    for item, entity in sorted(_read_ids(reader, links, _LINK, "links")):
        items_of[entity].append(item)
    return NamedTriples(rows, items_of)
