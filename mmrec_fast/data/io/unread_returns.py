"""Refuses a log whose returns show only in a column that is not used, since they would be likes."""

from collections.abc import Mapping

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.io import columns
from mmrec_fast.data.io.events import is_return
from mmrec_fast.data.io.tables import Reader, Table, quoted
from mmrec_fast.data.options import DataOptions

_MOST_STATUSES = 30
_SURELY_FEW = 3
_SAMPLE_ROWS = 1000


def _few_values(reader: Reader, chosen: list[int], rows: str) -> dict[int, list[str]]:
    """Those of the columns that have few values, with the values. In a short file they must recur too,
    as free text does not. One query serves all the columns, since it may have to parse the whole file."""
    cells = ", ".join(f"c{column}::VARCHAR" for column in chosen)
    query = f"""SELECT place, list(cell) FROM (
            SELECT place, cell, count(*) AS copies
            FROM (SELECT unnest({chosen}) AS place, unnest([{cells}]) AS cell FROM {rows}) GROUP BY ALL
        ) GROUP BY place
        HAVING count(*) <= least({_MOST_STATUSES}, greatest({_SURELY_FEW}, sum(copies) / 2)) ORDER BY place"""
    return dict(reader.db.execute(query).fetchall()) if chosen else {}


def _status_columns(reader: Reader, table: Table, unused: list[int]) -> list[int]:
    """Statuses may have any heading. They show by being few, with a return among them."""
    texts = [column for column in unused if table.types[column].startswith(("VARCHAR", "ENUM"))]
    likely = _few_values(reader, texts, f"(FROM {table.relation} LIMIT {_SAMPLE_ROWS})")
    return [
        column
        for column, cells in _few_values(reader, [*likely], table.relation).items()
        if any(map(is_return, filter(None, cells)))
    ]


def _unread_return(
    reader: Reader, table: Table, roles: Mapping[str, int], role: str, column: int
) -> str | None:
    """A cell of this column that shows a return where the log's event and quantity show none."""
    cell, event = table.text(column), table.text(roles.get("event"))
    rows = reader.db.execute(
        f"""SELECT DISTINCT {cell} AS cell, {event} FROM {table.relation}
        WHERE prefix(cell, '{"-" if role == "quantity" else ""}') AND cell <> '-'
            AND prefix({table.text(roles.get("quantity"))}, '-') IS NOT TRUE"""
    ).fetchall()
    unread = (cell for cell, event in rows if not is_return(event or ""))
    return min((cell for cell in unread if role == "quantity" or is_return(cell)), default=None)


def require_no_unread_returns(
    reader: Reader, table: Table, roles: Mapping[str, int], options: DataOptions
) -> None:
    """A role whose column the options name is not in doubt."""
    if not table.has_header:
        return
    unused = [column for column in range(len(table.names)) if column not in roles.values()]
    suspects = []
    if options.event_column is None:
        suspects += [("event", column) for column in _status_columns(reader, table, unused)]
    if options.quantity_column is None:
        named = columns.find_all(table.names, columns.QUANTITY)
        suspects += [("quantity", column) for column in named if column in unused]
    for role, column in suspects:
        if cell := _unread_return(reader, table, roles, role, column):
            name, flag = table.names[column], f"{role}_column"
            present = table.names[roles[role]] if role in roles else "none"
            raise ValueError(
                f"{table.label}: column {quoted(name)} holds {quoted(cell)} in rows that would count "
                f"as purchases. Pass {option(flag, name)}, or {option(flag, present)} if they should."
            )
