"""Exact assortment optimization for the MNL under cardinality and group (partition matroid) constraints.

Python calls `driver`; the algorithm is in `kernel`. A set's expected revenue exceeds t exactly when its sum of
(revenue - t) * weight exceeds t * no_purchase_weight. That sum is linear in the items, so the parametric subproblem
of Dinkelbach's method (1967) is solved by a greedy selection. The modules share these terms:

threshold : the revenue t, which is Dinkelbach's parameter.
score : an item's (revenue - threshold) * weight.
cutoff : the score threshold. The selected items are those with a score above it.
entry score : the score that an unselected item must exceed to change the optimal set.
candidates : the items that pass screening, copied from the catalog to a `CandidateBuffer`.
block maximum : the item with the highest score in one column of the catalog, viewed as a row-major matrix.
forced items : the items that must be offered. The others are free.
bitmask : one bit per item in a block of 64, set if the item passes screening.
page : the positions, of which a ranking fills the first ones.
numerator : the sum of revenue * weight over a set.
"""
