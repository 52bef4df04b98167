"""Spatial branch and bound for mixtures of MNLs (latent class logit) and linear constraints.

For the assortment x, segment k has the numerator N_k = sum(r v_k x), the total weight D_k = 1 + sum(v_k x) and the
revenue t_k = N_k / D_k. The search maximizes sum(share_k t_k), a sum of ratios. Each node bounds every (t_k, D_k) by
a box. Over a box, the convex hull of N = t D (the McCormick envelope) is spanned by the four corners, so the
relaxation is a linear program with three rows per segment.

    problem              the problem's arrays, and the nodes
    constraints          conversion of constraints and rules to rows
    scaling              rescaling of extreme weights
    cardinality_bounds   the boxes that the cardinality constraint implies
    relaxation           the LP relaxation, solved by HiGHS for its multipliers
    lagrangian           the Lagrangian bound, which is valid despite the LP's rounding errors
    bound_tightening     optimality-based bound tightening, by `knapsack` relaxations
    reduced_cost_fixing  variable fixing by reduced costs and by constraint propagation
    heuristics           the simple heuristics, by `construction` and `repair`, that an interrupted search matches
    segment_optima       the bound that remains if the limits allow no search
    local_search         the primal heuristic
    enumeration          implicit enumeration of small nodes
    branching            item branching and spatial branching, with its `options`
    tree                 the best-first search, with its `incumbent` and `work_budget`
    tie_breaking         the choice among sets of equal revenue
    infeasibility        the deletion filter that finds conflicting constraints
    driver               the entry point
    black_box            a separate solver, for models without a specialized one
"""
