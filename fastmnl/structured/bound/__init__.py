"""The regret lower bound, its conic programs and their certificates.

Notation follows Van Parys and Golrezaei: P is the probability table, x any arm, o an outcome, and y the arm under test.
Arm y is *deceitful* if some table Q in the structure equals P on the best arms and gives y a higher mean. Its
*distance* Dist(eta, y) is the minimum of sum eta(x) KL(P(x), Q(x)) over such tables. The divergences to one such Q form
a *cut* (cutting plane), whose product with any weights is an upper bound on the distance.

`cutting_planes.solve_dual_program` solves the paper's dual program by decomposition. It alternates between `rates` (the
master linear program) and `distances` (one conic program per arm, from `dual_program.build_dual_program`). Those are
stated in the variables of `null_space`, reduced by `presolve`, solved by `conic` or `interior_point`, and checked by
`certificates`.
"""
