"""fastmnl build-c and fastmnl warmup"""

from pathlib import Path
from typing import Annotated

import typer

import fastmnl
from fastmnl.cli import options as o
lazy from fastmnl.c import build
lazy from fastmnl.cli.output import Output


def build_c(
    directory: Annotated[Path, typer.Argument(help="Where to write the libraries and the header.", file_okay=False)],
    cpu: Annotated[
        str | None,
        o.option(
            "--cpu", "generic, native or an LLVM name. By default x86-64-v3 if this machine has AVX2, else generic."
        ),
    ] = None,
    output_format: o.OutputFormat = None,
) -> None:
    """Build the solver as a C library that needs no Python. Needs cc and ar."""
    Output(output_format).write({"file": [str(path) for path in build.build_c(directory, cpu)]}, {})


def compile_kernels(
    parts: Annotated[
        list[str] | None, typer.Argument(help="Any of assortment, search, fit, explore and structured. By default all.")
    ] = None,
) -> None:
    """Compile the kernels ahead of time, so that later commands load them from the cache."""
    fastmnl.warmup(*parts or ())
