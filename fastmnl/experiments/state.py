"""The problem instance and the observations of an experiment."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl.data.series import get_label_names
from fastmnl.experiments.constraints import OfferConstraints
from fastmnl.experiments.delays import OutcomeCounts
from fastmnl.experiments.features import Features
from fastmnl.experiments.inputs import ItemSet
from fastmnl.experiments.observation_log import ObservationLog
from fastmnl.experiments.optimum import Optimum, try_solve_unscreened
from fastmnl.experiments.options import PRIOR
from fastmnl.io.names import Names
from fastmnl.io.state.schema import Key
from fastmnl.models.base import ChoiceModel
from fastmnl.optimization.api import optimize
from fastmnl.optimization.mnl.revenue import compute_expected_revenue


@dataclass
class ExperimentState:
    revenues: Annotated[FloatArray, Key("revenues", checks.check_finite)]
    log_revenues: Annotated[FloatArray, Key("log_revenues", checks.check_finite)]
    """The initial values: a change of margin does not change an item's preference weight."""
    available: Annotated[BoolArray, Key("available", checks.check_mask)]
    capacity: Annotated[int, Key("capacity", checks.check_count, minimum=1)]
    budget: Annotated[int, Key("budget", checks.check_count)]
    rng: np.random.Generator
    observations: ObservationLog
    rules: OfferConstraints
    features: Features | None = None
    names: Names | None = None
    customer_count: Annotated[int, Key("spent", checks.check_count)] = 0
    """The number of customers reported."""
    past_income: Annotated[float, Key("past_income", checks.check_number)] = 0.0
    """The revenue of historical sales that the log cannot separate, as in a file of release 0.1.0."""
    labels: Names | None = None
    """The labels of the revenues, if they were given as a Series without names."""
    pending_count: int = 0
    """The asked customers whose reports were still expected when the last round was planned."""

    @property
    def item_keys(self) -> Names | None:
        """The names or labels by which arguments may identify items."""
        return self.labels if self.names is None else self.names

    @property
    def realized_revenue(self) -> float:
        """The total revenue of the experiment's purchases, at the current `revenues`."""
        return (
            float(self.revenues @ (self.observations.purchases - self.observations.past_purchases)) - self.past_income
        )

    @property
    def item_count(self) -> int:
        return self.revenues.size

    @property
    def spent_budget(self) -> int:
        """The reported and pending customers. It is valid while a round is being planned."""
        return self.customer_count + self.pending_count

    @property
    def remaining_budget(self) -> int:
        return max(self.budget - self.spent_budget, 0)

    @property
    def outcome_counts(self) -> OutcomeCounts:
        buyers = min(
            int(np.add.reduce(self.observations.purchases - self.observations.past_purchases)), self.customer_count
        )
        return OutcomeCounts(buyers, self.customer_count - buyers)

    @property
    def late_outcome(self) -> int | None:
        """The outcome whose reports are significantly later, or None."""
        return self.observations.delays.find_late_outcome(self.outcome_counts)

    @property
    def awaits_no_purchases(self) -> bool:
        """Whether only sales have been reported, so that the outside option's weight is unknown."""
        return not np.count_nonzero(self.observations.no_purchases) and self.late_outcome is not None

    @property
    def revenue_scale(self) -> float:
        """The divisor that prevents overflow when revenues are squared."""
        return abs(self.revenues.item(np.abs(self.revenues).argmax())) or 1.0

    @property
    def forced(self) -> IntArray:
        """The items in every assortment."""
        return self.rules.get_forced_items(self.available)

    @property
    def free_capacity(self) -> int:
        return self.capacity - self.forced.size

    @property
    def candidates(self) -> BoolArray:
        """The mask of items whose membership in the optimal assortment depends on the weights."""
        if not self.rules.is_constrained:
            return self.available & (self.revenues > 0.0)
        forced = self.forced
        # An item with zero revenue can still divert demand from a forced item with negative revenue.
        candidates = self.available & (self.revenues > self.revenues[forced].min(initial=0)) & (self.free_capacity > 0)
        candidates[forced] = False
        if self.rules.groups.size:
            candidates &= (self.rules.get_remaining_limits(forced) > 0)[self.rules.groups]
        return candidates

    def extend(self, new_items: ItemSet, features: Any, groups: Any) -> None:
        """Atomically append items, with their features and groups."""
        added_count = new_items.revenues.size
        if new_items.catalog is not None:
            if features is None and self.features is not None and self.features.columns is not None:
                features = new_items.catalog
            if groups is None and self.rules.column is not None:
                groups = new_items.catalog.table.read_text(new_items.catalog.rows.require_column(self.rules.column))
        if self.features is None and features is not None:
            raise InputError("features is given, but the experiment was created without features")
        all_names = self._extend_names(new_items)
        all_labels = self._extend_labels(new_items) if all_names is None else None
        all_features = None if self.features is None else self.features.append_items(new_items, features)
        self.rules = self.rules.append_items(added_count, groups)
        self.names = all_names
        self.labels = all_labels
        self.features = all_features
        self.revenues = np.append(self.revenues, new_items.revenues)
        self.log_revenues = np.append(self.log_revenues, compute_log_revenues(new_items.revenues, self.log_revenues))
        self.available = np.append(self.available, new_items.available)
        self.observations.append_items(added_count)

    def _extend_labels(self, new_items: ItemSet) -> Names | None:
        """Return all labels. An unlabeled item gets a placeholder that matches no integer."""
        added = get_label_names(new_items.series)
        if self.labels is None and added is None:
            return None
        placeholders = [f"#{index}" for index in range(self.item_count + new_items.revenues.size)]
        labels = [*(self.labels or placeholders[: self.item_count]), *(added or placeholders[self.item_count :])]
        return Names(labels, "labels")

    def _extend_names(self, new_items: ItemSet) -> Names | None:
        if self.names is None:
            if new_items.names is not None:
                raise InputError("the new items have names, but the others have none; call rename first")
            return None
        added = new_items.names or Names(range(self.item_count, self.item_count + new_items.revenues.size))
        try:
            return Names([*self.names, *added])
        except InputError:
            duplicate = added.get_names([self.names.find_indices(added).argmax()])[0]
            raise InputError(f"{duplicate!r} is already an item of the experiment, but must be a new name") from None

    def optimize_assortment(self, weights: FloatArray | ChoiceModel) -> Optimum:
        if isinstance(weights, np.ndarray) and not self.rules.is_constrained:
            optimum = try_solve_unscreened(self.revenues, weights, self.available, self.capacity)
            if optimum is not None:
                return optimum
        result = optimize(self.revenues, weights, self.capacity, **self.rules.get_solver_keywords(self.available))
        return Optimum(result.items, result.revenue, result.proven)

    def compute_revenue(self, weights: FloatArray, items: IntArray) -> float:
        """Return the expected revenue of `items`, without validating the arguments."""
        return compute_expected_revenue(self.revenues, weights, items, 1.0, False)


def compute_log_revenues(revenues: FloatArray, earlier_logs: FloatArray | None = None) -> FloatArray:
    """Return the prior's log-revenue covariate, clipped around its median. Nonpositive revenues get the median."""
    is_positive = revenues > 0
    logs = np.log(revenues, out=np.zeros(revenues.size), where=is_positive)
    reference = logs[is_positive] if earlier_logs is None else earlier_logs
    median = np.partition(reference, reference.size // 2)[reference.size // 2] if reference.size else 0.0
    return np.where(is_positive, logs.clip(median - PRIOR.log_revenue_range, median + PRIOR.log_revenue_range), median)
