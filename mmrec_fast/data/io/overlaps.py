"""Drops the rows that overlapping exports share, since a purchase that came twice would survive its return.

Without order numbers, equal rows in two files are not enough to go by: a log that is cut into shards has
them wherever someone bought an item twice on one day. Exports that overlap do so for a stretch of time,
in which they share most rows.
"""

from mmrec_fast.data.interactions import report_dropped
from mmrec_fast.data.io.events import QUANTITY, WEIGHT
from mmrec_fast.data.io.tables import Reader

_LEAST_SHARED = 0.5  # of the rows in that stretch


def drop_overlaps(reader: Reader, date: str, rating: str) -> None:
    """From the table `log`. `date` and `rating` are SQL for those values of a row, as numbers. Rows with
    no date, or in a given split, are left alone."""
    dropped = reader.value(
        f"""WITH dated AS MATERIALIZED (
            SELECT rowid AS number, part, {date} AS date, order_id IS NOT NULL AS has_order,
                hash("user", item, date, event, {QUANTITY}, {rating}, {WEIGHT}, order_id) AS key
            FROM log WHERE time IS NOT NULL AND split IS NULL
        ), middles AS (  -- which order the files, whatever stray dates they hold
            SELECT part, median(date) AS middle FROM dated GROUP BY part
        ), copies AS (
            SELECT *, row_number() OVER (PARTITION BY key, part ORDER BY number) AS copy FROM dated
            WHERE key IN (SELECT key FROM dated GROUP BY key HAVING min(part) < max(part))
        ), repeated AS MATERIALIZED (  -- the rows that an earlier file has too
            FROM copies JOIN middles USING (part)
            QUALIFY row_number() OVER (PARTITION BY key, copy ORDER BY middle, part) > 1
        ), stretches AS MATERIALIZED (  -- from a file's first repeated row to its last
            SELECT part, min(date) AS start, max(date) AS finish, count(*) AS shared
            FROM repeated GROUP BY ALL
        ), running AS MATERIALIZED (
            SELECT date, count(*) AS on_date, sum(count(*)) OVER (ORDER BY date) AS so_far FROM dated
            WHERE date <= (SELECT max(finish) FROM stretches) GROUP BY date
        ), sizes AS (  -- of each stretch: in its own file, and in the whole log
            SELECT part, shared, own, last.so_far - first.so_far + first.on_date AS whole
            FROM stretches
            JOIN (
                SELECT part, count(*) AS own FROM dated JOIN stretches USING (part)
                WHERE date BETWEEN start AND finish GROUP BY part
            ) USING (part)
            JOIN running AS first ON first.date = start
            JOIN running AS last ON last.date = finish
        )
        DELETE FROM log WHERE rowid IN (
            SELECT number FROM repeated JOIN sizes USING (part)
            WHERE has_order OR shared >= {_LEAST_SHARED} * least(own, whole - own)
        )"""
    )
    total = dropped + reader.value("SELECT count(*) FROM log")
    report_dropped(dropped, "rows that another of the files has too", of=total)
