"""Validate the arguments of a `Solver`, and route each request that its fast path declines."""

import copy
import logging
import math
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.threads import resolve_thread_count
from fastmnl._utils.typing import ByName
from fastmnl.data.series import (
    align_arguments,
    align_series,
    get_labels,
    is_default_index,
    mark_labeled_indices,
    resolve_labeled_items,
)
from fastmnl.io.names import ABSENT, IndexArray, Indices, contains_names
from fastmnl.io.table_types import is_table
from fastmnl.models.base import ChoiceModel
from fastmnl.models.scale import reject_unscaled
from fastmnl.optimization.adapter import adapt_model, apply_no_purchase_weight, is_mnl, is_model
from fastmnl.optimization.api import optimize
from fastmnl.optimization.constraints.cardinality import ALL_AVAILABLE, check_available, check_constraints
from fastmnl.optimization.constraints.rules import as_rule_list, check_rules
from fastmnl.optimization.mnl.driver import solve_packed
from fastmnl.optimization.position_effects import check_position_effects, limit_to_positions
from fastmnl.optimization.ranking import check_position_rules, find_optimal_ranking
from fastmnl.optimization.result import Assortment
from fastmnl.optimization.serving.candidates import Candidates
from fastmnl.optimization.serving.instance import Instance
from fastmnl.optimization.serving.item_index import CandidateType, ItemIndex
from fastmnl.optimization.stopping_criteria import StoppingCriteria, check_stopping_criteria
from fastmnl.optimization.subproblem import RestrictableRule
from fastmnl.optimization.weights import (
    check_no_purchase_weight,
    check_preferences,
    get_preferences_name,
    resolve_preferences,
)
lazy from fastmnl.data.catalog import as_catalog
lazy from fastmnl.models.matching import parse_competitor_weight
lazy from fastmnl.optimization.constraints.named import resolve_constraints, resolve_rule
lazy from fastmnl.optimization.sample_average import revalue_plan
lazy from fastmnl.optimization.serving.demand_cache import DemandCache
lazy from fastmnl.optimization.serving.named import solve_named_rows

_logger = logging.getLogger("fastmnl")
_SEQUENCE_TYPES = (np.ndarray, list, tuple)


class Router:
    """The state of a `Solver`. `options` holds its keyword arguments that `optimize` also takes."""

    def __init__(self, source: Any, demand: Any, candidate_type: CandidateType, options: dict[str, Any]) -> None:
        rules = options["rules"]
        rules = copy.deepcopy(as_rule_list(list(rules) if isinstance(rules, Iterator) else rules))
        by_item = {name: options[name] for name in ("include", "groups", "group_limits")}
        self._catalog: Any = None
        self.names: list[str] | None = None
        self.default_mask: BoolArray | None = None
        """The items that a request without `available` may offer, or None for all."""
        self.stock_mask: BoolArray | None = None
        """The items that `available` can allow, or None for all. They include the discontinued ones."""
        resolved_rules, competitor_weight = rules, 0.0
        if is_table(source):
            is_ladder = by_item["groups"] is not None or any(rule.per is not None for rule in rules)
            catalog = self._catalog = as_catalog(source, ladder=is_ladder)
            source, self.names = catalog.revenues, catalog.names
            by_item = resolve_constraints(catalog, available=None, **by_item)
            self.default_mask = by_item.pop("available")
            self.stock_mask = None if (in_stock := catalog.relist().available).all() else in_stock
            resolved_rules = [resolve_rule(catalog, rule) for rule in rules]
            competitor_weight = parse_competitor_weight(catalog)
        by_item["groups"] = align_series(source, by_item["groups"], "groups")
        if by_item["include"] is not None:
            forced = resolve_labeled_items(source, by_item["include"], "include")
            by_item["include"] = Indices(checks.check_indices("include", forced, len(source)).tolist())
        by_item = copy.deepcopy(by_item)
        self._labeled = source.copy() if hasattr(source, "iloc") else None

        revenues = checks.check_finite("revenues", reject_unscaled("revenues", source)).copy()
        constraints = check_constraints(revenues.size, options["capacity"], options["min_size"], **by_item)
        effects = options["position_effects"]
        if effects is not None:
            effects = check_position_effects(effects).copy()
            constraints = limit_to_positions(constraints, revenues.size, effects.size)
        self._no_purchase_weight = check_no_purchase_weight(options["no_purchase_weight"])
        self.limits = check_stopping_criteria(options["gap"], options["work_limit"], options["time_limit"])
        self._options: dict[str, Any] = options | by_item | {"rules": rules or None, "position_effects": effects}
        labels = get_labels(source)
        names = self.names if labels is None or is_default_index(labels) else labels
        self.instance = Instance(
            revenues=revenues,
            constraints=constraints,
            no_purchase=self._no_purchase_weight + competitor_weight,
            effects=effects,
            rules=[*map(RestrictableRule.from_rule, check_rules(resolved_rules, source))],
            threads=None if options["threads"] is None else resolve_thread_count(options["threads"]),
            index=ItemIndex(revenues.size, names, candidate_type),
        )
        if effects is not None:
            check_position_rules(constraints, [rule.rule for rule in self.instance.rules])
        self.has_collisions = (
            isinstance(mark_labeled_indices(source, np.zeros(1, np.int64)), IndexArray)
            if self._catalog is None
            else self._catalog.has_collisions
        )
        self.has_labels = self.has_collisions or self.names is not None
        self.accepts_indices = candidate_type == "index" or (candidate_type is None and not self.has_collisions)
        """Whether integer candidates that are all in range are indices."""
        self._default_demand = None if demand is None else self._build_demand_cache(demand)
        self._latest_demand: DemandCache | None = None

    def solve(
        self,
        weights: Any,
        available: Any,
        utilities: Any,
        candidates: Any,
        revenues: Any = None,
        customer: Any = None,
        features: Any = None,
    ) -> Assortment:
        """Solve a request with the arguments of `Solver.__call__`."""
        limits = self.limits.start_clock()
        has_names = available is not None and self._lists_names(available)
        uses_demand = self._default_demand is not None and weights is utilities is None
        if candidates is revenues is customer is features is None and not uses_demand:
            if not has_names:
                return self._solve_catalog(weights, available, utilities)
            return self._solve_available(weights, available, utilities, limits)

        selection, unknown = self._select_candidates(candidates, available, has_names)
        if revenues is not None:
            revenues = selection.select_revenues(revenues)
        scores = weights if utilities is None else utilities
        if scores is None or ((weights is None or utilities is None) and _describes_catalog(scores)):
            best = self._solve_demand(self._get_demand_cache(scores), selection, revenues, customer, features, limits)
        elif customer is not None or features is not None:
            raise InputTypeError("customer and item_features need a fitted Demand, not weights or utilities")
        elif is_model(weights) and utilities is None:
            best = self.instance.solve_model(self._adapt_model(weights, selection), selection.items, revenues, limits)
        else:
            preferences, are_utilities = selection.select_preferences(weights, utilities)
            best = self.instance.solve_preferences(preferences, are_utilities, selection.items, revenues, limits)
        return _report_unknown(self.label_items(best), unknown, selection.count)

    def label_items(self, best: Assortment) -> Assortment:
        """Add the names of the items, and mark their indices if names could be mistaken for them."""
        fields = best.__dict__
        if (names := self.names) is not None:
            fields["names"] = [names[item] for item in best.items.tolist()]
        if self.has_collisions:
            fields["items"] = best.items.view(IndexArray)
            if best.ranking is not None:
                fields["ranking"] = best.ranking.view(IndexArray)
        return best

    def _align_to_catalog(self, name: str, values: Any) -> Any:
        """Return a Series in the order of the catalog's items, and anything else unchanged."""
        if self._catalog is None:
            return align_series(self._labeled, values, name)
        return self._catalog.align_values(values, name)

    def _lists_names(self, available: Any) -> bool:
        is_empty = isinstance(available, Sized) and getattr(available, "ndim", 1) == 1 and not len(available)
        is_mask = getattr(available, "dtype", None) == np.bool_
        return contains_names(available) or (is_empty and not is_mask and self.instance.revenues.size > 0)

    def _select_candidates(self, candidates: Any, available: Any, has_names: bool) -> tuple[Candidates, list[Any]]:
        """Return the candidates, which by default are all items, and the unknown names among them."""
        instance = self.instance
        unknown: list[Any] = []
        if candidates is None:
            items = np.arange(instance.revenues.size)
        else:
            items, unknown = instance.index.find_candidates(candidates)
        masks = [items != ABSENT] if unknown else []
        if (catalog_mask := self.default_mask if available is None else self.stock_mask) is not None:
            masks.append(catalog_mask[items])
        if has_names:
            masks.append(np.isin(items, instance.index.find_available(available)[0]))
        elif available is not None:
            mask = self._align_to_catalog("available", available)
            masks.append(check_available(mask, instance.revenues.size, instance.constraints.forced)[items])
        is_kept = np.logical_and.reduce(masks) if masks else None
        return Candidates(candidates, items, is_kept, self._align_to_catalog), unknown

    def _adapt_model(self, source: Any, selection: Candidates) -> ChoiceModel:
        """Return the model of the kept candidates, from `source`, which has one item per candidate."""
        model = adapt_model(source)
        if model.item_count != selection.count:
            raise InputError(
                f"weights is a model of {model.item_count} items, but there are {selection.count} candidates; "
                "pass a model of the whole catalog as the Solver's demand"
            )
        if selection.is_kept is not None:
            model = model.select_items(np.flatnonzero(selection.is_kept))
        return apply_no_purchase_weight(model, self._no_purchase_weight)

    def _solve_demand(
        self,
        demand: DemandCache,
        selection: Candidates,
        revenues: Any,
        customer: Any,
        features: Any,
        limits: StoppingCriteria,
    ) -> Assortment:
        """Solve for the candidates. A simulated demand's plan is valued on other draws than those of its search."""
        instance, items = self.instance, selection.items
        features = {} if features is None else selection.select_features(features)
        if demand.search_cache is None:
            return self._solve_items(demand, items, revenues, customer, features, limits)
        if features and revenues is None:
            revenues = demand.compute_revenues(items, features)
        best = self._solve_items(demand.search_cache, items, revenues, customer, features, limits)
        probabilities = margins = np.empty(0)
        if best.items.size:
            positions = (items == best.items[:, None]).argmax(axis=1)
            offered = {name: np.asarray(values)[positions] for name, values in features.items()}
            model: Any = (
                demand.model.select_items(best.items)
                if customer is None and not offered
                else demand.predict_candidates(best.items, customer, offered, instance.no_purchase)
            )
            margins = instance.revenues[best.items] if revenues is None else revenues[positions]
            probabilities = model.compute_probabilities(np.arange(positions.size))
        revalue_plan(best, probabilities, margins)
        return best

    def _solve_items(
        self,
        demand: DemandCache,
        items: IntArray,
        revenues: Any,
        customer: Any,
        features: Any,
        limits: StoppingCriteria,
    ) -> Assortment:
        instance = self.instance
        model: Any
        if customer is None and not features:
            model = demand.model
            if is_mnl(model):
                preferences, scale = model.preferences[items], instance.no_purchase / model.outside_weight
                preferences = preferences + math.log(scale) if model.are_utilities else preferences * scale
                return instance.solve_preferences(preferences, model.are_utilities, items, revenues, limits)
            model = model.select_items(items)
        else:
            model = demand.predict_candidates(items, customer, features, instance.no_purchase)
            if features and revenues is None:
                revenues = demand.compute_revenues(items, features)
            if not is_model(model):
                return instance.solve_preferences(model, True, items, revenues, limits)
        if not features and revenues is None:
            # The copies of a repeated candidate are then identical.
            first = np.sort(np.unique(items, return_index=True)[1])
            model, items = model if first.size == items.size else model.select_items(first), items[first]
        return instance.solve_model(model, items, revenues, limits)

    def _solve_available(self, weights: Any, available: Any, utilities: Any, limits: StoppingCriteria) -> Assortment:
        """Solve a request with scores or a model for the whole catalog, and the names of the available items."""
        instance = self.instance
        items, unknown = instance.index.find_available(available)
        count = items.size + len(unknown)
        if self.stock_mask is not None:
            items = items[self.stock_mask[items]]
        if isinstance(weights if utilities is None else utilities, _SEQUENCE_TYPES) or (
            self._catalog is None and not is_model(weights)
        ):
            name = get_preferences_name(utilities is not None)
            aligned = (self._align_to_catalog(name, values) for values in (weights, utilities))
            preferences, are_utilities = resolve_preferences(*aligned)
            checks.check_same_length(name, len(preferences), "revenues", instance.revenues.size)
            try:
                best = instance.solve_preferences(preferences[items], are_utilities, items, None, limits)
            except InputError:
                check_preferences(preferences, are_utilities)  # Names the index in the caller's array.
                raise
            return _report_unknown(self.label_items(best), unknown, count)
        is_immutable = utilities is None and (weights is None or is_model(weights) or isinstance(weights, ByName))
        if not is_immutable or self._get_demand_cache(weights).search_cache:
            # A table or a dict is matched to the catalog on each call, and `optimize` values a simulated demand's plan.
            mask = np.zeros(instance.revenues.size, np.bool_)
            mask[items] = True
            return _report_unknown(self._solve_catalog(weights, mask, utilities), unknown, count)
        demand = self._get_demand_cache(weights)
        model = demand.model.select_items(items)
        if self._catalog is None:
            return _report_unknown(self.label_items(instance.solve_model(model, items, None, limits)), unknown, count)
        problem = instance.build_problem(model, items, None, limits)
        best = solve_named_rows(demand.catalog, problem, items, instance.effects)
        return _report_unknown(best, unknown, count)

    def _solve_catalog(self, weights: Any, available: Any, utilities: Any) -> Assortment:
        """Solve a request for the whole catalog."""
        instance, catalog = self.instance, self._catalog
        scores = weights if utilities is None else utilities
        is_positional = isinstance(scores, _SEQUENCE_TYPES)
        if instance.rules or (not is_positional and (catalog is not None or is_model(weights))):
            source: Any = next(source for source in (catalog, self._labeled, instance.revenues) if source is not None)
            return optimize(source, weights, utilities=utilities, available=available, **self._options)
        if catalog is not None:
            forced = Indices(instance.constraints.forced)
            is_default = available is None
            available = (
                self.default_mask
                if is_default
                else resolve_constraints(catalog, forced, available, None, None)["available"]
            )
        elif self._labeled is not None:
            _, weights, utilities, available = align_arguments(
                self._labeled, weights=weights, utilities=utilities, available=available
            )
        elif not is_positional:
            available = align_series(scores, available, "available")

        preferences, are_utilities = resolve_preferences(weights, utilities)
        item_count, constraints = instance.revenues.size, instance.constraints
        checks.check_same_length(get_preferences_name(are_utilities), len(preferences), "revenues", item_count)
        mask = ALL_AVAILABLE if available is None else check_available(available, item_count, constraints.forced)
        problem = (instance.revenues, preferences, instance.no_purchase, constraints, mask, are_utilities)
        if instance.effects is None:
            best = Assortment(*solve_packed(*problem, instance.threads))
        else:
            best = find_optimal_ranking(*problem, instance.effects)
        if catalog is None and self._labeled is None:
            best.__dict__["items"] = mark_labeled_indices(scores, best.items)
        return self.label_items(best)

    def _build_demand_cache(self, source: Any) -> DemandCache:
        revenues = self.instance.revenues if self._labeled is None else self._labeled
        return DemandCache(source, self._catalog, revenues, self._no_purchase_weight)

    def _get_demand_cache(self, source: Any) -> DemandCache:
        """Return the cache of the immutable `source`, or for None that of the solver's demand or the catalog's own."""
        if source is None and self._default_demand is not None:
            return self._default_demand
        if (cache := self._latest_demand) is None or cache.source is not source:
            cache = self._latest_demand = self._build_demand_cache(source)
        return cache


def _describes_catalog(scores: Any) -> bool:
    """Return whether `scores` identifies its items by name, as a `Demand` and a model with names do."""
    return isinstance(scores, ByName) or (is_model(scores) and scores.get_item_names() is not None)


def _report_unknown(best: Assortment, unknown: list[Any], count: int) -> Assortment:
    """Record the skipped names. If all `count` are unknown, the caller probably uses other identifiers: warn."""
    if unknown:
        best.__dict__["unknown_names"] = tuple(unknown)
        level = logging.WARNING if len(unknown) == count else logging.INFO
        _logger.log(level, "skipped %d of %d names that the catalog lacks, such as %r", len(unknown), count, unknown[0])
    return best
