"""The kernel cache rejects stale and corrupt entries, and tolerates a read-only file system."""

import os
import shutil
from pathlib import Path

import pytest

import fastmnl
from tests.conftest import run_python

DECORATORS = "from fastmnl._jit.decorators import jit_kernel, jit_subroutine\n"
IMPORTS = {
    "name": ("from fastmnl.constant import FACTOR", "FACTOR"),
    "module": ("from fastmnl import constant", "constant.FACTOR"),
    "alias": ("import fastmnl.constant as other", "other.FACTOR"),
    "dotted": ("import fastmnl.constant", "fastmnl.constant.FACTOR"),
    "relative": ("from .constant import FACTOR", "FACTOR"),
    "star": ("from fastmnl.constant import *", "FACTOR"),
    "indented": ("if True:\n    from \\\n fastmnl.constant import FACTOR", "FACTOR"),
    "function_level": (
        "def get():\n    from fastmnl.constant import FACTOR\n    return FACTOR\nFACTOR = get()",
        "FACTOR",
    ),
    "lazy": ("lazy from fastmnl.constant import FACTOR\nVALUE = FACTOR", "VALUE"),
    "lazy_module": ("lazy import fastmnl.constant as other\nVALUE = other.FACTOR", "VALUE"),
    "lazy_reexport": ("from fastmnl.by_lazy import FACTOR", "FACTOR"),
    "dynamic": ("import importlib\nother = importlib.import_module('fastmnl.constant')", "other.FACTOR"),
    "reexport": ("from fastmnl.by_alias import other", "other.FACTOR"),
}


@pytest.fixture
def package_copy(tmp_path):
    """A copy of the package with a kernel whose callee and constant are in other files."""
    package = shutil.copytree(
        Path(fastmnl.__file__).parent, tmp_path / "fastmnl", ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "constant.py").write_text("FACTOR = 1")
    (package / "callee.py").write_text(
        f"{DECORATORS}from fastmnl import constant\ninner = jit_subroutine(lambda: 5 * constant.FACTOR)"
    )
    (package / "caller.py").write_text(
        f"{DECORATORS}from fastmnl.callee import inner\nouter = jit_kernel(lambda x: inner() + x)"
    )

    with (package / "_warmup.py").open("a") as file:
        file.write("import fastmnl.caller\n_PARTS = dict.fromkeys('ab', lambda: fastmnl.caller.outer(0))\n")

    def run_kernels(setup="", modules=("caller",), **environment):
        script = f"{setup}\n"
        for module in modules:
            script += f"from fastmnl.{module} import outer\n"
            script += "print(outer(0), 'cached' if outer.stats.cache_hits else 'compiled')\n"
        clean_environment = {"PYTHONPATH": "", "NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": "1"}
        clean_environment["XDG_CACHE_HOME"] = str(tmp_path / "home")
        return run_python(script, cwd=tmp_path, env=clean_environment | environment).strip()

    return package, run_kernels


def edit_preserving_stat(path, old, new):
    """Edit a file without changing its size or modification time."""
    status = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_import_change_invalidates_cache_for_every_import_form(package_copy):
    package, run_kernels = package_copy
    for name, (statement, factor) in IMPORTS.items():
        (package / f"by_{name}.py").write_text(
            f"{DECORATORS}{statement}\nouter = jit_kernel(lambda x: 5 * {factor} + x)"
        )
    modules = ["caller", *(f"by_{name}" for name in IMPORTS)]
    assert set(run_kernels(modules=modules).splitlines()) == {"5 compiled"}
    assert set(run_kernels(modules=modules).splitlines()) == {"5 cached"}
    edit_preserving_stat(package / "constant.py", "1", "2")
    assert set(run_kernels(modules=modules).splitlines()) == {"10 compiled"}


def test_unloaded_lazy_dependency_invalidates_cache(package_copy):
    package, run_kernels = package_copy
    (package / "deferred.py").write_text(
        f"{DECORATORS}lazy from fastmnl.constant import FACTOR\nouter = jit_kernel(lambda x: 5 * FACTOR + x)"
    )
    resolve_import = "import fastmnl.deferred; fastmnl.deferred.FACTOR"
    assert run_kernels(resolve_import, modules=["deferred"]) == "5 compiled"
    assert run_kernels(modules=["deferred"]) == "5 cached"
    edit_preserving_stat(package / "constant.py", "1", "2")
    # The stale kernel is rejected, and Numba cannot compile against the unresolved import.
    with pytest.raises(AssertionError, match="lazy_import"):
        run_kernels(modules=["deferred"])
    assert run_kernels(resolve_import, modules=["deferred"]) == "10 compiled"


def test_upgrade_during_process_lifetime_invalidates_cache(package_copy):
    _, run_kernels = package_copy
    upgrade = "import pathlib, fastmnl.caller; pathlib.Path('fastmnl/constant.py').write_text('FACTOR = 2')"
    assert [run_kernels(upgrade), run_kernels()] == ["5 compiled", "10 compiled"]


def test_corrupt_cache_entry_is_recompiled(package_copy):
    package, run_kernels = package_copy
    script = """
import importlib, pathlib, fastmnl.caller
fastmnl.caller.outer(0)
(path,) = pathlib.Path("fastmnl/__pycache__").glob("*.nbc")
content = path.read_bytes()
for corrupt in (b"", content[: len(content) // 2], content[:-900] + bytes(100) + content[-800:], b"{}\\n"):
    path.write_bytes(corrupt)
    outer = importlib.reload(fastmnl.caller).outer
    assert (outer(0), outer.stats.cache_hits) == (5, {})
importlib.reload(fastmnl.caller).outer(0.5)
"""
    assert run_kernels(script) == "5 cached"
    # Each signature has a separate file, so processes that compile different signatures never conflict.
    assert len(list((package / "__pycache__").iterdir())) == 2


# Root ignores permissions, so an audit hook rejects the writes, as on a read-only file system.
READ_ONLY = """
import os, sys
def reject_writes(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise OSError(30, "Read-only file system")
sys.addaudithook(reject_writes)
"""


def test_read_only_installation_compiles_and_loads_cache(package_copy):
    _, run_kernels = package_copy
    assert run_kernels(READ_ONLY, HOME="/nonexistent") == "5 compiled"
    assert run_kernels() == "5 compiled"
    assert run_kernels(READ_ONLY, HOME="/nonexistent") == "5 cached"


WARMUP = "import fastmnl; fastmnl.warmup('a')"


def test_warmup_fills_cache_from_subprocesses(package_copy):
    _, run_kernels = package_copy
    assert run_kernels("import fastmnl; fastmnl.warmup()", NUMBA_NUM_THREADS="2") == "5 cached"


def test_warmup_fails_only_if_a_kernel_cannot_be_cached(package_copy):
    _, run_kernels = package_copy
    with pytest.raises(AssertionError, match=r"CacheError: cannot write .*__pycache__ \(Read-only file system\)"):
        run_kernels(READ_ONLY + WARMUP)
    assert run_kernels() == "5 compiled"
    assert run_kernels(READ_ONLY + WARMUP) == "5 cached"


def test_prebuilt_cache_is_used_with_numba_cache_dir(package_copy, tmp_path):
    package, run_kernels = package_copy
    cache_directory = tmp_path / "cache"
    assert run_kernels() == "5 compiled"
    assert run_kernels(NUMBA_CACHE_DIR=str(cache_directory)) == "5 cached"
    assert not cache_directory.exists()
    # `warmup` makes NUMBA_CACHE_DIR complete, so that it can be deployed alone.
    assert run_kernels(WARMUP, NUMBA_CACHE_DIR=str(cache_directory)) == "5 cached"
    shutil.rmtree(package / "__pycache__")
    assert run_kernels(NUMBA_CACHE_DIR=str(cache_directory)) == "5 cached"


def test_subroutine_is_shared_by_kernel_and_user_code(package_copy):
    """LLVM drops the unused argument from the kernel's copy, which the other caller must therefore not use."""
    package, run_kernels = package_copy
    (package / "shared.py").write_text(
        f"{DECORATORS}import math\n"
        "@jit_subroutine\ndef inner(unused, x):\n"
        + "    x = math.sin(x) if x > 0.5 else math.cos(x)\n"
        * 40
        + "    return x\n"
        "outer = jit_kernel(lambda x: inner(7.0, x + 0.2) + inner(8.0, x + 0.1))"
    )
    script = """
import numba
from fastmnl.shared import inner, outer
outer(0)
assert numba.njit(lambda x: inner(3.0, x) + inner(4.0, -x))(0.3) == inner.py_func(0, 0.3) + inner.py_func(0, -0.3)
"""
    assert run_kernels(script) == "5 compiled"
