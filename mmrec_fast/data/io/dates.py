"""Dates as people write them. Only their order matters, so numbers of any unit are left as they are."""

from duckdb import DuckDBPyConnection, Error

from mmrec_fast.data.io.tables import quoted

_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f", " %H:%M:%S%z")
_NAMED = (
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d-%b-%y",
    "%d-%b-%Y",
    "%Y.%m.%d",
    "%Y/%m/%d",
    "%Y-%m-%d",
)
_DAY_FIRST = ("%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y", "%d.%m.%y", "%d.%m.%Y")
_MONTH_FIRST = ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y")

_NUMBER = "try_cast(replace(time, ',', '.') AS DOUBLE)"
# DuckDB's cast wants seconds before an offset, and no space.
_TIDIED = r"""regexp_replace(
    regexp_replace(time, ' ([-+]\d\d:?\d\d)$', '\1'), '([ T]\d\d:\d\d)([-+Z])', '\1:00\2')"""
_ISO = rf"""CASE WHEN regexp_matches(time, '^\d{{4}}[-/]')
    THEN epoch(coalesce(try_cast(time AS TIMESTAMPTZ), try_cast({_TIDIED} AS TIMESTAMPTZ))) END"""
LIKE_A_DATE = r"^(\d+[-/. ]\w+[-/. ]\d+|[A-Za-z]{3,9} \d+,? \d{4})"


def _spelt(days: tuple[str, ...]) -> str:
    formats = [day + clock for clock in _CLOCKS for day in days]
    # %Y would also read the "15" of 15/03/24, as a year, which the last test turns down.
    parsed = f"epoch(try_strptime(replace(time, ',', ''), {formats}))"
    return f"coalesce({_ISO}, list_filter([{parsed}], lambda t: t > -1e10)[1])"


def _first(db: DuckDBPyConnection, table: str, condition: str) -> str | None:
    row = db.execute(
        f"SELECT time FROM {table} WHERE time IS NOT NULL AND {condition} LIMIT 1"
    ).fetchone()
    return row[0] if row else None


def time_expression(db: DuckDBPyConnection, table: str, label: str, date_format: str | None) -> str:
    """SQL that turns the text column `time` into numbers. The whole column is read in one way."""
    if date_format is not None:
        escaped = date_format.replace("'", "''")
        readings = [f"coalesce(epoch(try_strptime(time, '{escaped}')), {_ISO})"]
    else:
        readings = [_NUMBER, _ISO, _spelt(_DAY_FIRST + _NAMED), _spelt(_MONTH_FIRST + _NAMED)]
    fitting, unread = [], []
    for reading in readings:
        try:
            failure = _first(db, table, f"NOT coalesce(isfinite({reading}), false)")
        except Error as error:
            raise ValueError(
                f"--date-format {date_format}: {str(error).splitlines()[0]}"
            ) from error
        if failure is None and reading in (_NUMBER, _ISO):
            return reading
        fitting += [reading] if failure is None else []
        unread += [] if failure is None else [failure]
    if not fitting:
        stray = _first(db, table, f"coalesce({', '.join(readings)}) IS NULL")
        examples = " and ".join(map(quoted, sorted(set(unread))[:3]))
        cause = f"the dates are spelt in more than one way, such as {examples}"
        cause = f"cannot read the date {quoted(stray)}" if stray else cause
        raise ValueError(f"{label}: {cause}. Give --date-format, or --time-column none.")
    if len(fitting) == 2 and (value := _first(db, table, " <> ".join(fitting))):
        raise ValueError(
            f"{label}: the date {quoted(value)} could be day-first or month-first. "
            "Say which, as in --date-format %d/%m/%Y."
        )
    return fitting[0]
