import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.support.latent_panels import simulate_panel
from tests.support.person_logs import CATALOG, build_columns, compute_probabilities, simulate_survey

SURVEY = simulate_survey(1, person_count=150).assign(w=lambda table: table.person % 3)
FEATURES = ["price", "income:price"]


def replicate_people(table):
    return pd.concat([table[table.w > copy].assign(person=table.person + 1000 * copy) for copy in range(2)])


@pytest.mark.parametrize("keywords", [{}, {"nests": {"a": "x", "b": "x"}}])
def test_integer_weights_replicate_people(keywords):
    weighted = fastmnl.fit_demand(SURVEY, FEATURES, sample_weights="w", **keywords)
    expected = fastmnl.fit_demand(replicate_people(SURVEY), FEATURES, **keywords)
    np.testing.assert_allclose(weighted.estimates, expected.estimates, rtol=1e-5)
    np.testing.assert_allclose(weighted.predict_sales(CATALOG), expected.predict_sales(CATALOG), rtol=1e-4)
    assert (weighted.aic, weighted.bic) == (None, None)


def test_segments_accept_weights_by_person_and_situation():
    log, names = simulate_panel(0, [[-2, 0.5], [0, 1.5]], [0.6, 0.4], 150, 6)
    table = pd.DataFrame(log).assign(w=lambda table: table.person % 3)
    weighted = fastmnl.fit_demand(table, names, 2, sample_weights="w")
    np.testing.assert_allclose(
        weighted.estimates, fastmnl.fit_demand(replicate_people(table), names, 2).estimates, atol=2e-3
    )
    # A situation with the weight 0 has no influence.
    table["w"] = (table.task > 0) * 1
    flipped = table.assign(price=table.price * (2 * table.w - 1))
    first, second = (fastmnl.fit_demand(each, names, 2, sample_weights="w") for each in (table, flipped))
    np.testing.assert_allclose(first.estimates, second.estimates)


def test_standard_errors_are_weighted_sandwich():
    table = SURVEY.assign(w=SURVEY.w + 0.5)
    fit = fastmnl.fit_demand(table, FEATURES, sample_weights=dict(zip(table.person, table.w * 7, strict=True)))
    matrix, weights = build_columns(table, fit.names), table.w.to_numpy()
    probabilities = compute_probabilities(table, dict(zip(fit.names, fit.estimates, strict=True))).ravel()
    means = (probabilities[:, None] * matrix).reshape(-1, 4, 3).sum(axis=1)
    bread = np.linalg.inv(matrix.T * weights * probabilities @ matrix - means.T * weights[::4] @ means)
    scores = (matrix.T * weights * (table.chosen.to_numpy() - probabilities)).reshape(3, 150, -1).sum(axis=2)
    np.testing.assert_allclose(fit.covariance, bread @ scores @ scores.T @ bread * 150 / 149, rtol=1e-5)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("price", "differs from the situation's first row"),
        ("v", "no column 'v'"),
        ({0: 1}, "no weight for the person '1'"),
        ({0: -1}, r"sample_weights\[0\]"),
        (dict.fromkeys(range(150), 0), "all 0"),
        ([1, 2], "column name or a dict"),
    ],
)
def test_invalid_weights(weights, message):
    with pytest.raises(fastmnl.FastmnlError, match=message):
        fastmnl.fit_demand(SURVEY, FEATURES, sample_weights=weights)
