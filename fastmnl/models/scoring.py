"""The predictive fit of a demand on a log."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, Self

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.results import Columns, Tabular
from fastmnl.models.logit import compute_logit_probabilities
lazy from fastmnl.data.sales_log import SalesLog

_ROUNDING_TOLERANCE = 1e-12


class Score(float, Tabular):
    """The log-likelihood of a log under a demand, as a float with further fit statistics. Higher is better.

    Attributes
    ----------
    log_likelihood : the same value, as a plain float.
    customers : the number of scored customers.
    left_out : the number of purchases that were excluded, because their item had no sales in the training log.
    baseline : the null log-likelihood, with equal weights for all offered items.
    explained : McFadden's pseudo R-squared, 1 - log_likelihood / baseline. At most 0 means no gain over the baseline.
    sales_error : the weighted absolute percentage error (WAPE) of the items' predicted sales, as a fraction.
        Sales are summed over all offers, and each offer's number of customers is given.
    period_error : for a log by period, the WAPE per item, store and period of a forecast that is given any footfall,
        but no sales totals. Otherwise None.

    Examples
    --------
    >>> earlier, later = fastmnl.read_log("examples/sales.csv").split(0.25)
    >>> score = fastmnl.fit_demand(earlier).score(later)
    >>> score > score.baseline, list(score.to_dict())
    (True, ['item', 'actual', 'predicted'])
    """

    customers: float
    left_out: float
    baseline: float
    period_error: float | None
    _sales: dict[str, list[Any]]

    def __new__(
        cls,
        log_likelihood: float,
        customers: float,
        left_out: float,
        baseline: float,
        sales: dict[str, list[Any]],
        period_error: float | None = None,
    ) -> Self:
        score = super().__new__(cls, log_likelihood)
        score.customers = customers
        score.left_out = left_out
        score.baseline = baseline
        score.period_error = period_error
        score._sales = sales
        return score

    def __getnewargs__(self) -> tuple[Any, ...]:
        return float(self), self.customers, self.left_out, self.baseline, self._sales, self.period_error

    def __repr__(self) -> str:
        return f"Score({', '.join(f'{name}={value:.6g}' for name, value in self.get_summary().items())})"

    @property
    def log_likelihood(self) -> float:
        """The score, as a plain float."""
        return float(self)

    @property
    def explained(self) -> float:
        """McFadden's pseudo R-squared: 1 - log_likelihood / baseline."""
        return 1 - float(self) / self.baseline if self.baseline else 0.0

    @property
    def sales_error(self) -> float:
        """The sum of the absolute errors of the items' predicted sales, divided by total sales (WAPE)."""
        residuals = np.subtract(self._sales["predicted"], self._sales["actual"])
        return float(np.abs(residuals).sum() / max(sum(self._sales["actual"]), 1))

    def get_summary(self) -> dict[str, float]:
        """Return the attributes that are not None, by name."""
        names = ("log_likelihood", "baseline", "explained", "sales_error", "period_error", "customers", "left_out")
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def to_dict(self) -> Columns:
        """Return a row per item: its name, and its actual and predicted sales."""
        return self._sales

    def _get_summary(self) -> Mapping[str, Any]:
        return self.get_summary()


def encode_score(score: Score | None) -> list[Any] | None:
    """Convert `score` to its saved form. The order of the list is part of the file format."""
    if score is None:
        return None
    saved = [float(score), score.customers, score.left_out, score.baseline, score._sales]
    return saved if score.period_error is None else [*saved, score.period_error]


def decode_score(_: str, saved: list[Any] | None) -> Score | None:
    return None if saved is None else Score(*saved)


def select_known_entries(utilities: Iterable[FloatArray]) -> tuple[BoolArray, Iterable[FloatArray]]:
    """Return the mask of the entries with finite utilities, which all segments share, and each segment's there."""
    first = next(rows := iter(utilities))
    known = np.isfinite(first)
    return known, (values[known] for values in chain([first], rows))


def compute_score(
    log: SalesLog, utilities: Iterable[FloatArray], shares: FloatArray, forecast: FloatArray | None, *, has_scale: bool
) -> Score:
    """Score `utilities`, a row of entries per segment, on `log`. Only one row is in memory at a time.

    An entry with utility -inf is excluded with its purchases. By IIA, the other entries keep their odds.
    `forecast` holds the expected units of each entry of a log by period.
    """
    known, utilities = select_known_entries(utilities)
    if not known.any():
        raise InputError(f"the demand has no estimate for any item in {log.source}")
    purchases, no_purchases = log.get_weighted_counts()
    has_outside_option = has_scale and bool(no_purchases.any())
    offers = log.offers.keep_entries(known)
    offer_of_entry = log.offer_of_entry[known]
    purchase_counts = purchases[known]
    customers = np.bincount(offer_of_entry, purchase_counts, offers.offer_count) + no_purchases * has_outside_option

    def compute_log_likelihoods(values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the log-likelihood per offer, and the expected sales per entry."""
        outside = float(has_outside_option)
        probabilities, log_totals = compute_logit_probabilities(values, offers.starts, outside, are_utilities=True)
        chosen_utilities = np.bincount(offer_of_entry, purchase_counts * values, offers.offer_count)
        per_offer = chosen_utilities - customers * np.where(offers.sizes > 0, log_totals, 0)
        return per_offer, probabilities * customers[offer_of_entry]

    people, person_weights = _index_people(log)
    expected, by_person = np.zeros(purchase_counts.size), np.full(person_weights.size, -np.inf)
    for share, values in zip(shares, utilities, strict=True):
        per_offer, entry_sales = compute_log_likelihoods(values)
        expected += share * entry_sales
        # Each person has one segment. Sample weights replicate people, not choices.
        by_person = np.logaddexp(by_person, np.bincount(people, per_offer) / person_weights + np.log(share))
    if shares.size == 1:
        log_likelihood = float(per_offer.sum())
    elif log.people is None:
        log_likelihood = _compute_cross_sectional_log_likelihood(purchase_counts, expected, offer_of_entry, customers)
    else:
        log_likelihood = float(by_person @ person_weights)

    # The null model matches the overall purchase rate, with equal weights for all items.
    odds = 1.0
    if has_outside_option:
        odds = purchase_counts.sum() / no_purchases.sum() / np.average(offers.sizes, weights=customers)
    baseline = compute_log_likelihoods(np.full(purchase_counts.size, np.log(max(odds, 1e-300))))[0].sum()
    offered = np.unique(offers.items)
    sales = {
        "item": offered.tolist() if log.names is None else [log.names[item] for item in offered],
        "actual": np.bincount(offers.items, purchase_counts)[offered].tolist(),
        "predicted": np.bincount(offers.items, expected)[offered].tolist(),
    }
    period_error = None if forecast is None else float(np.abs(forecast - purchases).sum() / max(purchases.sum(), 1))
    left_out = float(purchases[~known].sum())
    return Score(float(log_likelihood), float(customers.sum()), left_out, float(baseline), sales, period_error)


def _compute_cross_sectional_log_likelihood(
    purchase_counts: FloatArray, expected: FloatArray, offer_of_entry: IntArray, customers: FloatArray
) -> float:
    """Return the mixture log-likelihood when each customer's segment is drawn independently."""
    no_purchase_counts = customers - np.bincount(offer_of_entry, purchase_counts, customers.size)
    expected_no_purchases = customers - np.bincount(offer_of_entry, expected, customers.size)
    counts = np.append(purchase_counts, no_purchase_counts)
    totals = np.append(customers[offer_of_entry], customers)
    is_observed = counts > _ROUNDING_TOLERANCE * totals
    probabilities = np.append(expected, expected_no_purchases)[is_observed] / totals[is_observed]
    return float(counts[is_observed] @ np.log(probabilities.clip(np.finfo(float).tiny)))


def _index_people(log: SalesLog) -> tuple[IntArray, FloatArray]:
    """Return each offer's person, and each person's mean sample weight. A log without people counts as one."""
    labels = np.zeros(log.offers.offer_count, np.int64) if log.people is None else log.people
    people = np.unique(labels, return_inverse=True)[1]
    weights = np.ones(people.size)
    if log.sample_weights is not None:
        weights = log.sample_weights / np.average(log.sample_weights, weights=log.customers)
    return people, (np.bincount(people, weights) / np.bincount(people)).clip(np.finfo(float).tiny)
