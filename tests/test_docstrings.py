"""Every example in a docstring runs, with `fastmnl`, `structured` and `np` imported."""

import doctest
import importlib
import inspect
import pkgutil
import re
from types import FunctionType

import numpy as np
import pytest

import fastmnl
from fastmnl import structured
from tests.conftest import ROOT

MODULES = [module.name for module in pkgutil.walk_packages(fastmnl.__path__, "fastmnl.") if "__" not in module.name]


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    imported = {"fastmnl": fastmnl, "structured": structured, "np": np}
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.testmod(importlib.import_module(name), extraglobs=imported, optionflags=flags).failed == 0


@pytest.mark.parametrize("package", [fastmnl, structured], ids=lambda package: package.__name__)
def test_public_names_have_examples(package):
    undocumented = [name for name in package.__all__ if ">>>" not in (getattr(package, name).__doc__ or "")]
    assert undocumented == []


def find_documented_parameters(docstring):
    """Return the names with an entry in the Parameters section. `a, b : ...` is an entry for both."""
    section = re.search(r"^Parameters\n-+\n(.*?)(?=^\w[\w ]*\n-+$|\Z)", docstring or "", re.DOTALL | re.MULTILINE)
    entries = re.findall(r"^([\w*]+(?:,\s+[\w*]+)*)(?: :|$)", section[1] if section else "", re.MULTILINE)
    return {name for entry in entries for name in re.findall(r"\w+", entry)}


def test_only_entries_of_parameters_section_count():
    docstring = "Use `a`.\n\nParameters\n---\nb, *c : like `d`,\n    e : f\ng : int\n\nReturns\n---\nh : int"
    assert find_documented_parameters(docstring) == {"b", "c", "g"}


@pytest.mark.parametrize("package", [fastmnl, structured], ids=lambda package: package.__name__)
def test_public_parameters_have_entries(package):
    """Check every exported function, and every exported class that has a Parameters section."""
    missing = {}
    for name in package.__all__:
        public = getattr(package, name)
        documented = find_documented_parameters(inspect.getdoc(public))
        if inspect.isclass(public) and not documented:
            continue
        if undocumented := [
            parameter for parameter in inspect.signature(public).parameters if parameter not in documented
        ]:
            missing[name] = undocumented
    assert not missing, "\n".join(f"{name}: {', '.join(parameters)}" for name, parameters in missing.items())


@pytest.mark.parametrize("package", [fastmnl, structured], ids=lambda package: package.__name__)
def test_public_members_have_docstrings(package):
    missing = [
        f"{name}.{member_name}"
        for name in package.__all__
        for member_name, member in inspect.getmembers(getattr(package, name))
        if isinstance(member, FunctionType | property)
        and not member_name.startswith("_")
        and not inspect.getdoc(member)
    ]
    assert missing == []
