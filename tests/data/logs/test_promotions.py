import pytest

import fastmnl
from fastmnl.data.logs.promotions import find_promotion_columns, read_promotions

LOG = {"week": [1, 2, 3], "item": ["tea"] * 3, "units": [3, 9, 4]}


@pytest.mark.parametrize("name", ["deal", "Feat", "display", "promo2", "onpromotion", "On Sale", "is_promo", "ad"])
@pytest.mark.parametrize("values", [[0, 1, 0], [None, 1, None], ["no", "yes", "no"], [False, True, False]])
def test_flags_are_promotion_columns(name, values):
    log = fastmnl.read_log(LOG | {name: values})
    assert find_promotion_columns(log) == [name]
    assert read_promotions(log.rows, name).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("discount", [0, 0.9, 0]),
        ("promo_units", [0, 1, 0]),
        ("coupon_amount", [0, 0.5, 0]),
        ("coupons", [0, 7, 1]),
        ("sale", [0, 1, 0]),
        ("promo", ["spring", "summer", "summer"]),
        ("promo", [0, 0, 0]),
    ],
)
def test_outcomes_text_and_constants_are_not_promotion_columns(name, values):
    assert find_promotion_columns(fastmnl.read_log(LOG | {name: values})) == []
