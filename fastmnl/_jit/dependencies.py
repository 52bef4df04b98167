"""Find the source dependencies of a kernel: its module, and that module's transitive imports from fastmnl."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_ANY_MODULE = "*"
"""A wildcard for an import that could reach any module, such as `import fastmnl`."""
_DYNAMIC_IMPORT_NAMES = {"import_module", "__import__", "modules"}


def snapshot_loaded_sources() -> None:
    """Read the loaded modules now, because an upgrade may replace their files before a kernel is compiled."""
    for module in _list_loaded_modules():
        _read_source(module)


@cache
def compute_source_digest(module: str) -> str:
    """Return the SHA-256 digest of the source of `module`."""
    return hashlib.sha256(_read_source(module)).hexdigest()


def find_dependencies(module: str) -> list[str]:
    """Return `module` and every loaded fastmnl module that it imports, directly or transitively."""
    loaded = _list_loaded_modules()
    dependencies = [module]
    for importer in dependencies:
        imported = _find_imports(importer)
        if _ANY_MODULE in imported:
            return loaded
        dependencies += [name for name in loaded if name in imported and name not in dependencies]
    return dependencies


def _list_loaded_modules() -> list[str]:
    return [name for name in list(sys.modules) if _is_fastmnl_module(name)]


def _is_fastmnl_module(name: str) -> bool:
    return name.partition(".")[0] == "fastmnl"


def _is_package(module: str) -> bool:
    return _ROOT.joinpath(*module.split(".")).is_dir()


@cache
def _read_source(module: str) -> bytes:
    """Return the source of `module`, or b"" if it has no source file."""
    base_path = _ROOT.joinpath(*module.split("."))
    for path in (base_path / "__init__.py", base_path.with_suffix(".py")):
        if path.is_file():
            return path.read_bytes()
    return b""


@cache
def _find_imports(module: str) -> set[str]:
    nodes = list(ast.walk(ast.parse(_read_source(module))))
    package = module if _is_package(module) else module.rpartition(".")[0]
    imported = {name for node in nodes for name in _iter_imported_modules(node, package)}
    return imported | {_ANY_MODULE} if _has_dynamic_imports(nodes) else imported


def _iter_imported_modules(node: ast.AST, package: str) -> Iterator[str]:
    """Yield the modules that an import statement exposes. Importing a package exposes all of its submodules."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            if _is_fastmnl_module(alias.name):
                yield alias.name if alias.asname and not _is_package(alias.name) else _ANY_MODULE
    elif isinstance(node, ast.ImportFrom):
        origin = resolve_name("." * node.level + (node.module or ""), package)
        for alias in node.names if _is_fastmnl_module(origin) else ():
            member = f"{origin}.{alias.name}"
            if alias.name == "*" or _is_package(member):
                yield _ANY_MODULE
            else:
                yield member if _read_source(member) else origin


def _has_dynamic_imports(nodes: list[ast.AST]) -> bool:
    """Return whether a module both imports by name and has a value from which to build a fastmnl module name."""
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    names |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    strings = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    can_name_fastmnl_module = bool(names & {"__name__", "__package__"}) or any(map(_is_fastmnl_module, strings))
    return can_name_fastmnl_module and bool(names & _DYNAMIC_IMPORT_NAMES)
