"""Choose a common core: the items that every store offers. Each store completes it optimally."""

import math

import numpy as np

from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import InfeasibleError, SolverError
from fastmnl._utils.option_names import format_option
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.constraints.cardinality import NO_INTEGERS
from fastmnl.optimization.stores import options
from fastmnl.optimization.stores.chain import Chain, Outcome, Solution
from fastmnl.optimization.stores.core_bound import CoreRelaxation, estimate_losses

_SWAP_CANDIDATE_COUNT = 3
"""The number of items that are tried in place of each item of the core."""


def search_core(chain: Chain, start: Solution, size: int, gap: float, budget: WorkBudget) -> Outcome:
    """Return the best plan with a core of `size` items. `start` is the solution without a core."""
    name = format_option("core_size").rstrip("=")
    candidates = np.flatnonzero(chain.available.all(axis=0))
    if candidates.size < size:
        raise InfeasibleError(f"{name} is {size}, but only {candidates.size} items are available in every store")
    if chain.capacities[store := chain.capacities.argmin()] < size:
        raise InfeasibleError(
            f"{name} is {size}, but store {chain.names[store]!r} has capacity {chain.capacities[store]}"
        )
    # Among equally good cores, the search then prefers the items that earn the most.
    cells, probabilities = chain.compute_probabilities(start.offered)
    stores, items = np.divmod(cells, chain.rows.shape[1])
    amounts = probabilities * chain.revenues[stores, items] * chain.customers[stores]
    candidates = candidates[np.argsort(-np.bincount(items, amounts, chain.rows.shape[1])[candidates], kind="stable")]
    search = _CoreSearch(chain, start, candidates, size, gap, budget)
    search.run()
    if search.value > -math.inf:
        return Outcome(search.solution.offered, max(search.upper_bound, search.value), search.core)
    if search.upper_bound == -math.inf:
        raise InfeasibleError(f"{name} is {size}, but no {size} items satisfy the constraints of every store")
    raise SolverError(
        f"no feasible core was found within the limit; {format_option('time_limit')} allows a longer search"
    )


class _CoreSearch:
    """Local search, a Lagrangian bound for the MNL, and then branch and bound if the budget allows it."""

    def __init__(
        self, chain: Chain, start: Solution, candidates: IntArray, size: int, gap: float, budget: WorkBudget
    ) -> None:
        self._chain, self._start, self._candidates = chain, start, candidates
        self._size, self._gap, self._budget = size, gap, budget
        self._visited: set[bytes] = set()
        self.core, self.solution, self.value = NO_INTEGERS, start, -math.inf
        self.upper_bound = chain.compute_total(start.bounds)

    @property
    def _cutoff(self) -> float:
        return self.value + options.TIE_TOLERANCE * abs(self.value) if self.value > -math.inf else -math.inf

    @property
    def _is_within_gap(self) -> bool:
        return self.value > -math.inf and self.upper_bound <= self._cutoff + self._gap * abs(self.value)

    @property
    def _is_finished(self) -> bool:
        is_enough = self._is_within_gap and self._budget.work > options.MIN_WORK
        return is_enough or self._budget.exhausted or self.upper_bound <= self._cutoff

    def run(self) -> None:
        budget = self._budget
        while self._try_core(self._rank_candidates(self.solution, self.core)[: self._size], self._start):
            if budget.exhausted:
                break
        used_per_call = budget.used / len(self._visited)
        if self.value == -math.inf:
            self._build_greedily()
        while not self._is_finished and self.value > -math.inf and budget.used < 0.5 and self._swap_items():
            pass
        if self._chain.weights is not None and self.value > -math.inf and not self._is_finished:
            relaxation = CoreRelaxation(self._chain, self._candidates, self.core, self.solution)
            while not (self._is_within_gap or budget.exhausted or relaxation.has_stalled):
                bound, proposal = relaxation.iterate(self.core, self.solution, self.upper_bound, budget)
                self.upper_bound = min(self.upper_bound, bound)
                self._try_core(proposal, self._start)
        if budget.used + used_per_call * self._candidates.size < 1:
            self.upper_bound = self._branch(NO_INTEGERS, self._start, self._candidates, self.upper_bound)

    def _rank_candidates(self, solution: Solution, core: IntArray) -> IntArray:
        """Sort the candidates by the estimated loss from requiring them, or by the traffic that is not offered them."""
        chain = self._chain
        is_estimable = chain.weights is not None and not chain.has_side_constraints
        losses = estimate_losses(chain, core, solution) if is_estimable else ~solution.offered
        return self._candidates[np.argsort((chain.customers @ losses)[self._candidates], kind="stable")]

    def _try_core(self, core: IntArray, start: Solution) -> bool:
        """Evaluate `core` unless it is known, and return whether it is the new incumbent."""
        core = np.sort(core)
        if core.tobytes() in self._visited:
            return False
        self._visited.add(core.tobytes())
        return self._update_incumbent(core, self._chain.solve(self._budget, core, start))

    def _update_incumbent(self, core: IntArray, solution: Solution) -> bool:
        value = self._chain.compute_total(solution.values)
        if is_better := value > self._cutoff:
            self.core, self.solution, self.value = np.sort(core), solution, value
        return is_better

    def _build_greedily(self) -> None:
        """Add the candidates in order, skipping those that make some store infeasible."""
        core, solution = NO_INTEGERS, self._start
        for item in self._rank_candidates(solution, core):
            extended = self._chain.solve(self._budget, np.append(core, item), solution)
            if not extended.failures:
                core, solution = np.append(core, item), extended
            if (core.size == self._size and self._update_incumbent(core, solution)) or self._budget.exhausted:
                return

    def _swap_items(self) -> bool:
        """Try to replace each item of the core, and return whether the incumbent improved."""
        value = self.value
        for item in self.core:
            if self._budget.used >= 0.5:
                break
            kept = self.core[self.core != item]
            start = self._chain.solve(self._budget, kept, self._start)
            ranked = self._rank_candidates(start, kept) if not start.failures else NO_INTEGERS
            for added in ranked[~np.isin(ranked, self.core)][:_SWAP_CANDIDATE_COUNT]:
                self._try_core(np.append(kept, added), start)
        return self.value > value

    def _branch(self, core: IntArray, solution: Solution, candidates: IntArray, bound: float) -> float:
        """Search the cores that extend `core` by `candidates`, and return an upper bound on them, at most `bound`.

        Requiring an item never adds revenue. Each child adds the item that has the lowest bound of those still to add.
        """
        chain, missing_count = self._chain, self._size - core.size
        bounds = np.empty(candidates.size)
        for index, item in enumerate(candidates):
            if self._is_finished:
                return bound
            child = chain.solve(self._budget, np.append(core, item), solution)
            bounds[index] = min(chain.compute_total(child.bounds), bound)
            if missing_count == 1:
                self._update_incumbent(np.append(core, item), child)
        if missing_count == 1:
            return float(bounds.max())
        order = np.argsort(-bounds, kind="stable")
        upper_bound = -math.inf
        for rank in range(missing_count - 1, order.size):
            child_bound, extended = float(bounds[order[rank]]), np.append(core, candidates[order[rank]])
            if child_bound <= self._cutoff or self._is_finished:
                return max(upper_bound, child_bound)
            child = chain.solve(self._budget, extended, solution)
            upper_bound = max(upper_bound, self._branch(extended, child, candidates[order[:rank]], child_bound))
        return upper_bound
