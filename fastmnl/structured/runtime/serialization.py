"""Serialize a policy's state by key, so that the file format is independent of the memory layout.

`Policy.save` writes the counters to the header, and adds the rewards, the structure and the policy's attributes.
"""

from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.errors import InputError
from fastmnl.io.state.archive import Arrays
from fastmnl.io.state.schema import serialize_fields
from fastmnl.structured.runtime.state import ARM_KEYS, COUNTER_KEYS, TEST_KEYS, PolicyState

KIND = "policy"
FORMAT = 4


def get_state_arrays(state: PolicyState) -> dict[str, Any]:
    """Return views of everything but the counters, by saved key. Record fields are also named by their saved keys."""
    return serialize_fields(state) | {
        "memory_arms": state.arms.view([(key, float) for key in ARM_KEYS]),
        "memory_tests": state.tests.view([(key, float) for key in TEST_KEYS]),
    }


def restore_state(state: PolicyState, counters: dict[str, Any], arrays: Arrays) -> None:
    """Fill a new `state` from a file. No size is read from the file, so it cannot cause an out-of-bounds access."""
    for key, field in COUNTER_KEYS.items():
        state.counters[field] = checks.check_number(key, counters[key])
    for key in ("round", "reports"):
        if counters[key] < 0:
            raise InputError(f"{key} is {counters[key]:g}, but must be at least 0")
    for name, view in get_state_arrays(state).items():
        for field in view.dtype.names or [...]:
            saved = arrays[name][field]
            checks.check_elements(name if field is ... else f"{name} {field}", saved, ~np.isnan(saved), "a number")
            view[field] = saved.reshape(view.shape)
    if not 0 <= (recheck_arm := state.counters["recheck_arm"]) < state.arms.size:
        raise InputError(f"recheck_arm is {recheck_arm:g}, but must be in range({state.arms.size})")
    if state.arms["paused"].all():
        raise InputError("every arm is paused")
    # Kernels require an open arm. They apply the limits on pending pulls again.
    state.arms["closed"] = state.arms["paused"]
