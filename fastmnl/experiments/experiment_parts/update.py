"""Change the items and the budget of a running experiment."""

from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.typing import Items, Labels, TableSource
from fastmnl.data.series import align_series, align_to_names, get_label_names, get_labels
from fastmnl.estimation.item_weights.sufficient_statistics import MAX_CUSTOMERS
from fastmnl.experiments.experiment_parts.base import ExperimentBase
from fastmnl.experiments.features import align_to_catalog
from fastmnl.experiments.inputs import read_items
from fastmnl.experiments.item_names import align_to_items, check_names, mark_items, resolve_indices


class UpdateMethods(ExperimentBase):
    def set_available(self, items: Items, available: bool) -> None:
        """Exclude items from offers and the recommendation, as in a stockout, or restore them. Their data are kept.

        Parameters
        ----------
        items : one index or name, or several.
        available : True or False.

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 7], 1, 100, names=["Mug", "Cap"])
        >>> experiment.set_available("Mug", False)
        >>> experiment.available
        array([False,  True])
        """
        indices = self._resolve_indices(items)
        available = align_to_items("available", available, items, indices, self._state.item_keys)
        self._state.available[indices] = checks.check_mask("available", available, ndim=(0, 1))
        self._rounds.replan_round()

    def _resolve_indices(self, items: Items) -> IntArray:
        item_list = [items] if np.isscalar(items) else items
        return resolve_indices("items", item_list, self._state.item_keys, self._state.item_count)

    def set_revenues(self, items: Items, revenues: ArrayLike) -> None:
        """Change the revenue per sale, as after a cost change. The data are kept, so the weights must be unaffected.

        Add an item at a new price as a new item.

        Parameters
        ----------
        items : one index or name, or several.
        revenues : a scalar, or one value per item.

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 7], 1, 100, names=["Mug", "Cap"])
        >>> experiment.set_revenues("Mug", 8.5)
        >>> experiment.revenues
        array([8.5, 7. ])
        """
        state = self._state
        indices = self._resolve_indices(items)
        revenues = align_to_items("revenues", revenues, items, indices, state.item_keys)
        new_revenues = checks.check_finite("revenues", revenues, ndim=(0, 1))
        if new_revenues.ndim:
            checks.check_same_length("revenues", new_revenues.size, "items", indices.size)
        state.revenues[indices] = new_revenues
        self._rounds.replan_round()

    def set_budget(self, budget: int) -> None:
        """Change the budget. A finished experiment resumes if its budget is raised.

        Parameters
        ----------
        budget : the total number of customers, including those already reported.

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 7], 1, 100)
        >>> experiment.simulate(fastmnl.Market([9, 7], [0.1, 0.5]))
        >>> experiment.set_budget(300)
        >>> experiment.done
        False
        """
        budget = check_budget(budget)
        if budget < self.customers:
            raise InputError(f"budget is {budget}, but must be at least the {self.customers} customers reported so far")
        self._state.budget = budget
        self._rounds.replan_round()

    def add_items(
        self,
        revenues: ArrayLike | TableSource,
        *,
        names: Labels | None = None,
        features: ArrayLike | TableSource | None = None,
        groups: ArrayLike | None = None,
    ) -> IntArray:
        """Append items to the experiment.

        Parameters
        ----------
        revenues : the revenue per sale of each new item; or a catalog of them, with the experiment's feature and group
            columns.
        names : a name for each, if the other items have names. By default, the labels of a Series, or else the indices.
        features : a row for each, in the format of the initial features. By default, the feature means.
        groups : the group of each. By default they are in no group.

        Returns
        -------
        The indices of the new items.

        Examples
        --------
        >>> fastmnl.Experiment([9, 7], 1, 100, names=["Mug", "Cap"]).add_items([4], names=["Pen"])
        array([2])
        """
        state = self._state
        listed_revenues: Any = [revenues] if isinstance(revenues, Number) else revenues
        names = [names] if isinstance(names, str) else names
        if get_labels(revenues) is not None and np.ndim(listed_revenues) == 1:
            if get_labels(names) is not None:
                names = align_series(revenues, names, "names")
            elif names is not None:
                names = [str(name) for name in names]
                listed_revenues = align_to_names(names, revenues, "revenues")
            elif state.names is not None:
                names = get_label_names(revenues)
        new_items = read_items(listed_revenues, names)
        state.extend(new_items, features, align_to_catalog(groups, new_items, "groups"))
        self._rounds.replan_round()
        return mark_items(np.arange(state.item_count - new_items.revenues.size, state.item_count), state.item_keys)

    def rename(self, names: Labels) -> None:
        """Set or replace the item names.

        Parameters
        ----------
        names : a name for each item, in index order.

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 7], 1, 100)
        >>> experiment.rename(["Mug", "Cap"])
        >>> experiment.names
        ['Mug', 'Cap']
        """
        self._state.names = check_names(names, self._state.item_count)


def check_budget(budget: int) -> int:
    budget = checks.check_count("budget", budget)
    if budget > MAX_CUSTOMERS:
        raise InputError(f"budget is {budget}, but must be at most {MAX_CUSTOMERS:.0e}")
    return budget
