"""The constants of reports."""

from typing import NamedTuple


class ReportOptions(NamedTuple):
    """Source: every value is set by hand. They affect the wording, the page's size and the traffic."""

    limit_tolerance: float = 0.03
    """A price is at a limit if it is within this fraction of it, which allows for a grid of prices."""
    total_tolerance: float = 0.005
    """The same for a rule on the total volume or margin."""
    flat_slope: float = 0.05
    """A price is near its optimum if a change of 1% adds less than this percentage of the item's sales value."""
    traffic_window: float = 91.0
    """The number of days at the end of a log over which its traffic is averaged."""
    max_bar_count: int = 12
    max_change_count: int = 25
    max_store_count: int = 20


REPORT = ReportOptions()
