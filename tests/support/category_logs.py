"""A small log of daily sales in several categories."""

import numpy as np
import pandas as pd


def draw_category_sales(categories=("tea", "jam", "oil")):
    """Return 12 days of 4 items per category, with the rows of the categories interleaved."""
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([range(1, 13), range(4), categories], names=["day", "number", "category"])
    sales = index.to_frame(index=False)
    numbers = sales.pop("number")
    sales["item"] = sales.category + numbers.astype(str)
    sales["price"] = (rng.uniform(2, 4, len(sales)) + numbers).round(2)
    sales["units"] = rng.poisson(150 * np.exp(-0.5 * sales.price + 0.4 * numbers)) + 1
    return sales.assign(cost=1.0, customers=1000)
