"""Drops the rows that overlapping exports share, since a purchase that came twice would survive its return.

Without order numbers, equal rows in two files are not enough to go by: a log that is cut into shards has
them wherever someone bought an item twice on one day. Those are scattered, whereas an overlap is a run of
dates on which one of the files has little else.
"""

from mmrec_fast.data.interactions import report_dropped
from mmrec_fast.data.io.events import QUANTITY, WEIGHT
from mmrec_fast.data.io.tables import Reader

_NEARBY_DATES = 15  # before a row's own, or after it, as far as its file goes
_LEAST_SHARED = 0.75  # of the file's rows on those dates


def drop_overlaps(reader: Reader, date: str, rating: str) -> None:
    """From the table `log`. `date` and `rating` are SQL for those values of a row, as numbers. Rows with
    no date, or in a given split, are left alone."""
    dropped = reader.value(
        f"""WITH dated AS MATERIALIZED (
            SELECT rowid AS number, part, {date} AS date, order_id IS NOT NULL AS has_order,
                hash("user", item, date, event, {QUANTITY}, {rating}, {WEIGHT}, order_id) AS key
            FROM log WHERE time IS NOT NULL AND split IS NULL
        ), copies AS (  -- a file's second copy of a row pairs with another file's second
            SELECT *, row_number() OVER (PARTITION BY key, part ORDER BY number) AS copy FROM dated
            WHERE key IN (SELECT key FROM dated GROUP BY key HAVING min(part) < max(part))
        ), shared AS MATERIALIZED (
            FROM copies QUALIFY count(*) OVER (PARTITION BY key, copy) > 1
        ), counts AS (
            SELECT part, date, count(*) AS total, count_if(number IN (SELECT number FROM shared)) AS common
            FROM dated WHERE part IN (SELECT part FROM shared) GROUP BY part, date
        ), verdicts AS (
            SELECT part, date, greatest(
                sum(common) OVER earlier / sum(total) OVER earlier,
                sum(common) OVER later / sum(total) OVER later
            ) >= {_LEAST_SHARED} AS is_in_overlap
            FROM counts
            WINDOW earlier AS (PARTITION BY part ORDER BY date ROWS {_NEARBY_DATES} PRECEDING),
                later AS (PARTITION BY part ORDER BY date DESC ROWS {_NEARBY_DATES} PRECEDING)
        )
        DELETE FROM log WHERE rowid IN (
            SELECT number FROM shared JOIN verdicts USING (part, date)
            WINDOW equal_rows AS (PARTITION BY key, copy)
            QUALIFY part > min(part) OVER equal_rows AND bool_or(has_order OR is_in_overlap) OVER equal_rows
        )"""
    )
    total = dropped + reader.value("SELECT count(*) FROM log")
    report_dropped(dropped, "rows that another of the files has too", of=total)
