"""Thresholds and priors with which the readers interpret a log or a catalog."""

from typing import NamedTuple


class AvailabilityOptions(NamedTuple):
    """Inference of stock-outs and listings from a transaction log.

    Source: every value is set by hand. bench/test_transaction_logs.py measures the revenue lost with them
    on simulated logs,
    and tests/data/logs/test_availability.py covers them.
    """

    min_negative_log_p_value: float = 4.5
    """The -log p-value above which a one-period gap is significant (p = 0.011). Longer gaps get a length penalty."""
    max_pseudo_count: float = 10.0
    """The maximum prior strength, in purchases, that a store takes from the item's sales in other stores."""
    false_discovery_rate: float = 0.1
    """The level at which the significant gaps show that a log has stock-outs."""
    min_confirmed_fraction: float = 0.25
    """The powerful test is used if the conservative one finds this fraction as many gaps, so that few are false."""
    shock_period_count: int = 7
    """The number of consecutive periods that share a demand shock: a week of daily sales."""
    iteration_count: int = 3
    """The number of alternations between estimating the sales rates and testing the gaps."""
    min_purchase_count: int = 5
    """An item with fewer purchases is treated as always available, so that one sale cannot inflate its rate."""
    min_offer_count: int = 10
    """In a log with fewer offers, sales in only one offer are no evidence that an item is rarely bought."""
    max_lumpy_fraction: float = 0.45
    """Demand is lumpy if an item sells in less than this fraction of its periods, and rarely in consecutive ones."""
    min_zero_filled_fraction: float = 0.95
    """With rows for this fraction of all (item, offer) pairs, zeros are padding and do not imply availability."""
    min_missing_sales: float = 10
    """A period without sales is missing data if its footfall predicts at least this many rows."""


class FormatDetectionOptions(NamedTuple):
    """Detection of a log's format and choice coding.

    Source: every value is set by hand, and covered by tests/data/logs/test_reader.py and test_transactions.py.
    """

    min_zeros_per_one: float = 0.2
    """The ratio of zeros to ones above which zeros are explicit. Refunds that cancel sales leave far fewer."""
    min_single_unit_rows: int = 5
    """A log with this many rows of quantity 1, and no explicit zeros, is a transaction log."""
    min_single_unit_rows_with_customers: int = 30
    """The same threshold for a log with customer counts, which rarely consists of order lines."""
    min_single_line_fraction: float = 0.4
    """Groups of rows are baskets if more than this fraction of them have one row."""
    min_rows_per_cell: float = 1.05
    """Rows may be order lines if there are more than this many per (item, offer) pair with sales."""
    max_line_quantity: int = 3
    """Such rows are order lines if their median quantity is at most this."""
    min_duplicate_fraction: float = 0.9
    """Repeated rows are duplicates if their quantities are equal in more than this fraction of the pairs."""
    min_pattern_offer_count: int = 3
    """The number of offers in which a pattern must repeat to indicate codes or ranks."""
    min_rating_offer_count: int = 10
    """The number of offers without a zero that indicates ratings."""
    max_rating: int = 10
    """The largest value of a rating scale."""
    min_unchosen_fraction: float = 0.5
    """Orders are choice sets if at least this fraction of their rows are zeros, as with one choice from two items."""
    min_period_column_count: int = 3
    """This many column names that differ only in their numbers indicate a table with a column per period."""


class ColumnRoleOptions(NamedTuple):
    """The evidence that a column without a role could change the result.

    Source: every value is set by hand, and covered by tests/data/logs/test_relevance.py and test_layouts.py.
    """

    max_p_value: float = 1e-5
    """The significance level of each test. It is small because a false positive stops a pipeline."""
    min_distance: float = 0.02
    """The total variation distance from independence above which a column is associated with the items."""
    min_split_fraction: float = 0.1
    """A column splits cells if it differs within them at least this often, relative to an independent column."""
    max_key_repeats: float = 0.1
    """A column is a key if it repeats within cells at most this often, relative to an independent column."""
    min_coverage: float = 0.05
    """A cell has at least this fraction of the values of a key. It has far fewer of the buyers."""
    complete_coverage: float = 0.4
    """With this fraction, a column is a key even in a log that is too short for significance."""
    max_status_count: int = 30
    """A status or a currency has at most this many distinct values."""
    max_line_quantity: int = 24
    """The largest median of a column that may be the quantity of order lines."""
    min_constant_fraction: float = 0.9
    """A quantity may be a pack size if it is 1, or the item's first value, in this fraction of the rows."""
    min_panel_density: float = 0.3
    """Aggregated sales have rows for at least this fraction of the (item, offer) pairs."""


class LineTotalOptions(NamedTuple):
    """The divisibility test for line totals. A unit price is divisible by a quantity q with probability about 1 / q.

    Source: both values are set by hand, and covered by tests/data/logs/test_amounts.py.
    """

    min_inverse_p_value: float = 1e4
    """Divisibility of all rows is significant if 1 / p is at least this."""
    min_unit_price: float = 0.2
    """The smallest plausible unit price."""


class PeriodOptions(NamedTuple):
    """Time windows of a transaction log. Source: every value is set by hand."""

    recent_day_count: int = 28
    """The days at the end of a dated log that define the current assortment and features."""
    recent_period_count: int = 4
    """The same window, if the periods are not dates."""
    undated_block_count: int = 50
    """The number of blocks into which undated orders are split to estimate standard errors."""


class RegularPriceOptions(NamedTuple):
    """The estimate of an item's regular price. It follows an increase after two weeks, and a decrease after five.

    Source: every value is set by hand, and covered by tests/data/logs/test_regular_prices.py.
    """

    quantile: float = 0.75
    day_count: int = 42
    """The window of a dated log, which ends at the last price without a promotion flag."""
    min_period_count: int = 3
    """The minimum number of prices in that window, for long periods such as months."""
    period_count: int = 6
    """The number of prices in the window, if the periods are not dates."""


class SummaryRowOptions(NamedTuple):
    """The evidence that a row is a total or a mean, and not a coincidence.

    Source: every value is set by hand, and covered by tests/data/test_summary_rows.py.
    """

    max_coincidental_part_count: int = 8
    """A matching sum of more rows than this is not a coincidence."""
    max_coincidental_resolution: float = 200
    """A match among more possible values than this is not a coincidence."""
    min_distinct_subtotal_count: int = 3
    """This many distinct matching subtotals are not a coincidence."""


AVAILABILITY = AvailabilityOptions()
COLUMN_ROLES = ColumnRoleOptions()
FORMAT_DETECTION = FormatDetectionOptions()
LINE_TOTALS = LineTotalOptions()
PERIODS = PeriodOptions()
REGULAR_PRICES = RegularPriceOptions()
SUMMARY_ROWS = SummaryRowOptions()
