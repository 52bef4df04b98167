"""Compile subroutines to unoptimized LLVM IR only, which halves the compile time of a kernel.

Numba optimizes every function together with its callees, and generates machine code for it. A subroutine is never
called from Python, so here it is only linked, and is optimized once, as part of the kernel.

Importing this module raises ImportError or AttributeError if Numba's private API has changed.
"""

from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_MAX_TESTED_NUMBA_VERSION = (0, 68)

# A change to these parts of Numba could crash the process, which no `except` would catch.
if numba.version_info.short > _MAX_TESTED_NUMBA_VERSION:
    raise ImportError(f"link-only compilation is not tested with Numba {numba.__version__}")

_SYMBOL_PREFIX = "_ZN7fastmnl"
_optimize = JITCodeLibrary._optimize_final_module
_finalize = JITCodeLibrary._finalize_final_module


class _LinkOnlyLibrary(JITCodeLibrary):
    _final_module: Any

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """Load only the environment globals, which Numba assigns after finalization."""
        full_module = self._final_module
        environments = [str(variable) for variable in full_module.global_variables if "NumbaEnv" in variable.name]
        self._final_module = llvm.parse_assembly("\n".join([f'target triple = "{full_module.triple}"', *environments]))
        _finalize(self)
        self._final_module = full_module


class _KernelLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Give subroutines private linkage, so that LLVM inlines more and eliminates unused arguments."""
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr and function.name.startswith(_SYMBOL_PREFIX):
                function.linkage = llvm.Linkage.private
                # The loader would otherwise resolve later calls of this name to this copy, whose signature may differ.
                function.name = f"private.{function.name}"
        _optimize(self)


class SubroutineCompiler(Compiler):
    """Numba's compiler, with a code library that can only be linked into others."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), "subroutine")


class KernelCompiler(Compiler):
    """Numba's compiler, with a code library whose subroutines have private linkage."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()
