"""Assortments and prices under the nested logit, by one search: an assortment problem is one with fixed prices.

Nest n has the total weight V, the numerator N = sum(w r), the attraction B_n = V^g, and A_n = B_n N / V. The revenue is
A / h(B), for the sums A and B over the nests. Where h is replaced by a line, a revenue is attainable if and only if
A - t B exceeds a cutoff, for a threshold t. That is Dinkelbach's subproblem, and it is separable by nest.

    selection    the best items and prices of one nest, for an objective that is linear in (V, N)
    sweep        the maximum for a small nest with fixed prices and one penalty per item, by a kinetic sort
    nest_search  the maximum of A_n - t B_n minus item penalties, by a search on the convex hull of the points (V, N)
    instance     the problem's arrays, and the call of the kernel
    lagrangian   the penalties that enforce constraints across nests
    screening    a working set for a large catalog with a capacity, and the test that excludes the other items
    tree         Dinkelbach's method, with branching on B and on the duality gap
    heuristics   the revenue-ordered and greedy sets, for an interrupted search
    driver       the entry points: presolve, the first incumbent, and the result
"""
