"""Surveys simulated from a known mixed logit."""

import numpy as np

FEATURES = ["price", "quality", "size"]
DISTRIBUTIONS = {"price": "lognormal", "quality": "normal"}
LOG_PRICE_MEAN, LOG_PRICE_DEVIATION = -0.5, 0.5
QUALITY_MEAN, QUALITY_DEVIATION = 1.0, 0.8
SIZE_COEFFICIENT, CONSTANT = -0.5, 1.0


def get_true_moments(correlation):
    """Return the true `estimates` by name. `correlation` is that of quality with log(-price coefficient)."""
    magnitude = np.exp(LOG_PRICE_MEAN + LOG_PRICE_DEVIATION**2 / 2)
    moments = {"price": -magnitude, "quality": QUALITY_MEAN, "size": SIZE_COEFFICIENT, "constant": CONSTANT}
    moments |= {"sd(price)": magnitude * np.expm1(LOG_PRICE_DEVIATION**2) ** 0.5, "sd(quality)": QUALITY_DEVIATION}
    covariance = -magnitude * LOG_PRICE_DEVIATION * QUALITY_DEVIATION * correlation
    return moments | {"correlation(price, quality)": covariance / moments["sd(price)"] / QUALITY_DEVIATION}


def simulate_survey(person_count, seed, *, task_count=8, correlation=0.0, income_effect=0.0):
    """Return the columns of tasks with three alternatives and an outside option."""
    rng = np.random.default_rng(seed)
    shape = (person_count, task_count, 3)
    first, noise = rng.normal(size=(2, person_count, 1, 1))
    second = correlation * first + np.sqrt(1 - correlation**2) * noise
    price, quality, size = rng.uniform(1, 5, shape), rng.normal(size=shape), rng.integers(0, 2, shape)
    income = np.broadcast_to(rng.integers(0, 3, (person_count, 1, 1)), shape)
    utilities = (income_effect * income - np.exp(LOG_PRICE_MEAN + LOG_PRICE_DEVIATION * first)) * price
    utilities += (QUALITY_MEAN + QUALITY_DEVIATION * second) * quality + SIZE_COEFFICIENT * size + CONSTANT
    utilities = np.pad(utilities, ((0, 0), (0, 0), (0, 1)))
    choices = (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=2, keepdims=True)
    person, task, alternative = np.indices(shape)
    columns = {"person": person, "situation": person * task_count + task, "alt": alternative, "income": income}
    columns |= {"price": price, "quality": quality, "size": size, "chosen": 1 * (choices == alternative)}
    return {name: values.ravel() for name, values in columns.items()}
