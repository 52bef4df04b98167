"""The options that commands share. This module imports no slow library, so that --help starts quickly."""

import inspect
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, is_dataclass
from enum import StrEnum
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from fastmnl._utils.errors import InputError


def option(name: str, help_text: str, *aliases: str, panel: str | None = None, **settings: Any) -> Any:
    """Declare an option. `name` is required, so that renaming a parameter cannot change the command line."""
    return typer.Option(name, *aliases, help=help_text, rich_help_panel=panel, **settings)


reading_option = partial(option, panel="Reading", metavar="NAME")
constraint_option = partial(option, panel="Constraints")


def format_examples(*commands: str) -> str:
    return "Examples:\n\n" + "\n\n".join(f"fastmnl {command}" for command in commands)


def split_names(values: list[str] | None) -> list[str]:
    """Return the names in a repeated or comma-separated option."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def parse_group_counts(option_name: str, entries: list[str]) -> dict[str | None, int] | None:
    """Parse entries GROUP=N and N. The key None holds the count for all other groups."""
    counts: dict[str | None, int] = {}
    for entry in entries:
        name, separator, count = entry.rpartition("=")
        if not count.strip().isdecimal():
            raise InputError(f"{option_name} is {entry!r}, but must be a whole number, or GROUP=number")
        group = name.strip() if separator else None
        if counts.setdefault(group, int(count)) != int(count):
            raise InputError(f"{option_name} is given both {counts[group]} and {entry} for the same groups")
    return counts or None


def parse_named_amounts(option_name: str, entries: list[str]) -> tuple[list[str], list[float]]:
    """Parse entries NAME=AMOUNT into the names and the amounts."""
    names = []
    amounts = []
    for entry in entries:
        name, _, amount = map(str.strip, entry.rpartition("="))
        if not name or not re.fullmatch(r"-?\d+(\.\d*)?", amount):
            raise InputError(f"{option_name} is {entry!r}, but must be a name and an amount, as in Latte=4.20")
        names.append(name)
        amounts.append(float(amount))
    return names, amounts


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each dataclass parameter of `command` with one option per field. Groups may share fields."""
    parameters = {}
    group_classes: dict[str, Any] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            group_classes[name] = parameter.annotation
        else:
            parameters[name] = parameter
    ungrouped_names = list(parameters)
    for group_class in group_classes.values():
        parameters |= inspect.signature(group_class).parameters

    @wraps(command)
    def run_command(**values: Any) -> None:
        arguments = {name: values[name] for name in ungrouped_names}
        for name, group_class in group_classes.items():
            arguments[name] = group_class(**{field.name: values[field.name] for field in fields(group_class)})
        command(**arguments)

    keyword_parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters.values()]
    run_command.__signature__ = inspect.Signature(keyword_parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return run_command


Format = StrEnum("Format", "table csv json")
Method = StrEnum("Method", "adaptive sar equal thompson ucb")

TableFile = Annotated[str, typer.Argument(help="A CSV, TSV, Excel or Parquet file, or - for standard input.")]
StateFile = Annotated[Path, typer.Argument(help="The state file of the test.", dir_okay=False)]

Capacity = Annotated[int | None, option("--capacity", "Maximum assortment size. By default, no limit.", "-k", min=0)]
TestCapacity = Annotated[int, option("--capacity", "Maximum assortment size.", "-k", min=1)]
DemandFile = Annotated[
    Path | None, option("--demand", "A demand that `fit --save` wrote, in place of FILE's own columns.")
]
NoPurchaseWeight = Annotated[float, option("--no-purchase-weight", "Preference weight of the outside option.")]
Seed = Annotated[int, option("--seed", "Random seed.", min=0)]
Rounds = Annotated[int | None, option("--rounds", "Number of planning rounds. By default 20 for adaptive.", min=1)]
ItemFeatures = Annotated[
    list[str] | None, option("--features", "Feature columns for the prior, such as brand,price.", metavar="NAMES")
]
Confidence = Annotated[float, option("--confidence", "Confidence level of the intervals.")]
Workers = Annotated[int, option("--workers", "Number of processes. It does not affect the result.", min=1, max=256)]
Force = Annotated[bool, option("--force", "Replace the file if it exists.")]
AddResults = Annotated[bool, option("--add", "Count these as new results, even if their labels were already reported.")]
CountColumn = Annotated[str | None, reading_option("--count-column", "How many times each result occurred.")]
IgnoreColumns = Annotated[
    list[str] | None, reading_option("--ignore-columns", "A column that does not affect the result. May repeat.")
]

RowFilters = Annotated[
    list[str] | None, reading_option("--where", "Row filter, with = or !=. May repeat.", metavar="NAME=X")
]

OutputFormat = Annotated[Format | None, option("--format", "Output format.", panel="Output")]


@dataclass
class OutputOptions:
    output_format: OutputFormat = None
    output_path: Annotated[
        Path | None,
        option("--output", "Write the result to a .csv, .tsv, .json, .xlsx or .parquet file.", "-o", panel="Output"),
    ] = None


@dataclass
class PlotOptions(OutputOptions):
    plot_path: Annotated[
        Path | None, option("--plot", "Plot the result to a .png, .svg or .pdf file.", panel="Output")
    ] = None


@dataclass
class FileOptions:
    schema: Annotated[
        list[str] | None,
        reading_option("--schema", "A schema file, as `inspect` saves it. Repeat for a second table.", metavar="FILE"),
    ] = None
    decimal: Annotated[
        str | None, reading_option("--decimal", "Decimal mark, . or , if ambiguous.", metavar="MARK")
    ] = None
    sheet: Annotated[str | None, reading_option("--sheet", "Worksheet, if several have the columns.")] = None
    encoding: Annotated[
        str | None, reading_option("--encoding", "Text encoding, if not UTF-8, UTF-16 or Windows-1252.")
    ] = None

    def get_keywords(self) -> dict[str, Any]:
        """Return the options that are set, as keyword arguments for the library's readers of one table."""
        keywords = {name: value for name, value in asdict(self).items() if value is not None}
        if self.schema:
            if len(self.schema) > 1:
                raise InputError(f"--schema is given {len(self.schema)} times, but only one table is read with it")
            keywords["schema"] = self.schema[0]
        return keywords


@dataclass
class TableOptions(FileOptions):
    """Options for a table that may have summary rows: a catalog, a log or a table of arms."""

    summary_rows: Annotated[
        str | None,
        reading_option("--summary-rows", "What to do with rows that may be totals or items.", metavar="drop|keep"),
    ] = None


@dataclass
class ItemOptions(TableOptions):
    """The columns that both a catalog and a log may have."""

    item_column: Annotated[str | None, reading_option("--item-column", "Item names. Default: item.")] = None
    revenue_column: Annotated[str | None, reading_option("--revenue-column", "Unit revenues. Default: revenue.")] = None
    price_column: Annotated[str | None, reading_option("--price-column", "Prices. Default: price.")] = None
    cost_column: Annotated[str | None, reading_option("--cost-column", "Unit costs. Default: cost.")] = None
    available_column: Annotated[
        str | None, reading_option("--available-column", "Availability. Default: available.")
    ] = None
    ignore_columns: IgnoreColumns = None


@dataclass
class CatalogOptions(ItemOptions):
    where: RowFilters = None
    weight_column: Annotated[str | None, reading_option("--weight-column", "Preference weights. Default: weight.")] = (
        None
    )
    utility_column: Annotated[
        str | None, reading_option("--utility-column", "Utilities; for pricing, at price 0. Default: utility.")
    ] = None
    sensitivity_column: Annotated[
        str | None, reading_option("--sensitivity-column", "Price sensitivities. Default: sensitivity.")
    ] = None


@dataclass
class LogOptions(ItemOptions):
    situation_column: Annotated[
        list[str] | None, reading_option("--situation-column", "Choice set IDs. Default: situation or offer.")
    ] = None
    chosen_column: Annotated[
        str | None, reading_option("--chosen-column", "Sales. Default: chosen or quantity.", "--quantity-column")
    ] = None
    customers_column: Annotated[
        str | None, reading_option("--customers-column", "Customer counts. Default: customers.")
    ] = None
    date_column: Annotated[
        list[str] | None, reading_option("--date-column", "Periods, or their parts: year,week. Default: date or week.")
    ] = None
    store_column: Annotated[str | None, reading_option("--store-column", "Store IDs. Default: store.")] = None
    person_column: Annotated[
        str | None, reading_option("--person-column", "Person IDs. Default: person or respondent.")
    ] = None
    sample_weight_column: Annotated[str | None, reading_option("--sample-weight-column", "Sampling weights.")] = None
    no_purchase_item: Annotated[
        str | None, reading_option("--no-purchase-item", "The item that is the outside option.")
    ] = None
    footfall: Annotated[str | None, reading_option("--footfall", "Customer counts by date.", metavar="FILE")] = None
    where: RowFilters = None
    status_column: Annotated[
        str | None, reading_option("--status-column", "Order statuses or event types. Default: status.")
    ] = None
    statuses: Annotated[
        list[str] | None,
        reading_option("--statuses", "Map a status to sale, refund or ignore. May repeat.", metavar="VALUE=MEANING"),
    ] = None
    alternatives: Annotated[
        list[str] | None,
        reading_option("--alternatives", "In wide format: the item names, in order of their numbers.", metavar="NAMES"),
    ] = None
    missing_rows: Annotated[
        str | None,
        reading_option("--missing-rows", "How to treat an item with no row in a period.", metavar="infer|zero|absent"),
    ] = None
    amounts: Annotated[
        str | None, reading_option("--amounts", "Whether amounts are per unit or row totals.", metavar="unit|total")
    ] = None
    layout: Annotated[
        str | None, reading_option("--layout", "long, wide, period_columns or item_columns.", metavar="NAME")
    ] = None
    pivot_columns: Annotated[
        list[str] | None, reading_option("--pivot-columns", "The sales columns of a pivoted table.", metavar="NAMES")
    ] = None
    date_order: Annotated[
        str | None, reading_option("--date-order", "The order of day, month and year.", metavar="dmy|mdy|ymd")
    ] = None
    time_zone: Annotated[
        str | None, reading_option("--time-zone", "Convert timestamps from UTC to this time zone.", metavar="NAME")
    ] = None

    def __post_init__(self) -> None:
        self.situation_column = split_names(self.situation_column) or None
        self.alternatives = split_names(self.alternatives) or None
        self.pivot_columns = split_names(self.pivot_columns) or None

    def get_keywords(self) -> dict[str, Any]:
        keywords = super().get_keywords()
        if self.statuses:
            keywords["statuses"] = dict(map(_parse_status, self.statuses))
        return keywords


def _parse_status(entry: str) -> tuple[str, str]:
    value, separator, meaning = entry.rpartition("=")
    if not separator:
        raise InputError(f"--statuses is {entry!r}, but must have the form Paid=sale, Return=refund or Void=ignore")
    return value.strip(), meaning.strip()


@dataclass
class ConstraintOptions:
    include: Annotated[
        list[str] | None, constraint_option("--include", "A required item. May repeat.", metavar="ITEM")
    ] = None
    exclude: Annotated[
        list[str] | None, constraint_option("--exclude", "An excluded item. May repeat.", metavar="ITEM")
    ] = None
    group_column: Annotated[
        list[str] | None, constraint_option("--group-column", "The column of group labels.", metavar="NAME")
    ] = None
    group_limit: Annotated[
        list[str] | None,
        constraint_option("--group-limit", "Maximum items per group, or GROUP=N for one group.", metavar="N"),
    ] = None

    def get_keywords(self) -> dict[str, Any]:
        """Return these options, except `exclude`, as keyword arguments for `optimize`."""
        if bool(self.group_column) != bool(self.group_limit):
            raise InputError("--group-column and --group-limit go together, but only one of them was given")
        if not self.group_column:
            return {"include": self.include}
        if len(self.group_column) > 1:
            raise InputError("--group-column is given twice, but limits can be set on only one column")
        limits = parse_group_counts("--group-limit", self.group_limit or [])
        return {"include": self.include, "groups": self.group_column[0], "group_limits": limits}
