"""Save and load an experiment. Every part has a literal key."""

from typing import Any

from fastmnl._utils import checks
from fastmnl._utils.rng import create_generator
from fastmnl.experiments.constraints import restore_constraints
from fastmnl.experiments.features import restore_features
from fastmnl.experiments.item_names import check_names
from fastmnl.experiments.methods.base import MethodSettings
from fastmnl.experiments.methods.registry import create_method
from fastmnl.experiments.migrations import migrate_experiment_2
from fastmnl.experiments.observation_log import ObservationLog
from fastmnl.experiments.rounds import RoundController
from fastmnl.experiments.state import ExperimentState
from fastmnl.io.state.archive import PathOrFile, load_state, save_state
from fastmnl.io.state.migrations import MIGRATIONS
from fastmnl.io.state.schema import deserialize_fields, serialize_fields, split_arrays

_KIND = "experiment"
FORMAT = 3
MIGRATIONS[_KIND, 2] = migrate_experiment_2


def save_experiment(path: PathOrFile, rounds: RoundController, metadata: dict[str, Any]) -> None:
    state, method = rounds.state, rounds.method
    fields, arrays = split_arrays(serialize_fields(state))
    rule_fields, rule_arrays = split_arrays(serialize_fields(state.rules))
    feature_fields, feature_arrays = split_arrays(serialize_fields(state.features) if state.features else {})
    fields |= {
        "settings": serialize_fields(method.settings),
        "names": None if state.names is None else list(state.names),
        "rules": rule_fields,
        "features": feature_fields or None,
        "rng": state.rng.bit_generator.state,
        "revision": rounds.revision,
        "metadata": metadata,
    }
    if state.labels is not None:
        fields["labels"] = list(state.labels)
    arrays |= rule_arrays | feature_arrays | state.observations.get_saved_arrays() | method.get_saved_arrays()
    save_state(path, _KIND, FORMAT, fields, arrays)


def load_experiment(path: PathOrFile) -> tuple[RoundController, dict[str, Any]]:
    with load_state(path, _KIND, FORMAT) as (fields, arrays):
        item_count = arrays["revenues"].size
        state = deserialize_fields(
            ExperimentState,
            {**fields, **arrays},
            rng=create_generator(0),
            observations=ObservationLog(item_count),
            rules=restore_constraints(fields["rules"], arrays, item_count, fields["capacity"]),
            features=restore_features(fields["features"], arrays, item_count),
            names=check_names(fields["names"], item_count),
            labels=check_names(fields.get("labels"), item_count),
        )
        checks.check_same_length("available", state.available.size, "revenues", item_count)
        checks.check_same_length("log_revenues", state.log_revenues.size, "revenues", item_count)
        settings = deserialize_fields(MethodSettings, fields["settings"])
        method = create_method(state, settings.method, settings.rounds, settings.weight_cap)
        # Starting a method may draw from the generator, so its state is restored afterwards.
        state.rng.bit_generator.state = fields["rng"]
        state.observations.restore(arrays)
        method.restore(arrays, state)
        return RoundController(state, method, checks.check_count("revision", fields["revision"])), dict(
            fields["metadata"]
        )
