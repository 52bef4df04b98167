"""A reusable solver that validates one catalog once and then serves many requests."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from fastmnl._utils.typing import GroupLimits, Items, TableSource
from fastmnl.optimization.adapter import ModelSource
from fastmnl.optimization.constraints.rules import Rule
from fastmnl.optimization.result import Assortment
from fastmnl.optimization.serving.fast_path import RESULT_OBJECTS, get_request_kernel
from fastmnl.optimization.serving.item_index import CandidateType
from fastmnl.optimization.serving.router import Router
lazy from fastmnl.optimization.batch import Assortments
lazy from fastmnl.optimization.serving.batch import solve_batch


class Solver:
    """Run `optimize` for many requests on one catalog, which is validated and copied once, with its constraints.

    A request is one customer's scores, for the whole catalog or for some candidates. Calls are thread-safe, and the
    solver can be pickled. It is fastest with NumPy arrays: float32 or float64 scores, and int32 or int64 indices.

    Parameters
    ----------
    revenues : array, shape (item_count,), or a catalog
        The revenue per sale of each item. A catalog's items are identified by name, as in `optimize`.
    capacity : the cardinality constraint: the maximum number of items to offer. None sets no limit.
    demand : a `Demand`, or any other `weights` argument of `optimize`, for the requests that pass no scores.
    no_purchase_weight : the weight of the outside option.
    min_size : the minimum number of items to offer.
    include : the items that must be offered. A request's candidates must contain them.
    groups : the group index of each item, shape (item_count,), or the name of a catalog column.
    group_limits : the maximum number of items per group: one limit for all groups, or one per group.
    position_effects : as for `optimize`. Each result then has a `ranking`.
    rules : a list of `Rule` (linear constraints) on the catalog's items.
    candidate_type : "index" or "name": what integer candidates are. Required if a name is another item's index.
    gap, work_limit, time_limit : as for `optimize`, for each request that needs a search.
    threads : the maximum number of threads for `solve_batch`, or for one request of over two million items.

    Examples
    --------
    >>> solver = fastmnl.Solver([10, 8, 3], capacity=2)
    >>> solver([0.2, 0.5, 1.0])
    Assortment(items=[0, 1], revenue=3.52941)
    >>> solver(utilities=[0, 0], candidates=[2, 1]).items.tolist()
    [1]
    """

    def __init__(
        self,
        revenues: ArrayLike | TableSource,
        capacity: int | None = None,
        *,
        demand: ModelSource = None,
        no_purchase_weight: float = 1.0,
        min_size: int = 0,
        include: Items | None = None,
        groups: ArrayLike | None = None,
        group_limits: GroupLimits | None = None,
        position_effects: ArrayLike | None = None,
        rules: Rule | Iterable[Rule] | None = None,
        candidate_type: CandidateType = None,
        gap: float | None = None,
        work_limit: float | None = None,
        time_limit: float | None = None,
        threads: int | None = None,
    ) -> None:
        options = {
            "capacity": capacity,
            "no_purchase_weight": no_purchase_weight,
            "min_size": min_size,
            "include": include,
            "groups": groups,
            "group_limits": group_limits,
            "position_effects": position_effects,
            "rules": rules,
            "gap": gap,
            "work_limit": work_limit,
            "time_limit": time_limit,
            "threads": threads,
        }
        self.__setstate__(Router(revenues, demand, candidate_type, options))

    def __getstate__(self) -> Router:
        return self._router

    def __setstate__(self, router: Router) -> None:
        """Copy what the fast path reads to attributes. Load its kernel only if it applies: it takes long to compile."""
        instance = router.instance
        self._router = router
        self._kernel: Any = None if instance.rules else get_request_kernel()
        self._packed = instance.packed
        self._revenues = instance.revenues
        self._default_mask = router.default_mask
        self._accepts_indices = router.accepts_indices
        self._accepts_masks = router.stock_mask is None
        self._has_labels = router.has_labels

    def __call__(
        self,
        weights: ModelSource = None,
        available: Items | None = None,
        utilities: ArrayLike | None = None,
        candidates: Items | None = None,
        revenues: ArrayLike | None = None,
        customer: Mapping[str, Any] | None = None,
        item_features: Mapping[str, ArrayLike] | None = None,
    ) -> Assortment:
        """Find the optimal assortment for one customer.

        Parameters
        ----------
        weights : array, shape (item_count,) or (len(candidates),), or a `ChoiceModel` of that many items
            The preference weights. With a catalog, also any `weights` argument of `optimize`, such as a `Demand`.
        available : boolean array, shape (item_count,), or the names of the available items
            Other items are not offered.
        utilities : the logarithms of the weights, as an alternative to `weights`.
        candidates : the indices or the names of the items to choose from. An unknown name is skipped, and listed in the
            result's `unknown_names`. A repeated candidate counts once, with its highest score.
        revenues : array, shape (len(candidates),). The revenues per sale in this request, in place of the catalog's.
        customer : with a `Demand`, a dict with the value of each of its `person_features`.
        item_features : with a `Demand`, a dict of columns with a value per candidate, in place of the catalog's.
            A new price also changes the revenue, which is the price minus the cost.

        Returns
        -------
        The `Assortment` that `optimize` would return if only the candidates were available. Its `items` index the
        catalog. Ties go to the earlier candidate.

        Examples
        --------
        >>> fastmnl.Solver([10, 9, 8], 2, include=[2])([1, 1, 1])
        Assortment(items=[0, 2], revenue=6)
        >>> solver = fastmnl.Solver("examples/catalog.csv", 1)
        >>> best = solver(utilities=[0, 0, 0], candidates=["Assam", "Matcha", "Cola"])
        >>> best.names, best.unknown_names
        (['Matcha'], ('Cola',))
        """
        # The kernel checks the arguments, and declines all but plain arrays. Each Python call here would cost 5%.
        if (
            self._kernel is not None
            and customer is item_features is None
            and (candidates is None or self._accepts_indices)
            and (available is None or self._accepts_masks)
        ):
            mask = self._default_mask if available is None else available
            best = self._kernel(
                RESULT_OBJECTS, self._packed, self._revenues, weights, utilities, mask, candidates, revenues
            )
            if best is not None:
                return self._router.label_items(best) if self._has_labels else best
        return self._router.solve(weights, available, utilities, candidates, revenues, customer, item_features)

    def solve_batch(
        self,
        weights: ArrayLike | Sequence[ArrayLike] | None = None,
        *,
        utilities: ArrayLike | Sequence[ArrayLike] | None = None,
        candidates: Items | Sequence[Items],
        offsets: ArrayLike | None = None,
    ) -> Assortments:
        """Solve many requests, each with its own candidates, on all cores.

        Parameters
        ----------
        weights : a row of weights per request, as a list or a matrix. Rows may differ in length.
        utilities : the logarithms of the weights, as an alternative to `weights`.
        candidates : a row of indices or names per request, as for a single call.
        offsets : integer array, shape (request_count + 1,). If given, the arguments above are concatenated rows, and
            row i is [offsets[i]:offsets[i + 1]].

        Returns
        -------
        `Assortments`, whose `items` index the catalog. Each row equals the result of a single call.

        Examples
        --------
        >>> fastmnl.Solver([10, 8, 4], 2).solve_batch([[1, 1], [3]], candidates=[[1, 0], [2]])
        Assortments(items=[[0, 1], [2, -1]], revenue=[6, 3])
        """
        return solve_batch(self._router, weights, utilities, candidates, offsets)

    def __repr__(self) -> str:
        return f"Solver({self._revenues.size:,} items, capacity={self._router.instance.constraints.capacity})"
