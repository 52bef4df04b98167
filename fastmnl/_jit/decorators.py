"""The JIT decorators of all compiled functions.

Python calls a kernel (`jit_kernel`, `jit_no_allocation`). Only compiled code calls a subroutine (the other decorators).
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

import numba
from numba.extending import overload

from fastmnl._jit import cache_files
from fastmnl._utils.errors import CacheError

_logger = logging.getLogger("fastmnl.compile")
_logger.addHandler(logging.NullHandler())


def _import_private_api(module: str, *path: str) -> Any:
    """Import an object that needs Numba's private API, or return None if that changed. Kernels also run without it."""
    try:
        member = import_module(module)
        for name in path:
            member = getattr(member, name)
    except ImportError, AttributeError:
        return None
    return member


_KernelCache = _import_private_api("fastmnl._jit.cache", "KernelCache")
_KernelCompiler = _import_private_api("fastmnl._jit.linking", "KernelCompiler")
_SubroutineCompiler = _import_private_api("fastmnl._jit.linking", "SubroutineCompiler")
_CAN_DISABLE_NRT = _import_private_api("numba.core.cpu", "CPUTargetOptions", "_nrt") is not None
if not _KernelCache:
    _logger.warning("the kernel cache does not support Numba %s, so each process compiles", numba.__version__)
if not _SubroutineCompiler:
    _logger.warning("link-only compilation does not support Numba %s, so compiling is slower", numba.__version__)

_JIT_DISABLED = bool(numba.config.DISABLE_JIT)
_CONFIG_LOCK = threading.RLock()

# `_nrt` is Numba's runtime, which allocates arrays and counts references. It and `fastmath` are always explicit,
# because Numba would otherwise make a callee inherit them from the first caller that compiles it.
_SHARED_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": False}
_KERNEL_OPTIONS = _SHARED_OPTIONS | {"_nrt": True, "nogil": True, "pipeline_class": _KernelCompiler}
_LINK_ONLY_OPTIONS = {"no_cpython_wrapper": True, "pipeline_class": _SubroutineCompiler}
_SUBROUTINE_OPTIONS = _SHARED_OPTIONS | _LINK_ONLY_OPTIONS | {"_nrt": False}


def jit_kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile a function that Python calls: cached on disk, releasing the GIL, and with x / 0 = inf."""
    compiled = _create_dispatcher(function, _KERNEL_OPTIONS | options)
    if _KernelCache:
        compiled._cache = _KernelCache(function)
    if _SubroutineCompiler:
        _redirect_calls_to_subroutine(compiled, _KERNEL_OPTIONS | options)
    return compiled


def _redirect_calls_to_subroutine(compiled: Any, options: dict[str, Any]) -> None:
    """Resolve compiled calls to a subroutine copy, so that LLVM does not optimize the kernel twice."""
    get_subroutine = cache(lambda: jit_subroutine(compiled.py_func, **options | _LINK_ONLY_OPTIONS))
    compiled.get_call_template = lambda positional, keywords: get_subroutine().get_call_template(positional, keywords)
    compiled.get_overload = lambda signature: get_subroutine().get_overload(signature)


def jit_no_allocation[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel without Numba's runtime (NRT): it counts no references, and an allocation fails to compile."""
    return jit_kernel(function, _nrt=False)


def jit_subroutine[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile a function that only kernels call, with no Python wrapper. It is cached as part of its callers."""
    compiled = _create_dispatcher(function, _SUBROUTINE_OPTIONS | options)
    resolve_call: Any = getattr(compiled, "get_call_template", None)

    def resolve_without_literals(positional: Any, keywords: Any) -> Any:
        # Numba would compile another specialization for each literal argument, such as a counter's initial 0.
        unliteral = numba.types.unliteral
        return resolve_call(
            tuple(map(unliteral, positional)), {name: unliteral(value_type) for name, value_type in keywords.items()}
        )

    compiled.get_call_template = resolve_without_literals
    return compiled


def jit_force_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a subroutine that LLVM always inlines, so that constant arguments unroll its loops."""
    return jit_subroutine(function, forceinline=True)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a subroutine that is inlined in Numba's IR, before its callers are compiled.

    It can return a tuple that holds a record, or take a compiled function and leave its caller cacheable.
    """
    return jit_subroutine(function, inline="always")


def jit_reduction[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a subroutine that assumes no NaN and may reassociate, so that its reductions vectorize."""
    return jit_subroutine(function, fastmath={"reassoc", "nnan", "nsz", "contract"})


def compile_signature(function: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[..., Any]:
    """Compile a non-allocating kernel for one signature. Read-only array types also accept writable arrays."""
    compiled: Any = jit_kernel(function, _nrt=False, **options)
    compiled.compile(arguments)
    compiled.disable_compile()
    return compiled


def get_unchecked_entry_point(compiled: Any) -> Callable[..., Any]:
    """Return a `compile_signature` kernel without type dispatch, which takes as long as a small solve.

    The caller must guarantee each array's type, dimensions and layout. A wrong one can crash the process.
    """
    (result,) = compiled.overloads.values()
    return getattr(result, "entry_point", compiled)


def get_readonly_array_type(dtype: Any, ndim: int = 1) -> Any:
    """Return the Numba type of a contiguous array that may be read-only."""
    return numba.types.Array(numba.from_dtype(dtype), ndim, "C", readonly=True)


def compile_cfunc(function: Callable[..., Any], signature: Any) -> Any:
    """Compile `function` with the C calling convention, to LLVM IR that the caller must optimize."""
    options = {"error_model": "numpy", "_nrt": False, "pipeline_class": _SubroutineCompiler}
    with _enable_jit():
        return numba.cfunc(signature, **_filter_supported_options(options))(function)


def register_njit_overload(function: Callable[..., Any], implement: Callable[..., Any]) -> None:
    """Let users' `numba.njit` code call `function`. Given the argument types, `implement` returns what to compile."""
    overload(function, strict=False)(implement)
    with suppress(AttributeError):
        if _import_private_api("numba.core.compiler_lock", "global_compiler_lock").is_locked():
            # `function` is being imported by the compilation that is about to look it up.
            _import_private_api("numba.core.registry", "cpu_target").typing_context.refresh()


def flush_kernel_cache() -> None:
    """Ensure that the cache holds every kernel of this process, or raise `CacheError`."""
    if not _KernelCache:
        raise CacheError(f"the kernel cache does not support Numba {numba.__version__}; upgrade fastmnl")
    cache_files.write_deferred_entries()


def _create_dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Apply `numba.njit` regardless of NUMBA_DISABLE_JIT: pointers and x / 0 = inf have no Python equivalent."""
    supported_options = _filter_supported_options(options)
    if not _JIT_DISABLED:
        return numba.njit(function, **supported_options)
    with _enable_jit():
        compiled = numba.njit(function, **supported_options)
    compiled.compile = _enable_jit()(compiled.compile)
    return compiled


def _filter_supported_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` without those that this Numba version does not support."""
    supported_options = {name: value for name, value in options.items() if value is not None}
    if not _CAN_DISABLE_NRT:
        del supported_options["_nrt"]
    return supported_options


@contextmanager
def _enable_jit() -> Iterator[None]:
    """Temporarily clear DISABLE_JIT, which also governs Numba's internal functions, such as `np.empty`."""
    with _CONFIG_LOCK:
        previous_value = numba.config.DISABLE_JIT
        numba.config.DISABLE_JIT = 0
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = previous_value
