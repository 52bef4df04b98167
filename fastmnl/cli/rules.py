"""Options for side constraints, for stability, and for the stopping criteria of a search."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import fastmnl
from fastmnl._utils.errors import InputError
from fastmnl.cli.options import CatalogOptions, ConstraintOptions, constraint_option, option, parse_group_counts
lazy from fastmnl.cli.inputs import read_assortment_table

_ARGUMENTS_KEY = "fastmnl.arguments"


class OrderedCommand(TyperCommand):
    """Records the argument order, so that a limit can be matched to the preceding column."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[_ARGUMENTS_KEY] = list(args)
        return super().parse_args(ctx, args)


@dataclass
class SearchOptions:
    gap: Annotated[
        float | None,
        option("--gap", "Relative optimality gap at which to stop. By default 0.0001.", panel="Search", min=0),
    ] = None
    work_limit: Annotated[
        float | None,
        option("--work-limit", "Deterministic work limit, in units of up to a second. By default 20.", panel="Search"),
    ] = None
    time_limit: Annotated[
        float | None,
        option("--time-limit", "Time limit, instead of the work limit.", panel="Search", metavar="SECONDS"),
    ] = None


@dataclass
class StabilityOptions:
    previous: Annotated[
        str | None,
        option("--previous", "The previous plan. By default, the current items.", panel="Stability", metavar="FILE"),
    ] = None
    max_additions: Annotated[
        int | None, option("--max-additions", "Maximum number of items to add.", panel="Stability", min=0)
    ] = None
    max_removals: Annotated[
        int | None, option("--max-removals", "Maximum number of items to remove.", panel="Stability", min=0)
    ] = None
    change_cost: Annotated[
        float | None,
        option("--change-cost", "Cost of each addition or removal, in revenue per customer.", panel="Stability", min=0),
    ] = None

    def build_stability(self, read_options: CatalogOptions) -> fastmnl.Stability | None:
        """Read the previous plan. Return None if no option is set."""
        if all(value is None for value in vars(self).values()):
            return None
        return fastmnl.Stability(
            None if self.previous is None else read_assortment_table(self.previous, read_options, ladder=True),
            max_additions=self.max_additions,
            max_removals=self.max_removals,
            change_cost=self.change_cost or 0.0,
        )


@dataclass
class RuleOptions:
    group_min: Annotated[
        list[str] | None,
        constraint_option("--group-min", "Minimum items per group, or GROUP=N for one group.", metavar="N"),
    ] = None
    space_column: Annotated[
        list[str] | None,
        constraint_option(
            "--space-column", "A column whose total is limited, such as width. May repeat.", metavar="NAME"
        ),
    ] = None
    space_limit: Annotated[
        list[float] | None, constraint_option("--space-limit", "Maximum total of that column.", metavar="TOTAL")
    ] = None
    space_min: Annotated[
        list[float] | None, constraint_option("--space-min", "Minimum total of that column.", metavar="TOTAL")
    ] = None

    def build_rules(self, constraints: ConstraintOptions, context: typer.Context) -> list[fastmnl.Rule]:
        """Build a rule for each group column and each space column."""
        argument_order = [argument.partition("=")[0] for argument in context.meta[_ARGUMENTS_KEY]]
        groups = _group_bounds_by_column(
            "group", constraints.group_column, constraints.group_limit, self.group_min, argument_order
        )
        spaces = _group_bounds_by_column("space", self.space_column, self.space_limit, self.space_min, argument_order)
        rules = [
            fastmnl.Rule(
                per=column,
                at_most=parse_group_counts("--group-limit", column_limits),
                at_least=parse_group_counts("--group-min", column_minimums),
            )
            for column, column_limits, column_minimums in groups
        ]
        for column, column_limits, column_minimums in spaces:
            if len(column_limits) > 1 or len(column_minimums) > 1:
                raise InputError(f"--space-column {column} has more than one --space-limit or --space-min")
            at_most, at_least = (totals[0] if totals else None for totals in (column_limits, column_minimums))
            rules.append(fastmnl.Rule(column, at_most=at_most, at_least=at_least, name=f"the rule on {column!r}"))
        return rules


def _group_bounds_by_column(
    kind: str,
    columns: list[str] | None,
    limits: list[Any] | None,
    minimums: list[Any] | None,
    argument_order: list[str],
) -> list[tuple[str, list[Any], list[Any]]]:
    """Return each column with its limits and its minimums."""
    column_flag = f"--{kind}-column"
    if not columns:
        if limits or minimums:
            bound_kind = "limit" if limits else "min"
            raise InputError(f"{column_flag} and --{kind}-{bound_kind} go together, but only one of them was given")
        return []
    limits_by_column = _assign_values_to_columns(
        limits or [], f"--{kind}-limit", column_flag, len(columns), argument_order
    )
    minimums_by_column = _assign_values_to_columns(
        minimums or [], f"--{kind}-min", column_flag, len(columns), argument_order
    )
    paired = list(zip(columns, limits_by_column, minimums_by_column, strict=True))
    for column, column_limits, column_minimums in paired:
        if not column_limits and not column_minimums:
            raise InputError(f"{column_flag} and --{kind}-limit or --{kind}-min go together, but {column} has neither")
    return paired


def _assign_values_to_columns(
    values: list[Any], flag: str, column_flag: str, column_count: int, argument_order: list[str]
) -> list[list[Any]]:
    """Match by position if there is one plain number per column, and otherwise to the preceding column."""
    if len(values) == column_count and not any("=" in str(value) for value in values):
        return [[value] for value in values]
    values_by_column: list[list[Any]] = [[] for _ in range(column_count)]
    indices = [index for index, argument in enumerate(argument_order) if argument == flag]
    for value, index in zip(values, indices, strict=False):
        columns_before = argument_order[:index].count(column_flag)
        values_by_column[min(max(columns_before, 1), column_count) - 1].append(value)
    return values_by_column
