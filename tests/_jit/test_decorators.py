"""Kernels run without Numba's private API, and with NUMBA_DISABLE_JIT."""

from tests.conftest import run_python

SOLVE = """
import fastmnl
assert fastmnl.expected_revenue([10, 1], [1, 1], [0]) == 5
assert fastmnl.choice_probabilities([1, 2]).tolist() == [0.25, 0.5]
"""


def test_kernels_run_without_numba_private_api():
    script = f"""
import logging
logging.basicConfig()
import tests.support.public_numba_api
{SOLVE}
import pytest
with pytest.raises(fastmnl.CacheError, match="does not support Numba"):
    fastmnl._jit.decorators.flush_kernel_cache()
"""
    assert "WARNING:fastmnl.compile:the kernel cache does not support Numba" in run_python(script)


def test_newer_numba_is_logged():
    script = """
import logging, numba
logging.basicConfig()
numba.version_info = numba.version_info._replace(short=(99, 0))
import fastmnl._jit.decorators
"""
    assert run_python(script).startswith("WARNING:fastmnl.compile:link-only compilation does not support Numba")


def test_kernels_compile_with_numba_disable_jit():
    # A cached kernel would not be compiled.
    script = f"""
from fastmnl._jit import cache_files
cache_files.list_read_directories = cache_files.list_write_directories = lambda source_file: []
{SOLVE}
import numba
assert numba.njit(function := lambda: 0) is function and numba.config.DISABLE_JIT
"""
    run_python(script, env={"NUMBA_DISABLE_JIT": "1"})
