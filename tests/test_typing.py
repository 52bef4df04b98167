"""The public interface is typed: the manual's examples pass `mypy --strict`, and no signature uses a bare `Any`."""

import doctest
import inspect
import subprocess
import sys
import typing
from annotationlib import Format, get_annotations
from functools import cached_property

import numpy as np
import pytest

import fastmnl
from fastmnl import choice_learn, plots, structured
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXPECTED_TYPES = """
from typing import assert_type

import fastmnl

demand = fastmnl.fit_demand("sales.csv")
assert_type(fastmnl.optimize("catalog.csv", demand, 3).names, list[str])
assert_type(fastmnl.optimize_prices("catalog.csv", demand).names, list[str])
assert_type(fastmnl.optimize([2.0, 1.0], [1.0, 1.0]).names, list[str] | None)
assert_type(fastmnl.structured.DUSA([[0, 1]]).ask(), int)
fastmnl.optimise  # type: ignore[attr-defined]
fastmnl.optimize([1.0], [1.0], capacity="3")  # type: ignore[call-overload]
"""


def test_manual_examples_pass_strict_mypy(tmp_path):
    """An ignore comment that is not needed is an error too, so EXPECTED_TYPES also checks what must be rejected."""
    (tmp_path / "expected_types.py").write_text(EXPECTED_TYPES)
    for page in PAGES:
        examples = doctest.DocTestParser().get_examples(page.read_text("utf-8"))
        (tmp_path / f"page_{page.stem.replace('-', '_')}.py").write_text("".join(each.source for each in examples))
    options = [
        "--strict",
        "--config-file=",
        "--follow-imports=silent",
        f"--cache-dir={ROOT / '.mypy_cache' / 'manual'}",
    ]
    command = [sys.executable, "-m", "mypy", *options, *tmp_path.glob("*.py")]
    completed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout + completed.stderr


def is_untyped(annotation):
    """Return whether `annotation` is Any or a generic without arguments, directly or through an alias or a union."""
    if isinstance(annotation, typing.TypeAliasType):
        return is_untyped(annotation.__value__)
    if typing.get_origin(annotation) is typing.Annotated:
        return is_untyped(typing.get_args(annotation)[0])
    if typing.get_origin(annotation) is typing.Union:
        return any(map(is_untyped, typing.get_args(annotation)))
    return any(annotation is untyped for untyped in (typing.Any, dict, list, tuple, np.ndarray))


def iter_annotated_objects(name, public):
    """Yield the function or class, and a class's public methods and properties, each with its qualified name."""
    if inspect.isclass(public):
        for base in public.__mro__:
            if base.__module__.startswith("fastmnl"):
                yield base.__name__, base
                for key, member in vars(base).items():
                    if not key.startswith("_") or key in ("__init__", "__call__", "__getitem__"):
                        yield from iter_annotated_objects(f"{base.__name__}.{key}", getattr(base, key, member))
    elif isinstance(public, property | cached_property):
        yield name, getattr(public, "fget", None) or public.func
    elif inspect.isroutine(public) and hasattr(public, "__annotate__"):
        yield from ((name, signature) for signature in typing.get_overloads(public) or [public])


@pytest.mark.parametrize("module", [fastmnl, structured, plots, choice_learn], ids=lambda module: module.__name__)
def test_public_signatures_have_no_bare_any(module):
    defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    untyped = {
        f"{qualified_name}({key})"
        for name in getattr(module, "__all__", defined)
        if not name.startswith("_")
        for qualified_name, annotated in iter_annotated_objects(name, getattr(module, name))
        for key, annotation in get_annotations(annotated, format=Format.FORWARDREF).items()
        if not key.startswith("_") and is_untyped(annotation)
    }
    assert not untyped, sorted(untyped)
