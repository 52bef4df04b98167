"""Input formats and validation of `fit_weights`."""

import numpy as np
import pytest

from fastmnl import InputError, InputTypeError, fit_weights


def test_rows_counts_and_padded_arrays_agree():
    rows = fit_weights([[0, 1, 2]] * 4 + [[0, 2]] * 3 + [[1]] * 2, [0, 1, -1, -1, 2, 2, 0, 1, -1], 3)
    offers = [[0, 1, 2], [0, 2], [1]]
    counted = fit_weights(offers, purchases=[[1, 1, 0], [1, 2], [1]], no_purchases=[2, 0, 1])
    padded = np.array([[0, 1, 2]] * 3 + [[0, -1, 2]] * 2 + [[1, -1, -1]] * 2)
    repeated = fit_weights(padded, [0, 1, -1, 2, 0, 1, -1], counts=[1, 1, 2, 2, 1, 1, 1])
    for other in (counted, repeated):
        assert other.weights == pytest.approx(rows.weights)
        assert other.standard_errors == pytest.approx(rows.standard_errors)
        assert other.customers == 9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"offers": [[0, 1], [1]], "choices": [0, 0]}, r"choices\[1\] is item 0, which is not in offers\[1\]"),
        ({"offers": [[0], [1, 0, 1]], "choices": [0, 0]}, r"offers\[1\] holds item 1 twice"),
        ({"offers": [[0], [5]], "choices": [0, 5], "n_items": 2}, r"offers\[1\] holds item 5"),
        ({"offers": [[0], [0, 1.5]], "choices": [0, 0]}, r"offers\[1\]\[1\] is 1.5"),
        ({"offers": [[0], ["a"]], "choices": [0, 0]}, r"offers\[1\]\[0\] is 'a'"),
        ({"offers": [0, 1], "choices": [0, 1]}, r"offers\[0\] must be a 1-D"),
        ({"offers": [[0]], "choices": [0, 0]}, "choices has 2 entries"),
        ({"offers": [[0], [0, 1]], "purchases": [[1], [1]]}, r"purchases\[1\] has 1 entries"),
        ({"offers": [[0], [0, 1]], "purchases": [[1], [1, -1]]}, r"purchases\[1\]\[1\] is -1"),
        ({"offers": [], "choices": []}, "no customer"),
        ({"offers": [[10**12]], "choices": [-1]}, "at most"),
        ({"offers": [[0], [0]], "choices": [0, -1], "no_purchase_share": 0.5}, "records no-purchases"),
    ],
)
def test_invalid_input_error_names_row(call, message):
    with pytest.raises((InputError, InputTypeError), match=message):
        fit_weights(**call)
