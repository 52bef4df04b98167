"""Simulate a policy against known probabilities, in one run or many replications."""

import bisect
import copy
from collections import Counter
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Protocol, TypeGuard, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._jit.interrupts import defer_interrupts
from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.executors import AnyExecutor
from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import Curve, Figure, plot_curves
from fastmnl._utils.replications import run_replications
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl._utils.rng import create_generator
from fastmnl._utils.typing import Seed
from fastmnl.structured.bound.solvers import get_main_solver
from fastmnl.structured.policies.base import Policy
from fastmnl.structured.policies.registry import POLICIES
from fastmnl.structured.tables import check_probabilities, check_rewards, get_arm_labels

MAX_HORIZON = 10**11
_CHECKPOINT_COUNT = 60
_ROUNDS_PER_CALL = 2**15
"""The maximum number of rounds per kernel call, which bounds the latency of Ctrl-C."""


@runtime_checkable
class Player(Protocol):
    """The protocol that `simulate` and `simulate_many` require of a custom policy. No base class is needed.

    Optional members are `rewards`, the reward table; `names`, the arms' names; and `reseed(rng)`, through which
    `simulate_many` gives each copy an independent NumPy generator.

    Examples
    --------
    >>> class StayOnAWin:
    ...     arm = 0
    ...     def ask(self):
    ...         return self.arm
    ...     def tell(self, arm, reward):
    ...         self.arm = arm if reward else 1 - arm
    >>> structured.simulate(StayOnAWin(), [[1, 0], [0, 1]], horizon=100, rewards=[[0, 4], [0, 6]]).regret
    6.0
    """

    def ask(self) -> int:
        """Return the index of the arm to pull next."""

    def tell(self, arm: int, reward: float, /) -> None:
        """Record the reward of a pull of `arm`."""


@dataclass(frozen=True, eq=False, repr=False)
class Run(Result, Tabular):
    """The result of one simulation of a policy.

    Attributes
    ----------
    pulls : array, shape (arm_count,), the number of pulls of each arm.
    regret : the pseudo-regret: the sum over the arms of pulls times the gap to the best mean.
    conic_solves : the number of programs passed to a conic solver.
    refreshes : the number of times that the dual multipliers were recomputed.
    failures : the number of failed refreshes.
    rounds : checkpoints up to the horizon, evenly spaced on a log scale.
    regrets : the regret after each of `rounds`.
    names : the policy's names for the arms, or None.
    solver : the solver that ran on the most dual programs; None if the policy solves no programs.
    solver_counts : the number of dual programs that each solver answered, fallbacks included.

    Examples
    --------
    >>> run = structured.simulate(structured.KLUCB([[0, 1], [0, 1]]), [[1, 0], [0, 1]], horizon=100)
    >>> run
    Run(pulls=[1, 99], regret=1, conic_solves=0, refreshes=0, failures=0)
    """

    pulls: IntArray
    regret: float
    conic_solves: int
    refreshes: int
    failures: int
    rounds: IntArray = field(repr=False)
    regrets: FloatArray = field(repr=False)
    names: list[str] | None = field(default=None, repr=False, kw_only=True)
    solver: str | None = field(default=None, repr=False, kw_only=True)
    solver_counts: dict[str, int] = field(default_factory=dict, repr=False, kw_only=True)

    def to_dict(self) -> Columns:
        """Return the run as columns, with one row per arm.

        Returns
        -------
        The columns arm (its name, or else its index as text) and pulls.

        Examples
        --------
        >>> policy = structured.KLUCB([[0, 1], [0, 1]], names=["old", "new"])
        >>> structured.simulate(policy, [[1, 0], [0, 1]], horizon=100).to_dict()
        {'arm': ['old', 'new'], 'pulls': [1, 99]}
        """
        return {"arm": get_arm_labels(self.names, len(self.pulls)), "pulls": self.pulls}

    def _get_summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("regret", "conic_solves", "refreshes", "failures")}

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot the cumulative regret against the rounds.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> run = structured.simulate(structured.KLUCB([[0, 1], [0, 1]]), [[0.5, 0.5], [0.4, 0.6]], horizon=1000)
        >>> figure = run.plot("regret.png")
        """
        panels = {"Regret": {"this run": Curve(self.rounds, self.regrets)}}
        return plot_curves(path, panels, "rounds", "regret", log_x=bool(self.rounds[0] > 0))


@defer_interrupts
def simulate(
    policy: Player, probabilities: ArrayLike, horizon: int, seed: Seed = None, *, rewards: ArrayLike | None = None
) -> Run:
    """Simulate `horizon` rounds of `ask` and `tell`. A built-in policy that overrides neither runs in compiled code.

    Parameters
    ----------
    policy : any `Player`. It is updated in place.
    probabilities : array, shape (arm_count, outcome_count), the true outcome probabilities.
    horizon : the number of rounds.
    seed : the seed of the outcomes; any argument of `numpy.random.default_rng`.
    rewards : the reward table, for a policy without `rewards`. With two outcomes, the default rewards are 0 and 1.

    Returns
    -------
    A `Run`, which counts only these rounds.

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 4], [0, 6], [0, 8]], structured.MonotoneDemand())
    >>> run = structured.simulate(policy, [[0.5, 0.5], [0.55, 0.45], [0.9, 0.1]], horizon=2000, seed=0)
    >>> int(run.pulls.argmax())
    1
    """
    table, rewards, horizon = _check_inputs(policy, probabilities, rewards, horizon)
    rng = np.random.default_rng(seed)
    means = (table * rewards).sum(axis=1)
    gaps = means.max() - means
    cumulative = table.cumsum(axis=1)
    thresholds = cumulative[:, :-1] / cumulative[:, -1:]
    play = policy._simulate_rounds if _is_built_in(policy) else partial(_simulate_in_python, policy, rewards)
    work_before, counts_before = _get_work_counts(policy)

    rounds = np.unique(np.rint(np.geomspace(1, max(horizon, 1), _CHECKPOINT_COUNT)).astype(np.int64).clip(max=horizon))
    rounds[-1] = horizon  # exact, despite the rounding in geomspace
    regrets = np.zeros(rounds.size)
    pulls = np.zeros(len(table), np.int64)
    played_count = 0
    for checkpoint, end_round in enumerate(rounds.tolist()):
        while played_count < end_round:
            draws = rng.random(min(end_round - played_count, _ROUNDS_PER_CALL))
            play(thresholds, draws, pulls)
            played_count += draws.size
        regrets[checkpoint] = pulls @ gaps
    work, solver_counts = _get_work_counts(policy)
    conic_solves, refreshes, failures = (work - work_before).tolist()
    solver_counts -= counts_before
    return Run(
        pulls=pulls,
        regret=float(regrets[-1]),
        conic_solves=conic_solves,
        refreshes=refreshes,
        failures=failures,
        rounds=rounds,
        regrets=regrets,
        names=getattr(policy, "names", None),
        solver=get_main_solver(policy.solver, solver_counts) if isinstance(policy, Policy) else None,
        solver_counts=dict(solver_counts),
    )


def simulate_many(
    policy: Player,
    probabilities: ArrayLike,
    horizon: int,
    runs: int = 100,
    seed: Seed = 0,
    executor: AnyExecutor | None = None,
    *,
    progress: bool = True,
    rewards: ArrayLike | None = None,
) -> list[Run]:
    """Simulate independent copies of a policy.

    Parameters
    ----------
    policy : any `Player` that `copy.deepcopy` can copy. It is not modified.
    probabilities : array, shape (arm_count, outcome_count), the true outcome probabilities.
    horizon : the number of rounds in a run.
    runs : the number of runs.
    seed : the seed from which each run's independent seed is derived.
    executor : any `concurrent.futures.Executor` or Dask `Client`. The result is the same with any or none.
    progress : whether to draw a progress bar, which shows only in a terminal.
    rewards : as for `simulate`.

    Returns
    -------
    A `Run` for each run.

    Examples
    --------
    >>> policy = structured.Thompson([[0, 1], [0, 1]])
    >>> runs = structured.simulate_many(policy, [[0.7, 0.3], [0.4, 0.6]], horizon=1000, runs=3)
    >>> [int(run.pulls.argmax()) for run in runs]
    [1, 1, 1]
    """
    table, rewards, horizon = _check_inputs(policy, probabilities, rewards, horizon)
    run_once = partial(_simulate_copy, policy, table, rewards, horizon)
    return run_replications(run_once, checks.check_count("runs", runs, minimum=1), seed, executor, progress)


def _simulate_copy(
    policy: Player, table: FloatArray, rewards: FloatArray, horizon: int, seed: np.random.SeedSequence
) -> Run:
    rng = np.random.default_rng(seed)
    policy_copy = copy.deepcopy(policy)
    if isinstance(policy_copy, Policy):
        policy_copy._set_seed(rng)
    if hasattr(policy_copy, "reseed"):
        policy_copy.reseed(create_generator(rng))
    return simulate(policy_copy, table, horizon, rng, rewards=rewards)


def _is_built_in(policy: Player) -> TypeGuard[Policy]:
    """Return whether the compiled rounds apply: neither the class nor the instance overrides `ask` or `tell`."""
    if not isinstance(policy, Policy):
        return False
    original = POLICIES[policy._key]
    return all(getattr(getattr(policy, name), "__func__", None) is getattr(original, name) for name in ("ask", "tell"))


def _simulate_in_python(
    policy: Any, rewards: FloatArray, thresholds: FloatArray, draws: FloatArray, pulls: IntArray
) -> None:
    """Run `simulate_rounds` in Python. A `Policy` receives the outcome if the reward is ambiguous."""
    amounts = rewards.tolist()
    threshold_rows = thresholds.tolist()
    is_ambiguous = cache(policy._parser.is_ambiguous) if isinstance(policy, Policy) else None
    for draw in draws.tolist():
        arm = checks.check_count("the arm that ask returned", policy.ask())
        if arm >= len(amounts):
            raise InputError(f"ask returned {arm}, but there are only {len(amounts)} arms")
        outcome = bisect.bisect_right(threshold_rows[arm], draw)
        reward = amounts[arm][outcome]
        if is_ambiguous and is_ambiguous(arm, outcome):
            policy.tell(arm, outcome=outcome)
        else:
            policy.tell(arm, reward)
        pulls[arm] += 1


def _get_work_counts(policy: Player) -> tuple[IntArray, Counter[str]]:
    """Return the numbers of conic solves, refreshes and failures so far, and of dual programs by solver."""
    if isinstance(policy, Policy):
        return np.array([policy.conic_solves, policy.refreshes, len(policy.failures)]), Counter(policy.solver_counts)
    return np.zeros(3, np.int64), Counter()


def _check_inputs(
    policy: Player, probabilities: ArrayLike, rewards: ArrayLike | None, horizon: int
) -> tuple[FloatArray, FloatArray, int]:
    if isinstance(policy, type) or not isinstance(policy, Player):
        raise InputTypeError(
            f"policy is {policy!r}, but must be a policy such as DualIndex(rewards, structure), "
            "or any object with ask and tell"
        )
    horizon = checks.check_count("horizon", horizon)
    if horizon > MAX_HORIZON:
        raise InputError(f"horizon is {horizon}, but must be at most {MAX_HORIZON:.0e}")
    table = _resolve_rewards(policy, rewards, probabilities)
    return check_probabilities(probabilities, table), table, horizon


def _resolve_rewards(policy: Player, rewards: ArrayLike | None, probabilities: ArrayLike) -> FloatArray:
    if rewards is not None:
        table = check_rewards(rewards)
        if isinstance(policy, Policy) and not np.array_equal(table, policy.rewards):
            raise InputError("rewards differs from policy.rewards; omit it")
        return table
    if hasattr(policy, "rewards"):
        return check_rewards(policy.rewards)
    arm_count, outcome_count = checks.check_numeric("probabilities", probabilities, ndim=2).shape
    if outcome_count != 2:
        raise InputTypeError(
            f"the policy has no rewards, so pass rewards= for the {outcome_count} outcomes of each arm"
        )
    return check_rewards([[0, 1]] * arm_count)
