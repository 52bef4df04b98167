import numpy as np
import pytest
from scipy import stats

from fastmnl import Market, choice_probabilities
from tests.experiments.helpers import NAMED_REVENUES, NAMED_WEIGHTS, NAMES, create_named_experiment


@pytest.mark.parametrize("method", ["adaptive", "sar"])
def test_market_is_aligned_by_name(method):
    experiment = create_named_experiment(method=method)
    market = Market(NAMED_REVENUES[::-1], NAMED_WEIGHTS[::-1], seed=0, names=NAMES[::-1])
    plan = experiment.ask()
    experiment.tell_all(plan, *market.show_all(plan))
    experiment.simulate(market)
    assert experiment.result().names == ["Mug", "Cap"]
    assert market.customers == experiment.customers
    with pytest.raises(ValueError, match="no item 'Tote'"):
        create_named_experiment().simulate(Market(NAMED_REVENUES[:3], NAMED_WEIGHTS[:3], names=NAMES[:3]))


def test_market_draws_multinomial_counts():
    market, items = Market([1, 2, 3, 4], [0.5, 0, 2, 1], seed=0), [3, 0, 2]
    draws = np.array([np.append(*market.show(items, 1000)) for _ in range(2000)])
    probabilities = choice_probabilities(market.weights, items)
    probabilities = np.append(probabilities, 1 - probabilities.sum())
    assert stats.chisquare(draws.sum(axis=0), probabilities * 2e6).pvalue > 0.01
    assert np.cov(draws.T) == pytest.approx(
        1000 * (np.diag(probabilities) - np.outer(probabilities, probabilities)), rel=0.25, abs=10
    )
    assert market.expected_income == pytest.approx(2e6 * probabilities[:3] @ [4, 1, 3])
    assert market.show([1], 10**15)[1] == 10**15
