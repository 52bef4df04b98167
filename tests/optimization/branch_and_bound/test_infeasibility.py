"""Infeasibility errors name the conflicting constraints."""

import pytest

import fastmnl
from fastmnl import Rule, optimize


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        (
            {"rules": [Rule([5, 5, 1], at_most=4), Rule(at_most=2), Rule([1, 1, 0], at_least=1, name="own")]},
            r"meets rules\[0\] \(at most 4\) and own \(at least 1\) together",
        ),
        (
            {"capacity": 1, "rules": Rule(per=[0, 0, 1], at_least=1)},
            r"a capacity of 1 and rules\[0\] \(at least 1 each",
        ),
        ({"include": [0], "rules": Rule([5, 1, 1], at_most=4)}, r"include= and rules\[0\]"),
        ({"min_size": 3, "rules": Rule(per=[0, 0, 1], at_most=1)}, r"minimum size of 3 and rules\[0\]"),
        ({"available": [1, 1, 0], "rules": Rule(per=list("aab"), at_least=1)}, "in the group 'b', but the available"),
        ({"rules": Rule([2, 2, 2], at_least=3, at_most=3)}, r"meets rules\[0\] \(at least 3, at most 3\)$"),
    ],
)
def test_infeasibility_error_names_conflicting_constraints(conditions, message):
    with pytest.raises(fastmnl.InfeasibleError, match=message):
        optimize([3, 2, 1], [1, 1, 1], **conditions)
