"""Startup, global options and error reporting."""

from pathlib import Path

import pytest

import fastmnl
from tests.conftest import EXAMPLES, run_python

CATALOG = EXAMPLES / "catalog.csv"


def test_help_imports_no_numerical_library():
    script = """
        import atexit, sys
        from fastmnl.cli.main import run
        atexit.register(lambda: print("loaded", {"numba", "pandas", "pyarrow", "numpy"} & set(sys.modules)))
        run(["--help"])
    """
    assert "loaded set()" in run_python(script)


def test_version_and_file_error_messages(cli):
    assert cli("--version") == f"fastmnl {fastmnl.__version__}\n"
    assert cli("optimize", "absent.csv", fails=True) == "error: absent.csv: No such file or directory\n"
    assert "absent.npz: No such file" in cli("bandit", "ask", "absent.npz", fails=True)
    assert "not a fastmnl experiment file" in cli("experiment", "result", CATALOG, fails=True)
    assert "also an input" in cli("optimize", CATALOG, "-o", CATALOG, fails=True)


def test_missing_matplotlib_is_reported_before_input_is_read():
    script = """
        import sys
        from contextlib import suppress
        from fastmnl.cli.main import run
        sys.modules["matplotlib"] = None
        with suppress(SystemExit):
            run(["optimize", "absent.csv", "--plot", "absent.png"])
    """
    assert run_python(script).startswith("error: plots need matplotlib")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("optimize", "or pass a fitted demand as --demand"),
        ("price", "or pass a fitted demand as --demand"),
        ("fit", "no column 'chosen' or 'purchases' (it has: item, price, cost)"),
    ],
)
def test_error_for_catalog_without_model(cli, command, expected):
    Path("catalog.csv").write_text("item,price,cost\nTea,4,1\nMate,5,2\n")
    assert expected in cli(command, "catalog.csv", fails=True)
