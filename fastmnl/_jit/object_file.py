"""Compile functions to an object file that C can link, with no Python in it."""

from collections.abc import Callable, Mapping
from typing import Any

import llvmlite.binding as llvm
import numba

from fastmnl._jit.decorators import compile_cfunc

_OPTIMIZATION_ROUND_COUNT = 2
"""The first round infers that no function raises, and the second eliminates the exception-handling code."""


def has_avx2() -> bool:
    """Return whether the host CPU supports the AVX2 instructions."""
    return bool(llvm.get_host_cpu_features().get("avx2"))


def compile_object(exports: Mapping[Callable[..., Any], Any]) -> bytes:
    """Compile each function, with its Numba signature, to a C symbol of the same name, for Numba's target CPU.

    Only code reachable from `exports` is kept. If it neither raises nor allocates, no call into Python remains.
    """
    triple = llvm.get_process_triple()
    cpu = numba.config.CPU_NAME or llvm.get_host_cpu_name()
    features = "" if numba.config.CPU_NAME else llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=3, reloc="pic", codemodel="default"
    )
    library = llvm.parse_assembly(f'target triple = "{triple}"')
    for function, signature in exports.items():
        library.link_in(_compile_module(function, signature))

    exported = {function.__name__ for function in exports}
    for symbol in [*library.functions, *library.global_variables]:
        if not symbol.is_declaration and symbol.name not in exported:
            symbol.linkage = "internal"
    for _ in range(_OPTIMIZATION_ROUND_COUNT):
        passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
        passes.getModulePassManager().run(library, passes)
    return machine.emit_object(library)


def _compile_module(function: Callable[..., Any], signature: Any) -> Any:
    """Return an LLVM module that defines `function` with the C calling convention and an unmangled name."""
    compiled = compile_cfunc(function, signature)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = function.__name__
    return module
