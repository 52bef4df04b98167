"""Read price rules from a TOML file, and normalize the argument `rules` of `optimize_prices`."""

import inspect
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.files import PathLike
from fastmnl.optimization.constraints.rules import Rule
from fastmnl.optimization.pricing import rules as price_rules
from fastmnl.optimization.pricing.rules import PriceRule

type RuleSource = PriceRule | Rule | PathLike | Iterable[PriceRule | Rule | PathLike] | None

_RULE_TYPES: dict[str, Any] = {
    "price_ratio": price_rules.PriceRatio,
    "price_gap": price_rules.PriceGap,
    "price_ladder": price_rules.PriceLadder,
    "same_price": price_rules.SamePrice,
    "max_price_changes": price_rules.MaxPriceChanges,
    "price_change_cost": price_rules.PriceChangeCost,
    "min_volume": price_rules.MinVolume,
    "min_margin": price_rules.MinMargin,
    "keep_assortment": price_rules.KeepAssortment,
    "rule": Rule,
}
_TEXT_KEYS = {"first", "second", "size", "per", "amounts", "name"}


def read_price_rules(path: PathLike) -> list[PriceRule | Rule]:
    """Read a TOML file of rules. Each table is named for a rule's class, in snake case, and holds its arguments.

    A rule with one argument may be a plain key, such as `min_volume = 0.97`, and so may `keep_assortment = true`.

    Parameters
    ----------
    path : the file, in UTF-8.

    Returns
    -------
    The rules, for the argument `rules` of `optimize_prices`.

    Examples
    --------
    >>> fastmnl.read_price_rules("examples/rules.toml")
    [MaxPriceChanges(5), MinVolume(0.97), PriceRatio('Darjeeling', 'Assam', at_most=1.5)]
    """
    try:
        document = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    if not document:
        raise InputError(f"{path} holds no rules")
    rules = []
    for kind, entries in document.items():
        if kind not in _RULE_TYPES:
            raise InputError(f"{path} has the unknown rule {kind!r}; the rules are {', '.join(_RULE_TYPES)}")
        for number, entry in enumerate(entries if isinstance(entries, list) else [entries], start=1):
            try:
                rules += _parse_rule(kind, entry)
            except (InputError, InputTypeError) as error:
                location = f"{kind} number {number}" if isinstance(entries, list) else kind
                error_type = type(error) if isinstance(error, InputError) else InputError
                raise error_type(f"{path}, {location}: {error}") from None
    return rules


def _parse_rule(kind: str, entry: Any) -> list[PriceRule | Rule]:
    rule_type = _RULE_TYPES[kind]
    parameters = inspect.signature(rule_type).parameters
    required_keys = [key for key, parameter in parameters.items() if parameter.default is parameter.empty]
    if kind == "keep_assortment" and isinstance(entry, bool):
        return [rule_type()] * entry
    if not isinstance(entry, dict):
        if len(required_keys) != 1:
            expected = "true or false" if kind == "keep_assortment" else f"a table, [[{kind}]]"
            raise InputError(f"the value is {entry!r}, but must be {expected}")
        entry = {required_keys[0]: entry}
    for key, value in entry.items():
        if key in _RULE_TYPES:
            raise InputError(f"{key} is inside this table; move it above the first table of the file")
        if key not in parameters:
            raise InputError(f"the key {key!r} is unknown; the keys are {', '.join(parameters)}")
        _check_value(key, value, allows_table=kind == "rule")
    if missing_keys := [key for key in required_keys if key not in entry]:
        raise InputError(f"the key {missing_keys[0]!r} is missing")
    return [rule_type(**entry)]


def _check_value(key: str, value: Any, allows_table: bool) -> None:
    if key == "items":
        is_valid = isinstance(value, list) and all(isinstance(name, str) for name in value)
        expected = "a list of names in quotes"
    elif key in _TEXT_KEYS:
        is_valid, expected = isinstance(value, str) and value != "", "a name in quotes"
    else:
        numbers = value.values() if allows_table and isinstance(value, dict) else [value]
        is_valid, expected = all(type(number) in (int, float) for number in numbers), "a number"
    if not is_valid:
        raise InputError(f"{key} is {value!r}, but must be {expected}")


def as_price_rules(rules: Any) -> list[PriceRule | Rule]:
    """Return the argument `rules` as a list, with each path replaced by the rules in its file."""
    if isinstance(rules, str | Mapping) or not isinstance(rules, Iterable):
        rules = [] if rules is None else [rules]
    rule_list = []
    for index, rule in enumerate(rules):
        if not isinstance(rule, PriceRule | Rule | str | os.PathLike):
            raise InputTypeError(
                f"rules[{index}] is a {type(rule).__name__}, but must be a price rule, a Rule or a path"
            )
        rule_list += [rule] if isinstance(rule, PriceRule | Rule) else read_price_rules(rule)
    return rule_list
