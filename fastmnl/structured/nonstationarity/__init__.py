"""Event time, delayed feedback and nonstationary demand.

`periods` counts the asks and reports by period, and `delayed_feedback` corrects them for the pending pulls. `history`
removes the noise that `period_effects` measures, and splits the periods into *epochs* of stationary demand, by the test
in `change_detection`. Similar epochs, such as all weekends, form a *regime*. Two regimes may differ in *level*, a
common factor on every arm's purchase probability, or in *shape*, which is any other difference. `pooling` rescales
other regimes' counts to the current level.
"""
