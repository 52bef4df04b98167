"""Assortment and price optimization for a mixture of MNL models, whose profit has several local maxima.

`driver` runs three steps: `segment_optima` bounds the profit and the optimal prices, `multistart` alternates between
`ascent` and `coordinate_search`, and `grid` tightens the bound by branch and bound.
"""
