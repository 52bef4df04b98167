"""The result of `build_report`."""

from dataclasses import dataclass, field
from pathlib import Path

from fastmnl._utils.errors import InputError
from fastmnl._utils.files import PathLike, write_atomically
from fastmnl._utils.results import Result
from fastmnl.evaluation.result import Evaluation
from fastmnl.reports.content import Content
from fastmnl.reports.page import render_page
from fastmnl.reports.workbook import render_workbook


def check_report_path(path: PathLike) -> str:
    """Return the suffix of `path`, which determines the format."""
    if (suffix := Path(path).suffix.lower()) not in (".html", ".htm", ".xlsx"):
        raise InputError(f"cannot infer the format of {path}; end its name in .html or .xlsx")
    return suffix


@dataclass(frozen=True, eq=False, repr=False)
class Report(Result):
    """A report on a plan, the result of `build_report`. Amounts are per week.

    Attributes
    ----------
    measure : what the gain is a change of: "profit"; "sales value" if there are no costs; or "revenue" if the catalog's
        column revenue is neither.
    gain : the planned minus the current `measure`.
    interval : the confidence interval (low, high) of the gain, or None if the demand has no standard errors.
    totals : the pair (current, planned) for "units", and for "sales value", "profit" and "revenue" if known.
    weekly_customers : the traffic of all the stores.
    evaluation : the `Evaluation` of the plan.
    notes : the assumptions made about the data and the model, one string each.
    dropped_rows : the number of rows that were dropped from the catalog and the plan, by reason.

    Examples
    --------
    >>> catalog = {"item": ["Mug", "Cap"], "price": [3, 12], "cost": [2, 3], "weight": [2, 1]}
    >>> fastmnl.build_report(catalog, None, ["Cap"], weekly_customers=100).totals["profit"]
    (275.0, 450.0)
    """

    measure: str
    gain: float
    interval: tuple[float, float] | None
    totals: dict[str, tuple[float, float]] = field(repr=False, compare=False)
    weekly_customers: float = field(repr=False)
    evaluation: Evaluation = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    dropped_rows: dict[str, int] = field(repr=False, compare=False)
    _content: Content = field(repr=False, compare=False)

    def to_html(self) -> str:
        """Return the report as one self-contained HTML page."""
        return render_page(self._content)

    def save(self, path: PathLike) -> None:
        """Write the report atomically. The page lists the largest changes and stores, and the workbook all of them.

        Parameters
        ----------
        path : an .html or .xlsx file.

        Examples
        --------
        >>> report = fastmnl.build_report("examples/catalog.csv", None, ["Assam", "Matcha"], weekly_customers=500)
        >>> report.save("report.html")
        """
        content = render_workbook(self._content) if check_report_path(path) == ".xlsx" else self.to_html().encode()
        with write_atomically(path) as file:
            file.write(content)
