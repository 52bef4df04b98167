"""fastmnl bandit"""

import json
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import numpy as np

import fastmnl
from fastmnl.cli import options as o
from fastmnl.cli.diagnostics import report_diagnostics, report_note
lazy from fastmnl import structured
lazy from fastmnl.cli.output import Output
lazy from fastmnl.cli.targets import check_state_path
lazy from fastmnl.cli.workers import open_process_pool
lazy from fastmnl.io.state.locking import create_state_file
lazy from fastmnl.structured import Arms, Change, Policy
lazy from fastmnl.structured.arms import add_new_arms
lazy from fastmnl.structured.policies.registry import POLICIES
lazy from fastmnl.structured.sheets import has_unreported_results

app = typer.Typer(
    help="Run a multi-armed bandit over prices or other arms.",
    epilog=o.format_examples(
        "bandit new test.npz prices.csv --structure monotone",
        "bandit ask test.npz --count 100 -o pulls.csv",
        "bandit tell test.npz pulls.csv",
        "bandit status test.npz",
    ),
    no_args_is_help=True,
)

StructureName = StrEnum("StructureName", "monotone lipschitz linear concave convex dispersion")
PolicyName = StrEnum("PolicyName", "dualindex dusa ossb klucb thompson")
SolverName = StrEnum("SolverName", "auto ecos clarabel newton")
VariantName = StrEnum("VariantName", "safeguarded paper")
SolverOption = Annotated[
    SolverName | None,
    o.option(
        "--solver", "The solver of the dual programs. By default ecos for dusa, and otherwise the fastest, newton."
    ),
]
VariantOption = Annotated[
    VariantName | None, o.option("--variant", "For dusa: paper runs the published algorithm. By default safeguarded.")
]
AskTimeOption = Annotated[
    str | None, o.option("--ask-time", "With --arm: the --time of the pull's ask.", metavar="TIME")
]
_MAX_PULL_COUNT = 1_000_000


@dataclass
class ArmOptions(o.TableOptions):
    structure: Annotated[
        list[StructureName] | None,
        o.option(
            "--structure",
            "Reward structure; may repeat. lipschitz, concave and convex read the column position; dispersion, limit.",
        ),
    ] = None
    constant: Annotated[float | None, o.option("--constant", "The Lipschitz constant, per unit of position.")] = None
    features: Annotated[
        list[str] | None, o.option("--features", "For linear: the columns that the mean is linear in.", metavar="NAMES")
    ] = None

    def get_keywords(self) -> dict[str, Any]:
        return super().get_keywords() | ({"features": o.split_names(self.features)} if self.features else {})

    def read_arms(self, file: str, *, any_amount: bool = False) -> Arms:
        return structured.read_arms(file, any_amount=any_amount, **self.get_keywords())


@dataclass
class ResultOptions(o.FileOptions):
    count_column: o.CountColumn = None
    visitors_column: Annotated[
        str | None, o.reading_option("--visitors-column", "Pulls per row. Default: visitors.")
    ] = None
    conversions_column: Annotated[
        str | None, o.reading_option("--conversions-column", "Sales per row. Default: conversions.")
    ] = None
    where: o.RowFilters = None
    ignore_columns: o.IgnoreColumns = None


def _check_variant(variant: VariantName | None, policies: list[PolicyName]) -> None:
    if variant and PolicyName.dusa not in policies:
        raise fastmnl.InputError("--variant applies only to --policy dusa")


def _create_policy(
    policy: PolicyName, arms: Arms, seed: int, solver: SolverName | None, variant: VariantName | None, **options: Any
) -> Policy:
    if solver:
        options["solver"] = solver.value
    if variant and policy == PolicyName.dusa:
        options["variant"] = variant.value
    return POLICIES[policy](arms.rewards, arms.structure, seed, names=arms.names, **options)


def _parse_time(text: str | None) -> float | str | None:
    """Convert a number. The library parses any other text as a date."""
    with suppress(ValueError):
        return None if text is None else float(text)
    return text


def _check_ask_time(ask_time: str | None, arm: str | None) -> None:
    if ask_time is not None and arm is None:
        raise fastmnl.InputError("--ask-time requires --arm; a file dates its rows by the column pull or date")


def _summarize_progress(policy: Policy) -> dict[str, object]:
    best = policy.to_dict()["arm"][policy.best_arm] if policy.pulls[policy.best_arm] else None
    return {"best_arm": best, "rewards_told": int(policy.pulls.sum()), "pending": int(policy.pending.sum())}


@app.command("new", epilog=o.format_examples("bandit new test.npz ads.csv --structure lipschitz --constant 0.5"))
@o.expand_option_groups
def create_bandit(
    state: o.StateFile,
    file: o.TableFile,
    read_options: ArmOptions,
    policy: Annotated[PolicyName, o.option("--policy", "The bandit policy.")] = PolicyName.dualindex,
    any_amount: Annotated[
        bool, o.option("--any-amount", "Continuous rewards from 0 to each arm's reward, such as basket values.")
    ] = False,
    follow_demand: Annotated[
        bool | None,
        o.option("--follow-demand/--steady-demand", "Detect change points in demand. By default, only dualindex does."),
    ] = None,
    solver: SolverOption = None,
    variant: VariantOption = None,
    seed: o.Seed = 0,
    force: o.Force = False,
    output_format: o.OutputFormat = None,
) -> None:
    """Create a bandit over the arms in FILE.

    FILE has the columns arm and reward (or price): one row per arm, whose reward is that value or 0, or else one row
    per outcome of each arm.
    """
    _check_variant(variant, [policy])
    check_state_path(state, [file])
    arms = read_options.read_arms(file, any_amount=any_amount)
    create_state_file(
        _create_policy(policy, arms, seed, solver, variant, follow_demand=follow_demand), state, force=force
    )
    Output(output_format).write({}, {"arms": len(arms.names), "policy": policy})


@app.command("ask", epilog=o.format_examples("bandit ask test.npz --count 100 -o pulls.csv"))
@o.expand_option_groups
def ask_pulls(
    state: o.StateFile,
    output: o.OutputOptions,
    count: Annotated[int, o.option("--count", "Number of pulls to plan.", min=1, max=_MAX_PULL_COUNT)] = 1,
    time: Annotated[
        str | None,
        o.option(
            "--time",
            "The time of the ask: a number, or a date such as 2026-03-01, or 2026-03-01T09:30.",
            metavar="TIME",
        ),
    ] = None,
) -> None:
    """Write the next arms to pull, with a column for their rewards. They count as pending until they are reported.

    Overwriting an earlier sheet cancels its blank pulls.
    """
    writer = Output(**vars(output), inputs=[state], is_pipeable=True)
    with fastmnl.updating(Policy, state) as policy:
        writer.check_sheet_overwrite(lambda path: has_unreported_results(policy, path))
        canceled_count = _cancel_overwritten_pulls(policy, output.output_path)
        if canceled_count:
            report_note(f"{canceled_count:,} blank pulls on the earlier {output.output_path} are no longer pending")
        sheet = structured.ask_sheet(policy, count, time=_parse_time(time))
        # The state is saved after this, so a sheet that cannot be written leaves nothing pending.
        writer.write(sheet, {"arms": sheet["arm"]})
        sys.stdout.flush()


def _cancel_overwritten_pulls(policy: Policy, path: Path | None) -> int:
    """Cancel the pending pulls in `path` before it is overwritten. Return 0 if it is not a sheet."""
    if path and path.is_file():
        with suppress(fastmnl.FastmnlError):
            return structured.cancel_sheet(policy, _read_json_sheet(path) or path)
    return 0


def _read_json_sheet(path: Path) -> dict[str, list[Any]] | None:
    """Read the sheet that `ask --format json` wrote, or return None for any other content."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        rows = json.loads(path.read_bytes())["rows"]
        return {column: [row[column] for row in rows] for column in ("pull", "arm")}
    return None


@app.command(
    "tell", epilog=o.format_examples("bandit tell test.npz pulls.csv", "bandit tell test.npz --arm mid --reward 0")
)
@o.expand_option_groups
def tell_results(
    state: o.StateFile,
    read_options: ResultOptions,
    file: Annotated[
        str | None, typer.Argument(help="A table with the columns arm and reward, or arm, visitors and conversions.")
    ] = None,
    arm: Annotated[str | None, o.option("--arm", "Instead of a file: the pulled arm.")] = None,
    reward: Annotated[float | None, o.option("--reward", "The observed reward of --arm.")] = None,
    ask_time: AskTimeOption = None,
    add: o.AddResults = False,
    correct: Annotated[bool, o.option("--correct", "Replace the rewards reported for these pulls or dates.")] = False,
    output_format: o.OutputFormat = None,
) -> None:
    """Report rewards. Each pull is counted once, in the period of its ask.

    Without the column pull, a column date gives the day of the ask, and each day of overlapping files counts once.
    """
    if (arm is None) != (reward is None) or (file is None) == (arm is None):
        raise fastmnl.InputError("give either a file, or --arm and --reward")
    if file is None and (add or correct or read_options.get_keywords()):
        raise fastmnl.InputError("--add, --correct and the reading options require a file, not --arm")
    _check_ask_time(ask_time, arm)
    with fastmnl.updating(Policy, state) as policy:
        if arm is not None:
            policy.names = policy.to_dict()["arm"]
            policy.tell(arm, reward, ask_time=_parse_time(ask_time))
            report_counts = fastmnl.Told(counted=1, told_before=0)
        elif file is not None:
            report_counts = structured.tell_sheet(policy, file, add=add, correct=correct, **read_options.get_keywords())
    report_diagnostics(report_counts)
    summary = {"rows_counted": report_counts.counted, "told_before": report_counts.told_before}
    Output(output_format).write({}, summary | _summarize_progress(policy))


@app.command(
    "untell",
    epilog=o.format_examples("bandit untell test.npz pulls.csv", "bandit untell test.npz --arm mid --reward 6"),
)
@o.expand_option_groups
def untell_results(
    state: o.StateFile,
    read_options: ResultOptions,
    file: Annotated[str | None, typer.Argument(help="The table to retract. By default, the last one.")] = None,
    arm: Annotated[
        str | None, o.option("--arm", "Instead of a file: the arm of one result reported with --arm.")
    ] = None,
    reward: Annotated[float | None, o.option("--reward", "The reward that was reported for --arm.")] = None,
    ask_time: AskTimeOption = None,
    output_format: o.OutputFormat = None,
) -> None:
    """Retract reported rewards."""
    if (arm is None) != (reward is None) or (arm is not None and (file or read_options.get_keywords())):
        raise fastmnl.InputError("give either a file, or --arm and --reward, or neither")
    _check_ask_time(ask_time, arm)
    with fastmnl.updating(Policy, state) as policy:
        if arm is None:
            retracted_count = structured.untell_sheet(policy, file, **read_options.get_keywords())
        else:
            policy.names = policy.to_dict()["arm"]
            policy.take_back(arm, reward, ask_time=_parse_time(ask_time))
            retracted_count = 1
    Output(output_format).write({}, {"rows_taken_back": retracted_count, **_summarize_progress(policy)})


@app.command("update", epilog=o.format_examples("bandit update test.npz --add-arm '9 a month=9' --pause '20 a month'"))
@o.expand_option_groups
def update_bandit(
    state: o.StateFile,
    read_options: ArmOptions,
    add_arm: Annotated[
        list[str] | None, o.option("--add-arm", "A new arm and its reward per sale.", metavar="ARM=REWARD")
    ] = None,
    arms: Annotated[
        str | None,
        o.option(
            "--arms",
            "A table as for new, whose new arms are added. With --structure, it lists them all.",
            metavar="FILE",
        ),
    ] = None,
    pause: Annotated[
        list[str] | None, o.option("--pause", "An arm to disable. Its data are kept.", metavar="ARM")
    ] = None,
    restore: Annotated[list[str] | None, o.option("--restore", "An arm to enable again.", metavar="ARM")] = None,
    cancel_pending: Annotated[bool, o.option("--cancel-pending", "Cancel all pending pulls.")] = False,
    output_format: o.OutputFormat = None,
) -> None:
    """Add, pause or restore arms during a test."""
    if not (add_arm or arms or pause or restore or cancel_pending):
        raise fastmnl.InputError("give --add-arm, --arms, --pause, --restore or --cancel-pending")
    if arms is None and read_options.get_keywords():
        raise fastmnl.InputError("--structure and the reading options require --arms")
    if set(pause or ()) & set(restore or ()):
        raise fastmnl.InputError("an arm is given to both --pause and --restore")
    with fastmnl.updating(Policy, state) as policy:
        policy.names = policy.to_dict()["arm"]
        if arms is not None:
            add_new_arms(policy, arms, **read_options.get_keywords())
        for name, reward in zip(*o.parse_named_amounts("--add-arm", add_arm or []), strict=True):
            add_new_arms(policy, {"arm": [name], "reward": [reward]})
        if restore:
            policy.restore(restore)
        if pause:
            policy.pause(pause)
        if cancel_pending:
            structured.cancel_sheet(policy)
    Output(output_format).write(
        {}, {"arms": len(policy.rewards), "paused": policy.paused.size, **_summarize_progress(policy)}
    )


@app.command("status", epilog=o.format_examples("bandit status test.npz --plot means.png"))
@o.expand_option_groups
def show_status(state: o.StateFile, output: o.PlotOptions, confidence: o.Confidence = 0.95) -> None:
    """Show each arm's mean and confidence interval, the arms not yet eliminated, and a bound on the simple regret.

    The intervals are anytime-valid, so repeated checks are safe. The plot shows the means with those intervals.
    """
    writer = Output(**vars(output), inputs=[state])
    policy = Policy.load(state)
    result = policy.result(confidence)
    writer.write_plot(result.plot)
    columns = result.to_dict()
    summary = _summarize_progress(policy) | {
        "in_doubt": [columns["arm"][arm] for arm in result.in_doubt],
        "stopping_cost": result.stopping_cost,
        "changes": [asdict(change) for change in result.changes],
        "demand": _describe_change_points(result.changes),
        "structure_contradicted": policy.contradicted,
        "solver": result.solver,
        "solver_failures": len(policy.failures),
    }
    writer.write(columns, summary)


def _describe_change_points(changes: list[Change]) -> str:
    if not changes:
        return "no change noticed"
    last = changes[-1]
    earlier = f", the last of {len(changes)} changes" if len(changes) > 1 else ""
    return f"new {last.kind} after {last.after:,} rewards (sales {last.level - 1:+.0%}){earlier}"


@app.command("bound", epilog=o.format_examples("bandit bound prices.csv --structure monotone"))
@o.expand_option_groups
def compute_lower_bound(
    file: o.TableFile, output: o.OutputOptions, read_options: ArmOptions, solver: SolverOption = None
) -> None:
    """Compute the regret lower bound, per unit of log T. FILE is as for `new`, with a column probability."""
    writer = Output(**vars(output), inputs=[file])
    arms = structured.read_arms(file, **read_options.get_keywords())
    options: dict[str, Any] = {"solver": solver.value} if solver else {}
    result = structured.lower_bound(arms.probabilities, arms.rewards, arms.structure, names=arms.names, **options)
    if result.status != "optimal":
        raise fastmnl.SolverError(
            f"the regret lower bound could not be certified; it lies between {result.lower:g} and {result.upper:g}"
        )
    summary = {"value": result.value, "gap": result.gap, "status": result.status, "solver": result.solver}
    writer.write(result.to_dict(), summary)


@app.command(
    "simulate",
    epilog=o.format_examples("bandit simulate prices.csv --structure monotone --horizon 50000 --plot regret.png"),
)
@o.expand_option_groups
def simulate_policies(
    file: o.TableFile,
    output: o.PlotOptions,
    read_options: ArmOptions,
    horizon: Annotated[int, o.option("--horizon", "Rounds per replication.", min=1)] = 10_000,
    policy: Annotated[
        list[PolicyName] | None, o.option("--policy", "By default dualindex and thompson. Repeat to compare.")
    ] = None,
    runs: Annotated[int, o.option("--runs", "Replications per policy.", min=1)] = 20,
    solver: SolverOption = None,
    variant: VariantOption = None,
    seed: o.Seed = 0,
    workers: o.Workers = 1,
) -> None:
    """Compare the regret of policies. FILE is as for `bound`. The plot shows regret against rounds."""
    writer = Output(**vars(output), inputs=[file])
    arms = read_options.read_arms(file)
    results: dict[str, Any] = {}
    policies = policy or [PolicyName.dualindex, PolicyName.thompson]
    _check_variant(variant, policies)
    with open_process_pool(workers) as executor:
        for name in policies:
            initial_policy = _create_policy(name, arms, seed, solver, variant)
            results[name] = structured.simulate_many(initial_policy, arms.probabilities, horizon, runs, seed, executor)
    writer.write_plot(lambda path: fastmnl.plots.plot_regrets({"Regret": results}, path))
    regrets = np.array([[run.regret for run in policy_runs] for policy_runs in results.values()])
    low, high = np.percentile(regrets, [10, 90], axis=1)
    columns = {"policy": [*map(str, results)], "regret": regrets.mean(axis=1), "p10": low, "p90": high}
    columns["solver"] = [runs[0].solver for runs in results.values()]
    writer.write(columns, {"horizon": horizon, "runs": runs})
