"""A private DuckDB database, and a table in it, whose columns are read as text."""

import contextlib
import glob
import itertools
import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import duckdb
import numpy as np

from mmrec_fast._runtime.spelling import option
from mmrec_fast._runtime.termination import removed_on_termination
from mmrec_fast.data.ids import NULLS
from mmrec_fast.data.io import columns

LONGEST_LINE = 2_000_000  # characters of a text table
_BLANKS = " \t\r\n\u00a0\ufeff"


def quoted(text: str) -> str:
    """For a message: in quotes, on one line, and short."""
    return json.dumps(text if len(text) <= 60 else text[:57] + "...", ensure_ascii=False)


def text_array(texts: Sequence[str]) -> np.ndarray:
    """For `register`."""
    return np.array(texts, dtype=object)


def unless_null(cell: str, nulls: Sequence[str] = NULLS) -> str:
    """SQL for a cell of text, or NULL where `ids.is_null` holds."""
    listed = ", ".join(f"'{null}'" for null in nulls)
    is_null = f"strlen({cell}) < 10 AND lower({cell}) IN ({listed}) AND {cell} <> 'Nan'"
    return f"CASE WHEN {is_null} THEN NULL ELSE {cell} END"


def as_number(cell: str, kind: str = "DOUBLE") -> str:
    """SQL for a cell of text as a number, with a point or a comma for decimals, or else NULL."""
    return f"try_cast(replace({cell}, ',', '.') AS {kind})"


def literal(path: Path) -> str:
    """For DuckDB, which would take some paths for patterns or addresses."""
    return glob.escape(str(path.resolve()))


@dataclass
class Table:
    """`relation` names a table or view with columns c0, c1, … Without a header, they are "1", "2", …"""

    label: str
    relation: str
    names: list[str]
    types: list[str]
    has_header: bool = True
    first_column: int = 0  # 1 where pandas has written its index before columns that have no names
    is_lists: bool = False  # the file had one line per user, in LightGCN's format
    # Rows with too many or too few cells, which `relation` lacks: the line and the first cell.
    ragged: list[tuple[int, str]] = field(default_factory=list)

    def text(self, column: int | None) -> str:
        """SQL for a column as trimmed text, NULL where blank."""
        if column is None:
            return "NULL::VARCHAR"
        value = f"c{column}::VARCHAR"
        if self.types[column].endswith("]"):
            value = f"to_json(c{column})::VARCHAR"
        elif re.match("FLOAT|DOUBLE|DECIMAL", self.types[column]):  # whole-number IDs beside a gap
            value = rf"regexp_replace(nullif({value}, 'nan'), '\.0+$', '')"
        # Trimming is ten times dearer than seeing that there is nothing to trim.
        tidy = " AND ".join(f"ascii({end}) BETWEEN 33 AND 126" for end in (value, f"({value})[-1]"))
        return f"CASE WHEN {tidy} THEN {value} ELSE nullif(trim({value}, '{_BLANKS}'), '') END"

    def filled_rows(self) -> str:
        """SQL for the rows that are not wholly blank."""
        cells = ", ".join(map(self.text, range(len(self.names))))
        return f"FROM {self.relation} WHERE coalesce({cells}) IS NOT NULL"

    def find(self, role: str, option_name: str, given: str | None, usual: Sequence[str]) -> int:
        column = columns.find(self.names, usual if given is None else [given])
        if column is None:
            among = ", ".join(map(quoted, self.names[:12])) + ", …" * (len(self.names) > 12)
            among += "" if self.has_header else " (there is no header, so columns go by number)"
            missing = f"{role} column" if given is None else f"column {quoted(given)}"
            raise ValueError(
                f"{self.label}: no {missing} among {among}. Name it with {option(option_name)}."
            )
        return column


class Reader:
    """A private database, and the temporary files of the tables that are opened in it."""

    def __init__(self, db: duckdb.DuckDBPyConnection, folder: Path, encoding: str) -> None:
        self.db = db
        self.folder = folder
        self.encoding = encoding
        self.numbers = itertools.count()

    def close(self, table: Table) -> None:
        """Frees a table's memory, if it has any of its own."""
        with contextlib.suppress(duckdb.CatalogException):
            self.db.execute(f"DROP TABLE {table.relation}")

    def new_name(self) -> str:
        return f"t{next(self.numbers)}"

    def table_of(self, relation: duckdb.DuckDBPyRelation, label: str) -> Table:
        name = self.new_name()
        renamed = ", ".join(f"#{n + 1} AS c{n}" for n in range(len(relation.columns)))
        relation.project(renamed).create_view(name)
        return Table(label, name, relation.columns, [str(kind) for kind in relation.types])

    def value(self, query: str, parameters: Any = None) -> Any:
        """The value that a query gives, or None if it gives no row."""
        rows = self.db.execute(query, parameters).fetchall()  # a result left open blocks an export
        return rows[0][0] if rows else None

    def distinct(self, table: Table, column: int) -> list[str]:
        query = f"SELECT DISTINCT {table.text(column)} AS cell FROM {table.relation} WHERE cell IS NOT NULL"
        return self.db.execute(query).fetchnumpy()["cell"].tolist()

    def copy(
        self,
        lines: list[str],
        rest: TextIO,
        label: str,
        record: str = "line",
        longest: int = LONGEST_LINE,
    ) -> Path:
        """As plain UTF-8 with one kind of line end, which DuckDB's strict reader needs. It stops at a
        line, or a JSON object, that is too long, since a small compressed file can hold a huge one."""
        path, end, unended = self.folder / self.new_name(), "\n" if record == "line" else "}", 0
        with path.open("w", encoding="utf-8", newline="") as copy:
            copy.writelines(lines)
            while chunk := rest.read(1 << 18):
                unended = len(chunk) - chunk.rindex(end) if end in chunk else unended + len(chunk)
                if unended > longest:
                    raise too_long(label, record, longest)
                copy.write(chunk)
        return path


def too_long(label: str, record: str = "line", longest: int = LONGEST_LINE) -> ValueError:
    return ValueError(f"{label} has one {record} that is over the limit of {longest:,} characters")


@contextlib.contextmanager
def reading(encoding: str = "utf-8") -> Iterator[Reader]:
    with tempfile.TemporaryDirectory() as folder, removed_on_termination(Path(folder)):
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "temp_directory": str(Path(folder) / "spill"),
        }
        with duckdb.connect(config=config) as db:
            db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            # By default a DataFrame column's type is judged from 1,000 rows, and "0123" may become 123.
            db.execute(f"SET pandas_analyze_sample = {2**40}")
            try:
                yield Reader(db, Path(folder), encoding)
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # DuckDB's only sign of a Ctrl-C
                    raise KeyboardInterrupt from None
                raise
