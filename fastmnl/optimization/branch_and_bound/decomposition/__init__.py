"""Lagrangian decomposition by segment, whose bound stays tight for hundreds or thousands of segments.

Each segment k selects its own set, and pays the penalty p_kj for item j. A master problem earns the penalties back:

    revenue <= sum over segments of share_k max over S of [R_k(S) - sum of p_kj over S]
             + max over feasible x of sum over items of x_j sum(share_k p_kj).

Any penalties give a valid bound. The alternating direction method of multipliers (ADMM) lowers it.

    subproblem   a valid bound on one segment's maximum
    bundle       the sets that a segment has selected, and the proximal step over their convex hull
    master       the projection onto the rules, and the master problem's bound
    admm         the penalties of one node, and the passes over the segments
    search       branch and bound on items, with item fixing
"""
