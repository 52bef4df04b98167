"""Write the example tables: a fictional tea store, with sales simulated from a known logit model."""

import csv
from datetime import date, timedelta
from pathlib import Path

import numpy as np

# item, kind, price, cost, and the true base utility
TEAS = [
    ("Assam", "black", 4.5, 1.4, 0.5),
    ("Darjeeling", "black", 7.5, 3.1, 0.9),
    ("Earl Grey", "black", 5.0, 1.5, 1.0),
    ("Lapsang", "black", 6.5, 2.2, -0.3),
    ("Sencha", "green", 6.0, 2.4, 0.7),
    ("Matcha", "green", 9.5, 4.6, 1.6),
    ("Jasmine", "green", 5.5, 1.9, 0.4),
    ("Genmaicha", "green", 5.0, 2.0, -0.4),
    ("Peppermint", "herbal", 3.0, 1.2, 0.6),
    ("Camomile", "herbal", 3.5, 1.3, 0.2),
    ("Rooibos", "herbal", 4.5, 1.1, 0.1),
    ("Hibiscus", "herbal", 4.0, 1.6, -0.6),
]
SENSITIVITY, VISIT_COUNT, OFFER_SIZE = 0.35, 1200, 4
FIRST_DAY, DAY_COUNT, REFUND_PROBABILITY = date(2026, 3, 2), 120, 0.01
# The days on which a tea is unavailable: one is listed late, and two have stockouts.
UNAVAILABLE_DAYS = {"Jasmine": range(70), "Earl Grey": range(30, 44), "Peppermint": range(90, 93)}
# A segment's name and share; its utility of price, of green and of herbal tea against black, and of no purchase.
SEGMENTS = [
    ("connoisseurs", 0.3, -0.1, 0.6, -2.5, 0.3),
    ("breakfast", 0.4, -0.6, -1.5, -1.8, -2.4),
    ("evening", 0.3, -0.5, 0.4, 2.4, 0.2),
]
RESPONDENT_COUNT, TASK_COUNT = 150, 8


def write_csv(name, column_names, rows):
    with Path(__file__).with_name(name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([column_names, *rows])


def write_transaction_log(rng):
    """Write order lines, which list only purchases, and visitor counts. Prices and utilities change each week."""
    names, _, list_prices, _, base_utilities = (np.array(column) for column in zip(*TEAS, strict=True))
    lines, visitor_counts = [], []
    for day in range(DAY_COUNT):
        if day % 7 == 0:
            prices = list_prices + rng.choice([-1, -0.5, 0, 0, 0.5, 1], len(TEAS))
            utility_shocks = rng.normal(0, 0.1, len(TEAS))
        is_available = np.array([day not in UNAVAILABLE_DAYS.get(name, ()) for name in names])
        weights = np.exp(base_utilities + utility_shocks - SENSITIVITY * prices) * is_available
        today = FIRST_DAY + timedelta(day)
        visitor_count = rng.poisson(90 if today.weekday() > 4 else 55)
        visitor_counts.append((today, visitor_count))
        for choice in rng.choice(len(TEAS) + 1, visitor_count, p=np.append(weights, 1) / (weights.sum() + 1)):
            if choice < len(TEAS):
                lines.append((today, names[choice], 1, prices[choice]))
                if rng.random() < REFUND_PROBABILITY:
                    lines.append((today, names[choice], -1, prices[choice]))
    write_csv("till.csv", ["date", "item", "quantity", "price"], lines)
    write_csv("footfall.csv", ["date", "visitors"], visitor_counts)


def write_survey(rng):
    """Write a conjoint survey. Each respondent belongs to one segment, and makes eight choices among three teas."""
    write_csv("respondents.csv", ["respondent", "share", "price", "kind=green", "kind=herbal", "none"], SEGMENTS)
    rows = []
    for respondent in range(1, RESPONDENT_COUNT + 1):
        segment = rng.choice(len(SEGMENTS), p=[parameters[1] for parameters in SEGMENTS])
        _, _, price_coefficient, green, herbal, no_purchase_utility = SEGMENTS[segment]
        part_worths = {"black": 0, "green": green, "herbal": herbal}
        for task in range(1, TASK_COUNT + 1):
            offered = [(rng.choice(list(part_worths)), rng.integers(3, 10)) for _ in range(3)]
            utilities = [part_worths[kind] + price_coefficient * price for kind, price in offered]
            choice = np.argmax(np.append(utilities, no_purchase_utility) + rng.gumbel(size=4))
            rows += [
                (respondent, task, position + 1, *tea, int(position == choice)) for position, tea in enumerate(offered)
            ]
    write_csv("survey.csv", ["respondent", "task", "alt", "kind", "price", "chosen"], rows)


def main():
    rng = np.random.default_rng(1)
    catalog = [
        (item, kind, price, cost, round(price - cost, 2), round(np.exp(base_utility - SENSITIVITY * price), 4))
        for item, kind, price, cost, base_utility in TEAS
    ]
    write_csv("catalog.csv", ["item", "kind", "price", "cost", "revenue", "weight"], catalog)

    sales = []
    for visit in range(1, VISIT_COUNT + 1):
        offered = [TEAS[index] for index in np.sort(rng.choice(len(TEAS), OFFER_SIZE, replace=False))]
        prices = [tea[2] + rng.choice([-1, 0, 1]) for tea in offered]
        utilities = [tea[4] - SENSITIVITY * price for tea, price in zip(offered, prices, strict=True)]
        choice = np.argmax(np.append(utilities, 0) + rng.gumbel(size=OFFER_SIZE + 1))
        sales += [(visit, tea[0], prices[position], int(position == choice)) for position, tea in enumerate(offered)]
    write_csv("sales.csv", ["visit", "item", "price", "chosen"], sales)

    write_transaction_log(np.random.default_rng(2))
    write_survey(np.random.default_rng(3))

    arms = [(f"{price} a month", price, round(0.5 / (1 + np.exp(0.3 * (price - 9))), 3)) for price in range(4, 21, 2)]
    write_csv("prices.csv", ["arm", "price", "probability"], arms)


if __name__ == "__main__":
    main()
