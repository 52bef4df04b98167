"""Recognize the columns of a log that mark promotions."""

import re
from contextlib import suppress
from typing import Protocol

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import TableError
from fastmnl.data.row_view import RowView
from fastmnl.io.columns import normalize_column_name

_PROMOTION_NAME = re.compile(
    r"((is|in|on|has|was)_?)?"
    r"(deals?|feat|feature|featured|disp|display|displayed|promo|promotions?|promoted|promotional|coupons?|flyer|flier"
    r"|circular|leaflet|mailer|ads?|advert|advertised|advertising|end_?cap|tpr|special|(?<=on)sale|(?<=on_)(sale|offer)"
    r"|discounted|aktion|werbung)"
    r"(_?(\d+|flag|indicator|ind|dummy|active|yn|tv|radio|web|online|print|email|display|feature))*"
)
"""A whole name must match: in promo_units or coupon_amount, the last word makes the column an outcome."""


class _Log(Protocol):
    @property
    def rows(self) -> RowView: ...


def find_promotion_columns(log: _Log) -> list[str]:
    """Return the names of the numeric or boolean columns of a `SalesLog` that mark promotions.

    A column qualifies by its name, and by values from 0 to 1 that are not all equal: a flag, or the fraction of stores.
    Larger values are amounts or counts, such as redeemed coupons, which the sales determine.
    """
    table = log.rows.table
    names = []
    for position, name in enumerate(table.column_names):
        if is_promotion_name(name) and name not in table.ignored_names and log.rows.get_role(position) is None:
            # Other text, such as the name of a campaign, is not a flag.
            with suppress(TableError):
                values = table.read_quantities(position, blank=0)
                if values.min() < values.max() <= 1:
                    names.append(name)
    return names


def is_promotion_name(name: str) -> bool:
    return _PROMOTION_NAME.fullmatch(normalize_column_name(name)) is not None


def read_promotions(rows: RowView, name: str) -> FloatArray:
    """Read a promotion column of a log's entries or a catalog's rows. Yes is 1, and no or a blank is 0."""
    position = rows.require_column(name)
    try:
        return rows.read_numbers(position)
    except TableError:
        values, table_rows = rows.table.read_quantities(position, blank=0), rows.get_table_rows()
        return values if table_rows is None else values[table_rows]
