"""Check the package structure: import layers, module-level imports, confined APIs and mirrored test directories."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import fastmnl
from fastmnl.models import registry
from tests.conftest import ROOT

PACKAGE = Path(fastmnl.__file__).parent
LAYERS = [
    {"_utils", "_jit"},
    {"io"},
    {"data"},
    {"models"},
    {"optimization", "estimation"},
    {"evaluation"},
    {"reports", "experiments", "structured", "c", "choice_learn"},
    {"plots", "_warmup"},
    {"cli"},
    {"__init__", "__main__"},
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts}
NUMBA_INTERNALS = ("llvmlite", "numba.core", "numba.cpython", "numba.extending", "numba.np")
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def walk_module(module):
    return ast.walk(ast.parse((PACKAGE / module).read_text("utf-8")))


def find_imports(module):
    """Yield every dotted name that `module` imports, including inside functions."""
    for node in walk_module(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("module", MODULES, ids=str)
def test_imports_follow_layer_order(module):
    subpackage = Path(module.parts[0]).stem
    for name in find_imports(module):
        root, _, submodule = name.partition(".")
        if root != "fastmnl":
            continue
        if submodule:
            assert LEVELS[submodule.split(".")[0]] <= LEVELS[subpackage], name
        else:
            assert subpackage in ("cli", "_warmup"), f"{module} imports fastmnl, which imports every layer"


@pytest.mark.parametrize("module", [module for module in MODULES if module.parts[0] != "_jit"], ids=str)
def test_numba_internals_are_confined_to_jit(module):
    attributes = [ast.unparse(node) for node in walk_module(module) if isinstance(node, ast.Attribute)]
    keywords = [node.arg for node in walk_module(module) if isinstance(node, ast.keyword)]
    assert not [name for name in [*find_imports(module), *attributes] if name.startswith(NUMBA_INTERNALS)]
    assert not [name for name in attributes if name.endswith("._cache") and name != "self._cache"]
    assert "_nrt" not in keywords


def test_imports_have_no_cycles():
    """Lazy and function-level imports count. The re-exports of a package's `__init__` do not."""
    modules = {".".join(("fastmnl", *module.with_suffix("").parts)): module for module in MODULES}
    graph = {
        name: {prefix for imported in find_imports(module) for prefix in (imported, imported.rpartition(".")[0])}
        for name, module in modules.items()
    }
    assert "fastmnl.models.base" in graph["fastmnl.models.mnl"]
    TopologicalSorter(graph).prepare()  # Raises a CycleError that lists the cycle.


def find_type_tests(module):
    """Yield the source of each isinstance or issubclass call, class pattern and comparison of types."""
    for node in walk_module(module):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
            if ast.unparse(node.args[0]) != "other":  # The operand of `__eq__`.
                yield ast.unparse(node)
        elif isinstance(node, ast.MatchClass):
            yield ast.unparse(node.cls)
        elif isinstance(node, ast.Compare) and re.search(r"\btype\(|__class__", ast.unparse(node)):
            yield ast.unparse(node)


def test_model_type_tests_are_confined_to_adapter_and_registry():
    model_types = [fastmnl.ChoiceModel, fastmnl.Demand, *registry.ASSORTMENT_SOLVERS, *registry.DEMANDS.values()]
    pattern = re.compile(rf"\b({'|'.join(model_type.__name__ for model_type in model_types)})\b")
    modules = {module.as_posix() for module in MODULES if any(map(pattern.search, find_type_tests(module)))}
    assert modules - {"models/registry.py"} == {"optimization/adapter.py"}


def test_functions_contain_no_imports():
    """A module-level `lazy` import defers loading too, and keeps a module's dependencies in one list."""
    locations = {
        f"{module}:{node.lineno}"
        for module in MODULES
        for function in walk_module(module)
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    assert not locations, "\n".join(sorted(locations))


def test_test_directories_mirror_packages():
    test_directories = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    packages = {module.parent for module in MODULES if module.name == "__init__.py"}
    assert test_directories - packages == set()
    assert {package for package in packages if len(package.parts) == 1} - test_directories == set()
