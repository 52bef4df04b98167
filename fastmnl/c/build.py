"""Link the compiled kernel into a static and a shared library."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from fastmnl._jit.object_file import has_avx2
from fastmnl._utils.errors import InputError
from fastmnl._utils.files import PathLike, write_atomically

_HEADER = Path(__file__).with_name("fastmnl.h")
_OBJECT = "fastmnl.o"
_STATIC = "libfastmnl.a"
_SHARED = "libfastmnl.so"
_NAME_OPTION = f"-Wl,-install_name,@rpath/{_SHARED}" if sys.platform == "darwin" else f"-Wl,-soname,{_SHARED}"
"""Without a soname, a library that is linked by path is always loaded from that path."""
_ERROR_CHARACTERS = 500
"""The length of the end of a failed command's stderr that the error message quotes."""


def build_c(output_directory: PathLike, cpu: str | None = None) -> list[Path]:
    """Build the solver as a C library that needs no Python.

    Requires `cc` and `ar`, or the programs that the environment variables CC and AR name.

    Parameters
    ----------
    output_directory : the directory for the output files. It is created if it does not exist.
    cpu : "generic" for any processor of this architecture, "native" for this machine's, or an LLVM name. The
        default is "x86-64-v3" (AVX2, in most processors since 2013) if this machine has it, and else "generic".

    Returns
    -------
    The paths of the shared library, the static library and the header.

    Examples
    --------
    >>> from fastmnl.c.build import build_c
    >>> [path.name for path in build_c("build")]
    ['libfastmnl.so', 'libfastmnl.a', 'fastmnl.h']
    """
    cpu = cpu or ("x86-64-v3" if has_avx2() else "generic")
    compiler = _find_tool("CC", default="cc")
    archiver = _find_tool("AR", default="ar")
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as build_directory:
        # Numba fixes its target at import, and LLVM aborts on an unknown target, so this needs a subprocess.
        _run_command([sys.executable, "-m", "fastmnl.c.emit", _OBJECT], build_directory, cpu)
        _run_command([*archiver, "rcs", _STATIC, _OBJECT], build_directory, cpu)
        _run_command([*compiler, "-shared", _NAME_OPTION, _OBJECT, "-o", _SHARED], build_directory, cpu)
        return [
            _install_file(artifact, output_directory)
            for artifact in (Path(build_directory, _SHARED), Path(build_directory, _STATIC), _HEADER)
        ]


def _find_tool(variable: str, default: str) -> list[str]:
    """Return the command, with any options, from the environment variable `variable`."""
    command = shlex.split(os.environ.get(variable) or default)
    if not shutil.which(command[0]):
        raise OSError(f"building the C library requires {command[0]}; install a C toolchain or set {variable}")
    return command


def _run_command(command: list[str], build_directory: str, cpu: str) -> None:
    """Run one build command in `build_directory`."""
    process = subprocess.run(command, cwd=build_directory, env=_build_environment(cpu), capture_output=True, text=True)
    if "not a recognized processor" in process.stderr:
        raise InputError(f"cpu is {cpu!r}, but must be generic, native or an LLVM name such as x86-64-v3")
    if process.returncode:
        raise OSError(f"{shlex.join(command)} failed: {process.stderr.strip()[-_ERROR_CHARACTERS:]}")


def _build_environment(cpu: str) -> dict[str, str]:
    """Build an environment in which Python imports this copy of fastmnl, and Numba compiles for `cpu`."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_CPU_")}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    if cpu != "native":
        environment |= {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""}
    return environment


def _install_file(artifact: Path, output_directory: PathLike) -> Path:
    """Copy `artifact` by atomic replacement: overwriting a library in place would crash a process that uses it."""
    target = Path(output_directory, artifact.name)
    with write_atomically(target) as file:
        file.write(artifact.read_bytes())
    return target
