"""Draw the purchase counts of offers under an MNL, exactly.

An offer's buyers are split among its items by one categorical draw each if they are few, and otherwise by conditional
binomials. Until its count is drawn, an entry of `purchases` holds the total weight of the later entries of its offer.
"""

from fastmnl._jit.decorators import jit_force_inline, jit_no_allocation, jit_subroutine
from fastmnl._jit.intrinsics import Pointer, allocate_stack, as_floats, get_pointer
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.experiments.binomial import BATCH_SIZE, draw_binomials
from fastmnl.experiments.splitmix import draw_uniform, draw_word

_SCALE = 2.0**-40
"""Prevents overflow in sums of weights. Scaling by a power of two changes no ratio."""
_BINOMIAL_COST = 768
"""The cost of a binomial draw, in vectorized comparisons. It bounds the categorical draws per offer."""
_UNIFORM_COST = 25
"""The cost of a uniform draw, in the same unit."""
_MAX_NO_PURCHASE_DRAWS = 16
"""Up to this expected no-purchase count, drawing each customer is faster than first drawing the number of buyers."""


@jit_no_allocation
def draw_sales(
    revenues: FloatArray,
    weights: FloatArray,
    starts: IntArray,
    items: IntArray,
    root_stream: IntArray,
    purchases: IntArray,
    counts: IntArray,
) -> tuple[int, float]:
    """Draw a multinomial per offer, into `purchases`, shape (entry_count,).

    `counts`, shape (offer_count,), holds the customer counts on entry and the no-purchase counts on exit. Return the
    total customers and their expected revenue. Each offer has its own stream, seeded from `root_stream`, shape (1,),
    so the counts do not depend on how offers are grouped into calls.
    """
    later_weights = as_floats(get_pointer(purchases))
    offers = allocate_stack(BATCH_SIZE)
    streams = allocate_stack(BATCH_SIZE)
    trials = allocate_stack(BATCH_SIZE)
    buyers = allocate_stack(BATCH_SIZE)
    offer_weights = as_floats(allocate_stack(BATCH_SIZE))
    probabilities = as_floats(allocate_stack(BATCH_SIZE))
    customer_count = 0
    income = 0.0
    for first in range(0, counts.size, BATCH_SIZE):
        size = 0
        for offer in range(first, min(first + BATCH_SIZE, counts.size)):
            start, stop, customers = starts[offer], starts[offer + 1], counts[offer]
            offer_weight = 0.0
            for index in range(stop - start):
                later_weights[stop - 1 - index] = offer_weight
                offer_weight += weights[items[stop - 1 - index]] * _SCALE
            no_purchase_probability = _SCALE / (offer_weight + _SCALE)
            revenue = 0.0
            for entry in range(start, stop):
                revenue += weights[items[entry]] * no_purchase_probability * revenues[items[entry]]
            customer_count += customers
            income += customers * revenue
            streams[size] = draw_word(get_pointer(root_stream), 0)
            if customers * no_purchase_probability <= _MAX_NO_PURCHASE_DRAWS and _is_few(customers, stop - start):
                counts[offer] -= _draw_choices(streams, size, customers, offer_weight, _SCALE, purchases, start, stop)
            else:
                offers[size], trials[size], offer_weights[size] = offer, customers, offer_weight
                probabilities[size] = offer_weight / (offer_weight + _SCALE)
                size += 1

        draw_binomials(streams, trials, probabilities, buyers, size)
        large_count = 0
        for index in range(size):
            offer = offers[index]
            start, stop = starts[offer], starts[offer + 1]
            counts[offer] -= buyers[index]
            if _is_few(buyers[index], stop - start - 1):
                _draw_choices(streams, index, buyers[index], offer_weights[index], 0.0, purchases, start, stop)
            elif stop > start:
                offers[large_count], streams[large_count], trials[large_count] = offer, streams[index], buyers[index]
                large_count += 1
        _split_buyers(streams, weights, starts, items, offers, trials, large_count, purchases)
    return customer_count, income


@jit_force_inline
def _is_few(customers: int, binomial_count: int) -> bool:
    """Return whether a categorical draw for each of `customers` costs less than `binomial_count` binomial draws."""
    return float(customers) * (binomial_count + _UNIFORM_COST) < _BINOMIAL_COST * binomial_count


@jit_subroutine
def _draw_choices(
    streams: Pointer,
    stream_index: int,
    customers: int,
    offer_weight: float,
    outside_weight: float,
    purchases: IntArray,
    start: int,
    stop: int,
) -> int:
    """Fill purchases[start:stop] by inversion for each of `customers`, and return the number of buyers."""
    later_weights = as_floats(get_pointer(purchases))
    draws = as_floats(allocate_stack(_BINOMIAL_COST))
    buyers = 0
    for customer in range(customers):
        draws[customer] = draw_uniform(streams, stream_index) * (offer_weight + outside_weight)
        buyers += draws[customer] < offer_weight
    remaining = buyers
    for entry in range(start, stop):
        later_weight = later_weights[entry]
        later_count = 0
        for customer in range(customers):
            later_count += draws[customer] < later_weight
        purchases[entry] = remaining - later_count
        remaining = later_count
    return buyers


@jit_subroutine
def _split_buyers(
    streams: Pointer,
    weights: FloatArray,
    starts: IntArray,
    items: IntArray,
    offers: Pointer,
    buyers: Pointer,
    size: int,
    purchases: IntArray,
) -> None:
    """Split the `buyers` of `size` nonempty `offers` by conditional binomials, in one batch per position."""
    later_weights = as_floats(get_pointer(purchases))
    probabilities = as_floats(allocate_stack(BATCH_SIZE))
    counts = allocate_stack(BATCH_SIZE)
    position = 0
    while size:
        kept_count = 0
        for index in range(size):
            entry = starts[offers[index]] + position
            if entry + 1 == starts[offers[index] + 1]:
                purchases[entry] = buyers[index]
                continue
            weight = weights[items[entry]] * _SCALE
            probabilities[kept_count] = weight / (weight + later_weights[entry]) if weight else 0.0
            offers[kept_count], streams[kept_count], buyers[kept_count] = offers[index], streams[index], buyers[index]
            kept_count += 1
        size = kept_count
        draw_binomials(streams, buyers, probabilities, counts, size)
        for index in range(size):
            purchases[starts[offers[index]] + position] = counts[index]
            buyers[index] -= counts[index]
        position += 1
