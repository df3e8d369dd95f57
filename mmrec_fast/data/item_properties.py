"""Refuses a rating or a quantity that describes the item and not the row.

A log that was joined with the catalogue often has each item's average rating, or its stock, under the
same heading as a user's rating or an ordered quantity would have. Read as those, they would take
every like from the items that are rated low or sold out.
"""

import numpy as np

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.interactions import Interactions
from mmrec_fast.data.likes import like_threshold
from mmrec_fast.data.options import DataOptions

# If chance would have made this many rows differ from their item's, it is no chance that none does.
_LEAST_EXPECTED_DIFFERENCES = 20


def _is_item_property(rows: Interactions, values: np.ndarray, fewest_values: int) -> bool:
    filled = np.isfinite(values)
    items, values = rows.items[filled], values[filled]
    of_item = np.full(len(rows.item_ids), np.nan, values.dtype)
    of_item[items] = values
    known = of_item[~np.isnan(of_item)]
    if (of_item[items] != values).any() or len(np.unique(known)) < fewest_values:
        return False
    # One user's rows for an item would agree anyway, so they count once.
    _, distinct = np.unique(rows.pair_keys()[filled], return_index=True)
    shares = np.unique(values[distinct], return_counts=True)[1] / len(distinct)
    comparisons = len(distinct) - len(known)
    expected_differences = comparisons * (1 - np.square(shares).sum())
    return bool(expected_differences >= _LEAST_EXPECTED_DIFFERENCES)


def _refusal(role: str, likely_meaning: str) -> ValueError:
    flag = f"{role}_column"
    return ValueError(
        f"the {role} is the same in all of an item's rows, so it looks like the item's {likely_meaning}. "
        f"If it is, pass {option(flag, 'none')}. If it is each row's own {role}, name its column with "
        f"{option(flag)}."
    )


def require_no_item_properties(rows: Interactions, options: DataOptions) -> None:
    """Only for a column that the options do not name, and that would change the likes."""
    ratings, quantities = rows.ratings, rows.quantities
    if (
        ratings is not None
        and options.rating_column is None
        and options.min_rating is None
        and _is_item_property(rows, ratings, fewest_values=2)
        and (options.protocol == "ratings" or (ratings < like_threshold(rows, options)).any())
    ):
        raise _refusal("rating", "average")
    # With two values, it may be a 1 in every purchase and a -1 in every row of a voucher.
    if (
        quantities is not None
        and options.quantity_column is None
        and not rows.is_positive().all()
        and _is_item_property(rows, quantities, fewest_values=3)
    ):
        raise _refusal("quantity", "stock")
