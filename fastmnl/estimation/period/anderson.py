"""Anderson acceleration of a fixed-point iteration (Walker and Ni, 2011)."""

from collections import deque
from collections.abc import Callable

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl.estimation.period.options import SOLVER


def find_fixed_point(update: Callable[[FloatArray], FloatArray], start: FloatArray, tolerance: float) -> FloatArray:
    """Iterate `update` until no element moves by more than `tolerance`, and return its last result."""
    history = deque[tuple[FloatArray, FloatArray]](maxlen=SOLVER.history_size)
    point, previous_norm = start, np.inf
    for _ in range(SOLVER.max_iteration_count):
        image = update(point)
        step = image - point
        if np.abs(step).max() <= tolerance:
            break
        norm = float(step @ step)
        if norm > previous_norm:
            history.clear()
        point, previous_norm = image, norm
        if history:
            image_changes, step_changes = (np.array([image, step]) - np.array(history)).swapaxes(0, 1)
            mixture = np.linalg.lstsq(step_changes @ step_changes.T, step_changes @ step, rcond=1e-8)[0]
            point = image - (mixture @ image_changes).clip(-SOLVER.max_step, SOLVER.max_step)
        history.append((image, step))
    return image
