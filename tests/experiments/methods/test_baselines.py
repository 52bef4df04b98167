from fastmnl import Market, identify
from tests.experiments.helpers import PROBLEM


def test_regret_orders_thompson_below_ucb_below_uniform():
    regrets = {m: identify(Market(*PROBLEM[:2], seed=0), 4, 10**6, m).regret for m in ("thompson", "ucb", "equal")}
    assert 0 < regrets["thompson"] < regrets["ucb"] < regrets["equal"]
