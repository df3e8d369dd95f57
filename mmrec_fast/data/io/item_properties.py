"""Refuses a rating or a quantity that describes the item and not the row.

A log that was joined with the catalogue often has each item's average rating, or its stock, under the
same heading as a user's rating or an ordered quantity would have. Read as those, they would take
every like from the items that are rated low or sold out.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.interactions import Interactions
from mmrec_fast.data.io.tables import quoted
from mmrec_fast.data.likes import are_labels, like_threshold
from mmrec_fast.data.options import DataOptions

# If chance would have made this many rows differ from their item's, it is no chance that none does.
_LEAST_EXPECTED_DIFFERENCES = 20
_FEWEST_SOLD_OUT = 3  # fewer items of quantity 0 are more likely gifts


def _is_item_property(rows: Interactions, values: np.ndarray, evidence: np.ndarray) -> bool:
    """Whether each item has one value. The `evidence` rows must vary enough for that to be no chance."""
    filled = ~np.isnan(values)
    of_item = np.empty(len(rows.item_ids), values.dtype)
    of_item[rows.items[filled]] = values[filled]
    if (of_item[rows.items] != values)[filled].any():
        return False
    items, values = rows.items[evidence], values[evidence]
    if (values == values[:1]).all():
        return False
    # One user's rows for an item would agree anyway, so they count once.
    _, distinct = np.unique(rows.pair_keys()[evidence], return_index=True)
    shares = np.unique(values[distinct], return_counts=True)[1] / len(distinct)
    comparisons = len(distinct) - len(np.unique(items))
    return bool(comparisons * (1 - np.square(shares).sum()) >= _LEAST_EXPECTED_DIFFERENCES)


def _is_stock(rows: Interactions, quantities: np.ndarray) -> bool:
    if not (quantities <= 0).any():
        return False
    # A voucher may have -1 in all its rows, and a gift 0, so only the positive quantities are evidence,
    # unless the column could be a flag for "in stock".
    is_flag = (quantities == 0) | (quantities == 1)
    could_be_flags = (is_flag | np.isnan(quantities)).all()
    if could_be_flags and len(np.unique(rows.items[quantities == 0])) >= _FEWEST_SOLD_OUT:
        return _is_item_property(rows, quantities, is_flag)
    return _is_item_property(rows, quantities, quantities > 0)


def _ratings_matter(rows: Interactions, options: DataOptions) -> bool:
    assert rows.ratings is not None
    if options.protocol == "ratings":
        return True
    as_split = rows if options.split == "auto" else replace(rows, splits=None)
    return bool((rows.ratings < like_threshold(as_split, options)).any())


def require_no_item_properties(
    rows: Interactions,
    quantities: np.ndarray | None,
    headings: Mapping[str, str],
    options: DataOptions,
    label: str,
) -> None:
    """Only for a column that the options do not name, and that would change the likes. `quantities` are
    as the file has them, whatever the rows' events. `headings` are the first file's, by role."""

    def refusal(role: str, likely_meaning: str) -> ValueError:
        flag, heading = f"{role}_column", headings.get(role, role)
        return ValueError(
            f"{label}: column {quoted(heading)} is the same in all of an item's rows, so it looks like "
            f"the item's {likely_meaning}. If it is, name the right column, or pass {option(flag, 'none')}. "
            f"If it is each row's own {role}, pass {option(flag, heading)}."
        )

    if rows.ratings is not None and options.rating_column is None:
        rated = ~np.isnan(rows.ratings)
        if (
            _is_item_property(rows, rows.ratings, rated)
            and not are_labels(rows.ratings[rated])
            and _ratings_matter(rows, options)
        ):
            raise refusal("rating", "average rating")
    if quantities is not None and options.quantity_column is None and _is_stock(rows, quantities):
        raise refusal("quantity", "stock")
