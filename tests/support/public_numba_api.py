"""Importing this module before any kernel makes fastmnl use only Numba's public API, as if the private one changed.

It is also a pytest plugin: `pytest -p tests.support.public_numba_api`.
"""

from numba.core import caching, codegen, cpu

_PRIVATE_MEMBERS = [(caching, "NullCache"), (codegen, "JITCodeLibrary"), (cpu, "CPUTargetOptions")]
_originals = [vars(module).pop(name) for module, name in _PRIVATE_MEMBERS]

from fastmnl._jit import decorators  # noqa: E402

# Numba itself still needs them.
for (module, name), value in zip(_PRIVATE_MEMBERS, _originals, strict=True):
    setattr(module, name, value)
assert not any([decorators._KernelCache, decorators._KernelCompiler, decorators._CAN_DISABLE_NRT])
