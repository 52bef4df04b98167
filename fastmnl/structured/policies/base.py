"""The ask-and-tell interface that all policies share.

A policy is a subclass in its own module, listed in `registry`. It defines:

- `_key`: its name in the registry and in saved files;
- `_kernels`: the result of `build_kernels` for its arm selection rule;
- `_refresh_multipliers()`, if it solves programs;
- `_has_tests`, `_is_randomized` and `_detects_changes`, if they are true.
"""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._jit.specialization import specialize_kernel
from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError, StateFileError
from fastmnl._utils.rng import create_generator
from fastmnl._utils.typing import Labels, Seed
from fastmnl.io.state.archive import PathOrFile, SavedState, get_source_name, load_state, save_state
from fastmnl.io.state.schema import serialize_fields
from fastmnl.structured.bound.solvers import SolverName, check_solver
from fastmnl.structured.conic_form import ConicForm, deserialize_form
from fastmnl.structured.constraints import Structure, build_conic_form
from fastmnl.structured.nonstationarity.periods import PeriodLog
from fastmnl.structured.policies.inference import PolicyInference
from fastmnl.structured.policies.registry import POLICIES
from fastmnl.structured.reward_range import RewardRange, to_reward_table
from fastmnl.structured.runtime import serialization
from fastmnl.structured.runtime.arm_addition import copy_observations, extend_conic_form, extend_names, extend_rewards
from fastmnl.structured.runtime.rounds import REFRESH, PolicyKernels, interleave_batch
from fastmnl.structured.runtime.state import COUNTER_KEYS, update_ask_counts
from fastmnl.structured.runtime.times import Time, build_time_keywords
from fastmnl.structured.tables import check_rewards

MAX_BATCH = 10**8
_SMALL_BATCH = 50
"""A batch up to this size is equivalent to the same number of single asks."""
_PULLS_PER_CALL = 2**17
"""The maximum number of pulls planned per kernel call, which bounds the latency of Ctrl-C."""


class Policy(PolicyInference):
    """A multi-armed bandit policy: the base class of `DualIndex` and the others.

    Feedback may be delayed, out of order, or for arms that were not requested. An ask is a pending pull until its
    reward is reported. The policy estimates the delay distribution, and treats pending pulls as censored.

    Parameters
    ----------
    rewards : array, shape (arm_count, outcome_count), the reward of each outcome; or a `RewardRange`.
    structure : known constraints on the probabilities. `KLUCB` and `Thompson` ignore it.
    seed : only `Thompson` draws random numbers.
    epsilon : the margin of the information test and the rate of forced exploration, in `DUSA` and `OSSB`.
    names : a distinct name for each arm.
    follow_demand : whether to run change point detection for nonstationary demand. By default, only `DualIndex` does.
    solver : "ecos", "clarabel" or "newton", for the dual programs; "auto" selects the fastest, the Newton kernel.

    Attributes
    ----------
    solver : the selected solver; None if the policy solves no programs.
    solver_counts : the number of dual programs that each solver has answered, fallbacks included.
    conic_solves : the number of programs passed to a conic solver.
    refreshes : the number of times that the dual multipliers were recomputed.
    failures : (report count, message) for each failed refresh. The policy continues with the previous multipliers.
    contradicted : whether a likelihood-ratio test rejects the structure. The policy ignores it until it fits again.
    metadata : a dict for the caller's JSON values, saved and loaded with the policy.

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 4], [0, 6]], structured.MonotoneDemand(), names=["low", "high"])
    >>> policy.ask_names(2)
    ['low', 'high']
    >>> policy.tell(["low", "high"], [0, 6])
    >>> policy.best_name
    'high'
    """

    _key: ClassVar[str]
    _kernels: PolicyKernels
    _variant = "safeguarded"
    _detects_changes: ClassVar[bool] = False
    _is_randomized: ClassVar[bool] = False

    def __init__(
        self,
        rewards: ArrayLike | RewardRange,
        structure: Structure | None = None,
        seed: Seed = None,
        *,
        epsilon: float = 0.001,
        names: Labels | None = None,
        follow_demand: bool | None = None,
        solver: SolverName = "auto",
    ) -> None:
        table = to_reward_table(rewards)
        self._solver = check_solver(solver)
        self._any_amount = isinstance(rewards, RewardRange)
        self._initialize_state(table, build_conic_form(structure, table))
        self._state.counters["epsilon"] = checks.check_number("epsilon", epsilon, above=0, below=1)
        self._check_structure()
        self._state.counters["follows_demand"] = checks.check_mask(
            "follow_demand", self._detects_changes if follow_demand is None else follow_demand, ndim=0
        )
        self._state.counters["next_update"] = self._periods.compute_update_interval()
        self._set_names(names)
        self._set_seed(seed)
        self.solver_counts = {}
        self.conic_solves = 0
        self.refreshes = 0
        self.failures = []
        self.metadata: dict[str, Any] = {}

    def _initialize_state(self, rewards: FloatArray, form: ConicForm) -> None:
        """Allocate a state with no observations. Construction, loading and `add_arms` all call this."""
        if not hasattr(self, "_key"):
            raise InputTypeError("Policy is only a base class; use DualIndex, DUSA, OSSB, KLUCB or Thompson")
        self._form = form
        self._initialize_counts(rewards, with_tests=self._has_tests)
        self.contradicted = False

    def _check_structure(self) -> None:
        """Raise `InputError` if the policy cannot use the structure."""

    def _set_variant(self, variant: str) -> None:
        """Select among the policy's algorithms. Only DUSA has more than one."""

    def _set_seed(self, seed: Seed) -> None:
        generator = create_generator(seed)
        self._rng = generator if self._is_randomized else None

    @cached_property
    def _choose_arm(self) -> Callable[..., int]:
        return specialize_kernel(self._kernels.choose_arm, self._buffer, self._rng)

    def _run_due_update(self) -> None:
        """Run the update for which a kernel returned REFRESH: of the counts, or else of the multipliers."""
        if self._is_update_due:
            self._update_counts(np.nan if self._is_period_full() else None)
        else:
            self._refresh_multipliers()

    def _refresh_multipliers(self) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self._rewards)} arms, {self.pulls.sum()} rewards, best arm {self.best_arm})"

    @overload
    def ask(self, *, time: Time | None = None) -> int: ...
    @overload
    def ask(self, count: int, *, time: Time | None = None) -> IntArray: ...
    def ask(self, count: int | None = None, *, time: Time | None = None) -> int | IntArray:
        """Select the arm to pull next. The pull is pending until its reward is reported with `tell`.

        Parameters
        ----------
        count : the batch size. In a large batch, the arms' pulls are interleaved evenly.
        time : a number, date or datetime. Pass it to `tell` as `ask_time`, so that delays can be estimated exactly.

        Returns
        -------
        An arm's index, or with `count` an array of them.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6], [0, 8]])
        >>> policy.ask()
        0
        >>> policy.ask(2)
        array([1, 2])
        """
        if count is not None:
            return self._ask_batch(count, time)
        if time is not None:
            return int(self._ask_batch(1, time)[0])
        while (arm := self._choose_arm(self._buffer, self._rng)) == REFRESH:
            self._run_due_update()
        return arm

    def _ask_batch(self, count: int, time: Time | None) -> IntArray:
        if (count := checks.check_count("count", count)) > MAX_BATCH:
            raise InputError(f"count is {count}, but must be at most {MAX_BATCH:,}")
        period = self._begin_batch(count, time, is_labeled=False)
        planned = self._plan_batch(count)
        if period < self._periods.rows.size - 1:
            self._periods.rows["asked"][period] += np.bincount(planned, minlength=len(self._rewards))
        return planned

    def _plan_batch(self, count: int) -> IntArray:
        planned = np.empty(count, np.int64)
        # Randomized choices are not repeated, because that would change their distribution.
        repeat_fraction = 0.0 if self._is_randomized else 1 / _SMALL_BATCH
        arms, counters = self._state.arms, self._state.counters
        pending = arms["unreported"]
        before, tick = pending.copy(), counters["tick"]
        filled = 0
        try:
            while filled < count:
                chunk = planned[filled : filled + _PULLS_PER_CALL]
                chunk_count = self._kernels.plan_pulls(self._buffer, self._rng, repeat_fraction, chunk)
                filled += chunk_count
                if chunk_count < chunk.size:
                    self._run_due_update()
        except BaseException:
            # The caller receives no pulls, so roll back the pending counts.
            arms["pending"] -= pending - before
            pending[:] = before
            update_ask_counts(self._state)
            raise
        finally:
            counters["tick"] = tick + (count > 0)
        if count > _SMALL_BATCH:
            return interleave_batch(np.rint(pending - before).astype(np.int64))
        return planned

    @overload
    def ask_names(self, *, time: Time | None = None) -> str: ...
    @overload
    def ask_names(self, count: int, *, time: Time | None = None) -> list[str]: ...
    def ask_names(self, count: int | None = None, *, time: Time | None = None) -> str | list[str]:
        """Select arms as `ask` does, and return their names.

        Parameters
        ----------
        count : the batch size.
        time : as for `ask`.

        Returns
        -------
        An arm's name, or with `count` a list of them.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 6], [0, 8]], names=["low", "mid", "high"])
        >>> policy.ask_names()
        'low'
        >>> policy.ask_names(2)
        ['mid', 'high']
        """
        if self._names is None:
            raise InputError("the policy has no names; use ask, or create it with names=")
        keywords = build_time_keywords(time)
        if count is None:
            return self._names.get_names([self.ask(**keywords)])[0]
        return self._names.get_names(self.ask(count, **keywords))

    def add_arms(
        self, rewards: ArrayLike | RewardRange, structure: Structure | None = None, *, names: Labels | None = None
    ) -> IntArray:
        """Add arms to a running policy. The existing arms keep their indices and observations.

        Parameters
        ----------
        rewards : array, shape (new_arm_count, outcome_count); or a `RewardRange`, if the policy was created with one.
        structure : the structure of all arms, old and new. By default, `MonotoneDemand` is extended to the new prices,
            and any other structure still constrains only the old arms.
        names : the new arms' names, if the others have names.

        Returns
        -------
        The new arms' indices.

        Examples
        --------
        >>> policy = structured.DualIndex([[0, 4], [0, 8]], structured.MonotoneDemand(), names=["low", "high"])
        >>> policy.add_arms([[0, 6]], names=["mid"])
        array([2])
        """
        table = extend_rewards(self._rewards, rewards, any_amount=self._any_amount)
        all_names = extend_names(self.names, names, added=len(table) - len(self._rewards))
        form = extend_conic_form(self._form, self._rewards, table, structure)
        # Modify a copy, so that an error leaves the policy unchanged.
        self._synchronize_periods()
        extended_policy = copy.copy(self)
        extended_policy._initialize_state(table, form)
        extended_policy._set_names(all_names)
        extended_policy._periods = self._periods.add_arms(len(table))
        extended_policy.contradicted = self.contradicted and structure is None
        copy_observations(self._state, extended_policy._state)
        extended_policy._check_structure()
        extended_policy._set_effective_counts(extended_policy._estimate_history())
        added = np.arange(len(self._rewards), len(table))
        vars(self).update(vars(extended_policy))
        return added

    def _simulate_rounds(self, thresholds: FloatArray, draws: FloatArray, pulls: IntArray) -> None:
        """Simulate one round per entry of `draws` with `simulate_rounds`, running each update that becomes due."""
        while (played := self._kernels.simulate_rounds(self._buffer, self._rng, thresholds, draws, pulls)) < draws.size:
            draws = draws[played:]
            self._run_due_update()

    def save(self, path: PathOrFile) -> None:
        """Save the whole state atomically: on failure, an existing file at `path` is unchanged.

        Parameters
        ----------
        path : the file to write, usually a .npz; or a binary file object, such as `io.BytesIO`.

        Examples
        --------
        >>> structured.DualIndex([[0, 4], [0, 6]]).save("prices.npz")
        """
        self._synchronize_periods()
        fields = {
            "policy": self._key,
            "names": self.names,
            "clock": {key: float(self._state.counters[field]) for key, field in COUNTER_KEYS.items()},
            "rng": None if self._rng is None else self._rng.bit_generator.state,
            "solver": self._solver,
            "solver_counts": self.solver_counts,
            "variant": self._variant,
            "conic_solves": self.conic_solves,
            "refreshes": self.refreshes,
            "contradicted": self.contradicted,
            "failures": self.failures,
            "metadata": self.metadata,
            "any_amount": self._any_amount,
            **self._periods.serialize_fields(),
        }
        arrays = {"rewards": self._rewards, **serialize_fields(self._form)}
        arrays |= serialization.get_state_arrays(self._state) | self._periods.serialize_arrays()
        save_state(path, serialization.KIND, serialization.FORMAT, fields, arrays)

    @classmethod
    def load(cls, path: PathOrFile) -> Self:
        """Load a policy saved by this release or an earlier one. It resumes from the saved state.

        Parameters
        ----------
        path : the path or binary file object of a file written by `save`.

        Returns
        -------
        The policy. `Policy.load` loads any policy; a subclass loads only its own algorithm, as that subclass.

        Examples
        --------
        >>> structured.DUSA([[0, 4], [0, 6]]).save("prices.npz")
        >>> structured.Policy.load("prices.npz")
        DUSA(2 arms, 0 rewards, best arm 0)
        """
        with load_state(path, serialization.KIND, serialization.FORMAT) as saved:
            key = saved.fields["policy"]
            policy_class: Any = cls if getattr(cls, "_key", None) == key else POLICIES[key]
            policy = policy_class.__new__(policy_class)
            policy._restore_attributes(saved)
        if not isinstance(policy, cls):
            raise StateFileError(
                f"{get_source_name(path)} holds a {policy_class.__name__} policy, not a {cls.__name__}"
            )
        return policy

    def _restore_attributes(self, saved: SavedState) -> None:
        fields = saved.fields
        rewards = check_rewards(saved.arrays["rewards"])
        self._any_amount = bool(fields["any_amount"])
        self._solver = check_solver(fields["solver"])
        self.solver_counts = {check_solver(name): int(count) for name, count in dict(fields["solver_counts"]).items()}
        self._set_variant(fields["variant"])
        self._initialize_state(rewards, deserialize_form(saved.arrays, rewards.size))
        self._periods = PeriodLog.from_saved_state(rewards.shape, saved)
        self._set_names(fields["names"])
        serialization.restore_state(self._state, fields["clock"], saved.arrays)
        self._set_seed(0)
        if self._rng is not None:
            self._rng.bit_generator.state = fields["rng"]
        self.conic_solves = int(fields["conic_solves"])
        self.refreshes = int(fields["refreshes"])
        self.contradicted = bool(fields["contradicted"])
        self.failures = [(int(report_count), str(message)) for report_count, message in fields["failures"]]
        self.metadata = dict(fields["metadata"])
