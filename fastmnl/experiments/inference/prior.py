"""An empirical Bayes prior on the weights, fitted by negative binomial regression.

Each weight has a gamma distribution with a common shape, and a log-mean that is linear in the item's log-revenue and
features. Its purchases are then negative binomial given its *exposure*, the expected purchases per unit of weight, and
that marginal likelihood is maximized.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._jit.intrinsics import compute_dot_product, fast_exp, fast_max, fast_min, get_pointer
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.experiments.features import Features
from fastmnl.experiments.inference.design import INTERCEPT, REVENUE, DesignMatrix, add_normal_equations, multiply_design
from fastmnl.experiments.options import PRIOR

_TAIL_STEPS = 3

_SAMPLE_SIZE = 15_000
_MAX_STEPS = 12
_STEP_TOLERANCE = 0.1
_MAX_STEP_LENGTH = 1.5
_MAX_LOG_EFFECT = 12.0


class GammaPrior(NamedTuple):
    """Pseudo-counts of single-item offers, each of shape (item_count,): the gamma shape and rate."""

    purchases: FloatArray
    no_purchases: FloatArray


def fit_empirical_bayes_prior(
    purchases: FloatArray, exposures: FloatArray, log_revenues: FloatArray, features: Features | None
) -> GammaPrior:
    """Fit the prior to arrays of shape (item_count,). At least one exposure must be positive."""
    items, sample_weights = _draw_stratified_sample(purchases, exposures)
    design = DesignMatrix(log_revenues, features, items)
    pooled_weight = float(np.add.reduce(purchases) + 0.5) / np.add.reduce(exposures)
    coefficients, covariance, shape = _fit_negative_binomial(
        design, purchases[items], pooled_weight * exposures[items], sample_weights
    )
    prior = GammaPrior(design.compute_prediction_variances(covariance), design.predict(coefficients))
    _convert_to_pseudo_counts(purchases, exposures, pooled_weight, shape, *prior)
    return prior


def _draw_stratified_sample(purchases: FloatArray, exposures: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the sampled items and their sampling weights. Items with purchases may be rare, so form a stratum."""
    offered = exposures.nonzero()[0]
    if offered.size <= _SAMPLE_SIZE:
        return offered, np.ones(offered.size)
    has_sold = purchases[offered] > 0
    strata = [stratum for stratum in (offered[has_sold], offered[~has_sold]) if stratum.size]
    drawn = [stratum[:: math.ceil(stratum.size / _SAMPLE_SIZE)] for stratum in strata]
    sample_weights = [
        np.full(sample.size, stratum.size / sample.size) for sample, stratum in zip(drawn, strata, strict=True)
    ]
    return np.concatenate(drawn), np.concatenate(sample_weights)


def _fit_negative_binomial(
    design: DesignMatrix, purchases: FloatArray, offsets: FloatArray, sample_weights: FloatArray
) -> tuple[FloatArray, FloatArray, float]:
    """Run Newton's method on the coefficients and the shape, with MacKay's update of each block's variance.

    `offsets` are the expected purchases at zero coefficients. Return the coefficients, their covariance and the shape.
    """
    precisions = np.empty(design.size)
    precisions[INTERCEPT] = PRIOR.intercept_std**-2
    precisions[REVENUE] = PRIOR.slope_std**-2
    for block, active_count in design.blocks:
        precisions[block] = active_count / PRIOR.block_std**2

    coefficients = np.zeros(design.size)
    coefficients[REVENUE] = PRIOR.slope_mean
    shape = math.exp(PRIOR.log_shape_mean)
    matrix = (design.dense_columns, design.level_columns)
    gradient = np.empty(design.size)
    scratch = (np.empty(purchases.size), np.empty(purchases.size))
    for _ in range(_MAX_STEPS):
        information = np.zeros((design.size, design.size))
        shape_gradient, shape_curvature = _build_newton_system(
            *matrix,
            purchases,
            offsets,
            sample_weights,
            precisions,
            coefficients,
            shape,
            *scratch,
            gradient,
            information,
        )
        covariance = _invert_positive_definite(information)
        length = _take_step(*matrix, covariance.dot(gradient), coefficients, scratch[0])

        shape_gradient -= (math.log(shape) - PRIOR.log_shape_mean) / PRIOR.log_shape_std**2
        shape_step = min(max(shape_gradient / (shape_curvature + PRIOR.log_shape_std**-2), -1.0), 1.0)
        previous_shape = shape
        shape = min(max(shape * math.exp(shape_step), PRIOR.min_shape), PRIOR.max_shape)

        for block, active_count in design.blocks:
            effective_count = (1 - precisions[block] * covariance.diagonal()[block]).sum()
            squares = coefficients[block] @ coefficients[block]
            # Noise alone explains about one unit per coefficient, and a block must significantly exceed that.
            penalty = 1 + PRIOR.block_penalty * math.sqrt(max(effective_count, 0))
            precisions[block] = (effective_count + penalty) / (squares + PRIOR.min_block_std**2 / active_count)
        if max(length, abs(math.log(shape / previous_shape))) < _STEP_TOLERANCE:
            break
    return coefficients, covariance, shape


def _invert_positive_definite(matrix: FloatArray) -> Any:
    if matrix.shape != (2, 2):
        return np.linalg.inv(matrix)
    # Without features, the overhead of `inv` would be a third of the fit.
    (first, mixed), (_, second) = matrix.tolist()
    scale = 1 / (first * second - mixed * mixed)
    return np.array([[second * scale, -mixed * scale], [-mixed * scale, first * scale]])


@jit_no_allocation
def _build_newton_system(
    dense_columns: FloatArray,
    level_columns: IntArray,
    purchases: FloatArray,
    offsets: FloatArray,
    sample_weights: FloatArray,
    precisions: FloatArray,
    coefficients: FloatArray,
    shape: float,
    item_gradients: FloatArray,
    item_curvatures: FloatArray,
    gradient: FloatArray,
    information: FloatArray,
) -> tuple[float, float]:
    """Fill the log-posterior's `gradient` and zeroed `information`. Return the derivatives in the log-shape."""
    effects = item_gradients
    multiply_design(dense_columns, level_columns, coefficients, effects)
    shape_derivatives = _compute_derivatives(
        purchases, offsets, effects, sample_weights, shape, item_gradients, item_curvatures
    )
    for column in range(precisions.size):
        prior_mean = PRIOR.slope_mean if column == REVENUE else 0.0
        gradient[column] = precisions[column] * (prior_mean - coefficients[column])
        information[column, column] = precisions[column]
    add_normal_equations(dense_columns, level_columns, item_gradients, item_curvatures, gradient, information)
    return shape_derivatives


@jit_no_allocation
def _take_step(
    dense_columns: FloatArray, level_columns: IntArray, step: FloatArray, coefficients: FloatArray, change: FloatArray
) -> float:
    """Add the damped `step` to `coefficients`. Return its length: the root mean square `change` of the effects."""
    multiply_design(dense_columns, level_columns, step, change)
    length = math.sqrt(compute_dot_product(get_pointer(change), get_pointer(change), change.size) / change.size)
    for column in range(step.size):
        coefficients[column] += _MAX_STEP_LENGTH / fast_max(length, _MAX_STEP_LENGTH) * step[column]
    return length


@jit_subroutine
def _compute_derivatives(
    purchases: FloatArray,
    offsets: FloatArray,
    effects: FloatArray,
    sample_weights: FloatArray,
    shape: float,
    gradients: FloatArray,
    curvatures: FloatArray,
) -> tuple[float, float]:
    """Fill in the log-likelihood's gradient and curvature in each item's effect. Return those in the log-shape."""
    gradient = 0.0
    curvature = 0.0
    for item in range(purchases.size):
        purchase_count = purchases[item]
        expected = offsets[item] * fast_exp(fast_min(effects[item], _MAX_LOG_EFFECT))
        prior_share = shape / (shape + expected)
        ratio = (shape + purchase_count) / (shape + expected)
        gradients[item] = sample_weights[item] * (purchase_count - expected) * prior_share
        curvatures[item] = sample_weights[item] * expected * prior_share * fast_max(ratio, 0.5)

        # The sums of 1 / (shape + j) and of its square over j < sold: two terms, and an integral for the rest.
        harmonic = 0.0
        harmonic_squares = 0.0
        for term in range(int(fast_min(purchase_count, 2.0))):
            harmonic += 1 / (shape + term)
            harmonic_squares += 1 / (shape + term) ** 2
        upper_limit = fast_max(purchase_count + shape - 0.5, shape + 1.5)
        harmonic_squares += 1 / (shape + 1.5) - 1 / upper_limit
        gradient += sample_weights[item] * (harmonic + math.log(prior_share * upper_limit / (shape + 1.5)) + 1 - ratio)
        curvature += sample_weights[item] * (harmonic_squares - 1 / shape + (2 - ratio) / (shape + expected))
    gradient *= shape
    return gradient, fast_max(shape * shape * curvature - gradient, abs(gradient))


@jit_no_allocation
def _convert_to_pseudo_counts(
    purchases: FloatArray,
    exposures: FloatArray,
    pooled_weight: float,
    shape: float,
    variances: FloatArray,
    effects: FloatArray,
) -> None:
    """Replace each item's prediction variance by its gamma shape, and its predicted log-effect by its gamma rate.

    The shape is lowered for an item whose purchases far exceed the prediction, which gives the prior a heavy tail.
    """
    for item in range(purchases.size):
        mean = pooled_weight * fast_exp(fast_min(fast_max(effects[item], -_MAX_LOG_EFFECT), _MAX_LOG_EFFECT))
        item_shape = full_shape = 1 / (1 / shape + variances[item])
        expected = mean * exposures[item]
        for _ in range(_TAIL_STEPS if purchases[item] > expected + 1 else 0):
            ratio = (item_shape + purchases[item]) / (item_shape + expected)
            deviance = 2 * full_shape * (ratio - 1 - math.log(ratio))
            if deviance <= 1:
                break
            item_shape = full_shape * (PRIOR.tail_df + 1) / (PRIOR.tail_df + deviance)
        variances[item] = item_shape
        effects[item] = item_shape / mean
